name: reseed
description: Forks that draw different random numbers, and the same ones again in every run with this seed.
vars: {seed: 1, darts: 100000}
seed: ${{ seed }}
base:
  image: host
  files: {./reseed: /app}
  workdir: /app
  command: python3 estimate.py /tmp/hook.sock
  hook: /tmp/hook.sock          # each fork hears its own seed here, before its first step
warmup:
  - expect: ^ready
forks:
  - name: throw
    count: 8
    steps:
      - send: ${{ darts }}
      - expect: ^draw=(?P<draw>[0-9]+) pi=(?P<pi>[0-9.]+)
