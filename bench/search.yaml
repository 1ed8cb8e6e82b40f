name: search
description: A beam search over 20 actions, 10 deep. A beam of 1 makes 200 nodes, and one of 11 makes 2,000.
vars: {beam: 1}
base:
  image: host
  files: {./workloads/shop.py: /shop.py}
  command: [python3, /shop.py]
warmup:
  - expect: ^ready
forks:
  - name: act
    matrix:
      action: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    depth: 10
    steps:
      - send: ${{ action }}
      - expect: score=(?P<score>\S+)
    select: {max: score, keep: "${{ beam }}"}
    search: {strategy: beam}
