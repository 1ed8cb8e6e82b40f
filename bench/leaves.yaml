name: leaves
description: Many short leaves, for forks per second and the runner's own memory.
vars: {leaves: 1000}
base:
  image: host
  files: {./workloads/agent.py: /agent.py}
  command: [python3, /agent.py, "16"]
warmup:
  - expect: ^ready
forks:
  - name: leaf
    count: ${{ leaves }}
    steps:
      - send: write 1
      - expect: ^done
