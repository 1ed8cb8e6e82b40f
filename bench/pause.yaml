name: pause
description: The longest pause that a workload sees of a checkpoint, live and by stop-and-copy, idle and writing.
trials: 3
matrix:
  writing: [0, 50]   # MB a second
  case:              # a live snapshot is still being written when the workload runs again
    - {mib: 64, mode: shared, wait: 200ms}
    - {mib: 64, mode: copy, wait: 10ms}
    - {mib: 256, mode: shared, wait: 600ms}
    - {mib: 256, mode: copy, wait: 10ms}
    - {mib: 1536, mode: shared, wait: 3s}
    - {mib: 1536, mode: copy, wait: 10ms}
restore: ${{ case.mode }}
base:
  image: host
  files: {./workloads/agent.py: /agent.py}
  command: [python3, /agent.py, "${{ case.mib }}"]
warmup:
  - expect: ^ready
  - send: watch ${{ writing }}
  - expect: ^done
  - checkpoint: timed
  - sleep: ${{ case.wait }}   # the workload may also be held up while its memory is copied
  - send: report 0
  - expect: gap_ms=(?P<gap_ms>\S+)
