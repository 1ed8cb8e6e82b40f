name: allocation
description: A Go program that allocates and gives memory back all the time, in a fork and in a stock restore.
vars: {program: ../bin/allocate}   # go build -o bin/allocate ./bench/workloads/allocate
trials: 3
matrix: {mode: [shared, copy]}
restore: ${{ mode }}
parallel: 1
base:
  image: host
  files: {"${{ program }}": /allocate}
  command: [/allocate]
warmup:
  - expect: ^ready
forks:
  - name: work
    steps:
      - send: go
      - expect: work_ms=(?P<work_ms>\S+)
