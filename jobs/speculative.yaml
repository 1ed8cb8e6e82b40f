name: speculative
description: Load a database once, try rival changes on forks of it, and confirm the fastest that is still right.
vars: {rows: 2000000}
base:
  image: host
  files: {./speculative: /app}
  workdir: /app
  command: python3 -u server.py --rows ${{ rows }}   # slow to start, holds its data in memory
warmup:
  - expect: ^ready load_ms=(?P<load_ms>[0-9.]+)
    fail_on: ^error
  - send: query
  - &timed
    expect: query_ms=(?P<query_ms>[0-9.]+)
    fail_on: ^error
forks:
  - name: try
    matrix:
      plan: [unchanged, add-index, rewrite-query, cluster-table, drop-column]
    steps:
      - send: apply ${{ plan }}
      - expect: ^applied apply_ms=(?P<apply_ms>[0-9.]+)
        fail_on: ^error
      - send: query
      - *timed
    judge:                      # in a throw-away fork, so it is free to write to the database
      - run: python3 check.py
    select: {min: query_ms}
    forks:
      - name: confirm
        count: 10
        steps:
          - send: query
          - *timed
plots:
  - {name: plans, title: "Query time under each plan, right or wrong", kind: bar, where: {group: try}, x: plan, y: query_ms}
