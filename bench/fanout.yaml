name: fanout
description: A Python agent with a 128 MB heap is forked 1 to 100 times. Each fork works for five seconds.
matrix: {forks: [1, 10, 100]}
parallel: all
base:
  image: host
  files: {./workloads/agent.py: /agent.py}
  command: [python3, /agent.py, "122"]   # MiB
warmup:
  - expect: ^ready
forks:
  - name: agent
    count: ${{ forks }}
    steps:
      - send: work 5
      - expect: ^done
plots:
  - {name: fanout, title: Memory that a working fork owns, kind: box, where: {group: agent}, x: forks, y: memory_bytes}
