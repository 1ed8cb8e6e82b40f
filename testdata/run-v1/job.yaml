name: sample
description: A small run with every kind of result.
record: 'step=(?P<step>\d+) total=(?P<total>\d+)'
base:
  image: host
  command: n=0; total=0; while read -r amount; do n=$((n + 1)); total=$((total + amount)); echo "step=$n total=$total"; done
warmup:
  - send: 100
  - expect: total=100
forks:
  - name: add
    propose:
      run: for n in 1 5 9; do echo "{\"amount\":$n}"; done
    steps:
      - checkpoint: before
      - send: ${{ amount }}
      - expect: total=
      - run: echo ${{ amount }} >/tmp/amount; printf 'caf\351\n'
    judge:
      - run: test "$(cat /tmp/amount)" -lt 9 || { echo too much >&2; exit 1; }
    select: {max: total}
    artifacts: [/tmp/amount]
plots:
  - {name: totals, kind: line, table: samples, x: step, y: total, by: amount}
checks:
  - {where: {group: add}, column: total, min: 100, better: higher}
