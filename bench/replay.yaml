name: replay
description: The nodes of search.yaml without forks. Each starts the workload cold and replays its path.
vars: {paths: ["3 1 4"]}   # `make bench` sets the paths that the search took
base:
  image: host
  files: {./workloads/shop.py: /shop.py}
forks:
  - name: path
    matrix: {path: "${{ paths }}"}
    steps:
      - run: python3 /shop.py $ACTIONS | tail -n 1
        env: {ACTIONS: "${{ path }}"}
        capture: score=(?P<score>\S+)
