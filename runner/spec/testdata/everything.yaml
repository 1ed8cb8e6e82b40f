name: all
description: Every key.
vars: {id: 007, mode: copy}
matrix: {heap: [1, 2]}
exclude: [{heap: 2}]
trials: 2
seed: 5
restore: ${{ mode }}
parallel: 3
limits: {memory: 256MiB, cpus: 0.5, pids: 64, disk: 1.5GB, output: 1kB, timeout: 1m}
record: at=(?P<at>.+)
sample_every: 250ms
x-env: &env {A: 1, B: 2}
base:
  image: dir:.
  files: {everything.yaml: /app/job}
  mounts: {.: /data}
  setup: [make, [touch, a b]]
  command: [serve, "${{ id }}"]
  env: {MODE: no}
  workdir: /app
  user: nobody
  network: host
  hook: /run/hook
warmup:
  - name: block
    timeout: 1m
    env: *env
    workdir: /w
    user: app
    stdin: in
    capture: json
    retries: 2
    on_failure: rollback
    steps:
      - {run: [x, a b], env: {A: own}, on_failure: continue}
      - host: [h]
      - send: go
  - until: true
  - {expect: ^ok, fail_on: ^error}
  - sleep: 1500ms
  - wait: exit
forks:
  - name: train
    count: 2
    matrix: {opt: [{lr: 1e-5}, {lr: 1e-4}, {lr: 1}]}
    exclude: [{opt: {lr: 1}}]
    steps: [{checkpoint: start}]
    judge: [{shell: cd /}]
    select: {min: loss, keep: 25%, among: group, stat: p90}
    depth: 3
    search: {strategy: mcts, max_nodes: 50, max_time: 1h30m, goal: 0.01}
    artifacts: [/out/*]
    save: selected
    checkpoint_every: 1m
    checkpoint_keep: 2
    env: {LR: "${{ opt.lr }}"}
    limits: {timeout: 5s}
    parallel: all
    record: json
    allow_failure: true
    forks:
      - {name: act, propose: {run: choose}, select: {max: at}}
plots:
  - {name: p, title: Loss, kind: line, table: samples, where: {group: train}, x: elapsed_ms, y: loss, by: opt.lr, stat: mean}
checks:
  - {name: small, where: {heap: 1}, column: memory_bytes, stat: max, min: 1, max: 1MB}
  - {table: steps, column: duration_ms, max: 1.5s, better: lower, threshold: 10%}
