"""An environment for a search: it loads an in-memory database, and each action reprices one category.

Actions come one a line, or as arguments, in which case it ends after the last.
"""

import random
import sqlite3
import sys

ROWS, CATEGORIES = 600_000, 2000


def load() -> sqlite3.Connection:
    chance = random.Random(0)
    db = sqlite3.connect(":memory:")
    db.execute("create table item(category integer, price real, worth real)")
    rows = ((chance.randrange(CATEGORIES), chance.uniform(1, 100), chance.uniform(1, 100)) for _ in range(ROWS))
    db.executemany("insert into item values (?, ?, ?)", rows)
    db.execute("create index by_category on item(category)")
    return db


def main() -> None:
    db, score, category = load(), 0.0, 0
    print("ready", flush=True)
    for line in sys.argv[1:] or sys.stdin:
        action = int(line)
        category = (category * 31 + action + 1) % CATEGORIES
        db.execute("update item set price = price * ? where category = ?", (0.8 + action / 50, category))
        sold = db.execute("select total(price) from item where category = ? and price < worth", (category,))
        score += sold.fetchone()[0]
        print(f"score={score:.3f}", flush=True)


if __name__ == "__main__":
    main()
