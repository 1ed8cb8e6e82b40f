description: Successive halving over a small neural network. The data is made once, and survivors train on where they stopped.
vars: {examples: 1000}
base:
  image: host
  files: {./halving: /app}
  workdir: /app
  command: python3 -u train.py --examples ${{ examples }}
record: json   # each epoch's line is a row in the samples table
warmup:
  - expect: ^ready
forks:
  - name: rung1
    matrix:
      rate: [0.001, 0.01, 0.1, 1.0]
      hidden: [2, 6, 12]
    steps:
      - send: build ${{ hidden }} ${{ rate }}
      - send: train 2
      - expect: ^trained
    select: {min: loss, keep: 50%}
    forks:
      - name: rung2
        steps:
          - send: train 4
          - expect: ^trained
        select: {min: loss, keep: 50%, among: group}
        forks:
          - name: rung3
            steps:
              - send: train 8
              - expect: ^trained
            select: {min: loss, among: group}
plots:
  - {name: loss, title: Validation loss, kind: line, table: samples, x: epoch, y: loss}
checks:
  - {where: {group: rung3, selected: true}, column: accuracy, min: 0.9}
