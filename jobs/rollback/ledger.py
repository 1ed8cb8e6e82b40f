"""A ledger that keeps its balances in memory and in a file, and can migrate them from dollars to cents.

It reads one command a line: `migrate truncate`, `migrate exact` or `audit`.
"""

import argparse
import random
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

BOOK = Path("ledger.txt")

CONVERSIONS: dict[str, Callable[[str], int]] = {
    # 0.29 * 100 is 28.999..., so this loses a cent in some accounts, and nothing can tell which.
    "truncate": lambda dollars: int(float(dollars) * 100),
    "exact": lambda dollars: int(Decimal(dollars) * 100),
}


class Ledger:
    def __init__(self, accounts: int) -> None:
        chance = random.Random(1)
        cents = [chance.randrange(1_000_000) for _ in range(accounts)]
        self.expected_cents = sum(cents)
        self.unit = "dollars"
        self.balances = [f"{amount // 100}.{amount % 100:02}" for amount in cents]
        self.save()

    def save(self) -> None:
        BOOK.write_text("\n".join([self.unit, *self.balances]))

    def migrate(self, convert: Callable[[str], int]) -> str:
        if self.unit != "dollars":
            raise ValueError("the ledger is in cents already")
        self.unit, self.balances = "cents", [str(convert(balance)) for balance in self.balances]
        self.save()
        return f"migrated {len(self.balances)} accounts"

    def audit(self) -> str:
        stored_unit, *stored = BOOK.read_text().split()
        totals = total_cents(self.unit, self.balances), total_cents(stored_unit, stored)
        drift = max(abs(total - self.expected_cents) for total in totals)
        return f"audit {'failed' if drift else 'passed'} drift_cents={drift} unit={self.unit}"


def total_cents(unit: str, balances: list[str]) -> int:
    return int(sum(map(Decimal, balances)) * (100 if unit == "dollars" else 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accounts", type=int, required=True)
    ledger = Ledger(parser.parse_args().accounts)
    print("ready")
    for line in sys.stdin:
        verb, _, method = line.strip().partition(" ")
        if verb == "migrate" and method in CONVERSIONS:
            print(ledger.migrate(CONVERSIONS[method]))
        elif verb == "audit":
            print(ledger.audit())
        else:
            sys.exit(f"unknown command: {line.strip()}")


if __name__ == "__main__":
    main()
