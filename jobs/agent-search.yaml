description: Repair a program with three bugs by searching over edits, while its slow-starting service keeps running.
vars: {strategy: best-first}   # or beam, or mcts
base:
  image: host
  files: {./agent-search: /app}
  workdir: /app
  command: python3 -uB service.py
warmup:
  - expect: ^ready
  # The first proposal reads which tests fail from this step's output.
  - {run: python3 -B check.py, capture: json}
forks:
  - name: edit
    propose:
      run: python3 -B propose.py
    steps:
      - shell: ${{ action }}
    judge:
      - {run: python3 -B check.py, capture: json}
    select: {min: failed, keep: 2}
    depth: 5
    search: {strategy: "${{ strategy }}", max_nodes: 200, goal: 0}
    save: selected   # for `lfbatch diff RUN best --path /app --patch` and `lfbatch shell RUN best`
    forks:
      - name: confirm
        steps:
          - {run: python3 -B check.py, capture: json}
        artifacts: [billing.py]
checks:
  - {where: {group: confirm}, column: failed, max: 0}
