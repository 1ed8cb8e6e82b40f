name: nightly
description: Watch what lfbatch itself costs, from night to night, on a process with a heap of random bytes.
vars: {mebibytes: 64}
trials: 5
parallel: 1                     # one fork at a time, so that none slows another
base:
  image: host
  files: {./nightly: /app}
  command: python3 -u /app/heap.py ${{ mebibytes }}
warmup:
  - expect: ^ready
forks:
  - name: idle
    count: 4
  - name: dirty
    steps:
      - send: write 4
      - expect: write_ms=(?P<write_ms>[0-9.]+)
    forks:
      - name: reader
        steps:
          - send: verify
          - expect: intact read_ms=(?P<read_ms>[0-9.]+)
            fail_on: ^damaged
checks:
  - {name: restore, where: {group: idle}, column: restore_ms, better: lower, threshold: 20%}
  - {name: restore of a fork's fork, where: {group: reader}, column: restore_ms, better: lower, threshold: 20%}
  - {name: memory of an idle fork, where: {group: idle}, column: memory_bytes, max: 4MB, better: lower, threshold: 10%}
  - {name: first snapshot, where: {group: root}, column: snapshot_ms, better: lower, threshold: 20%}
  - {name: snapshot of a change, where: {group: dirty}, column: snapshot_ms, better: lower, threshold: 20%}
  - {name: size of a change, where: {group: dirty}, column: snapshot_bytes, better: lower, threshold: 10%}
  - {name: first write to shared memory, where: {group: dirty}, column: write_ms, better: lower, threshold: 20%}
  - {name: first read of shared memory, where: {group: reader}, column: read_ms, better: lower, threshold: 20%}
plots:
  - {name: trials, title: Restore time in each trial, kind: box, where: {group: idle}, x: trial, y: restore_ms}
