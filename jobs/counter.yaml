# A counter lives in one process's memory. Three forks start from its 100, and each adds an amount of its own.
base:
  image: host
  command: total=0; while read -r amount; do total=$((total + amount)); echo "total=$total"; done
warmup:
  - send: 100
  - expect: total=100
forks:
  - name: add
    matrix: {amount: [1, 2, 3]}
    steps: [{send: "${{ amount }}"}, {expect: 'total=(?P<total>\d+)'}]
