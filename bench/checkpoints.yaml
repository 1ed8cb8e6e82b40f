name: checkpoints
description: Twenty checkpoints of a 1 GiB heap that changes by 1%, in scattered pages, between them.
base:
  image: host
  files: {./workloads/agent.py: /agent.py}
  command: [python3, /agent.py, "1024"]
x-change: &change
  steps:
    - send: change 1
    - expect: ^done
warmup:
  - expect: ^ready
  - steps: [*change, {checkpoint: c1}]
  - steps: [*change, {checkpoint: c2}]
  - steps: [*change, {checkpoint: c3}]
  - steps: [*change, {checkpoint: c4}]
  - steps: [*change, {checkpoint: c5}]
  - steps: [*change, {checkpoint: c6}]
  - steps: [*change, {checkpoint: c7}]
  - steps: [*change, {checkpoint: c8}]
  - steps: [*change, {checkpoint: c9}]
  - steps: [*change, {checkpoint: c10}]
  - steps: [*change, {checkpoint: c11}]
  - steps: [*change, {checkpoint: c12}]
  - steps: [*change, {checkpoint: c13}]
  - steps: [*change, {checkpoint: c14}]
  - steps: [*change, {checkpoint: c15}]
  - steps: [*change, {checkpoint: c16}]
  - steps: [*change, {checkpoint: c17}]
  - steps: [*change, {checkpoint: c18}]
  - steps: [*change, {checkpoint: c19}]
  - steps: [*change, {checkpoint: c20}]
  - sleep: 3s   # for the last one to be written before memory is measured
