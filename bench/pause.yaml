name: pause
description: The longest pause that a workload sees of a checkpoint, live and by stop-and-copy, idle and writing.
trials: 3
matrix:
  heap: [{mib: 64, wait: 200ms}, {mib: 256, wait: 600ms}, {mib: 1536, wait: 3s}]
  writing: [0, 50]   # MB a second
  mode: [shared, copy]
restore: ${{ mode }}
base:
  image: host
  files: {./workloads/agent.py: /agent.py}
  command: [python3, /agent.py, "${{ heap.mib }}"]
warmup:
  - expect: ^ready
  - send: watch ${{ writing }}
  - expect: ^done
  - checkpoint: timed
  - sleep: ${{ heap.wait }}   # the workload may also be held up while its memory is copied
  - send: report 0
  - expect: gap_ms=(?P<gap_ms>\S+)
