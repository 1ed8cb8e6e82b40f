name: single
description: Forks of a 256 MiB heap, one at a time, for the daemon's to be compared with.
parallel: 1
base:
  image: host
  files: {./workloads/agent.py: /agent.py}
  command: [python3, /agent.py, "256"]
warmup:
  - expect: ^ready
forks:
  - {name: idle, count: 50}
