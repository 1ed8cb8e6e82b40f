description: A migration destroys data in memory and on disk, its check fails, and the node goes on from before it.
vars: {accounts: 200000}
base:
  image: host
  files: {./rollback: /app}
  workdir: /app
  command: python3 -u ledger.py --accounts ${{ accounts }}
warmup:
  - expect: ^ready
forks:
  - name: migrate
    steps:
      # Nothing that happens in this block outlasts its failed check.
      - name: careless
        on_failure: rollback
        steps:
          - send: migrate truncate
          - expect: ^migrated
          - send: audit
          - {expect: ^audit passed, fail_on: ^audit failed}
      - send: audit
      - {expect: '^audit passed drift_cents=(?P<drift_after_rollback>\d+)', fail_on: ^audit failed}

      - name: careful
        on_failure: rollback
        steps:
          - send: migrate exact
          - expect: ^migrated (?P<migrated>\d+)
          - send: audit
          - {expect: '^audit passed drift_cents=(?P<drift_cents>\d+)', fail_on: ^audit failed}
      - checkpoint: migrated
checks:
  - {where: {group: migrate}, column: drift_after_rollback, max: 0}
  - {where: {group: migrate}, column: drift_cents, max: 0}
