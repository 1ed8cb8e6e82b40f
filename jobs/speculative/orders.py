"""The made-up orders that the server loads, and what it shares with its judge."""

import random
from collections.abc import Iterator
from typing import NamedTuple

CUSTOMERS = 1000
SOCKET = "/tmp/orders.sock"


class Order(NamedTuple):
    """One row of the table. Amounts are in cents."""

    id: int
    customer: int
    day: int
    price: int
    refund: int


def orders_of(customer: int, rows: int) -> Iterator[Order]:
    """Yield one customer's share of the table, which is the same on every call."""
    draw = random.Random(customer).random
    for order_id in range(customer, rows, CUSTOMERS):
        price = 100 + int(draw() * 20_000)
        refund = price if draw() < 0.1 else 0
        yield Order(order_id, customer, int(draw() * 365), price, refund)


def all_orders(rows: int) -> Iterator[Order]:
    """Yield the whole table by id, so that each customer's rows lie scattered through it."""
    customers = [orders_of(customer, rows) for customer in range(CUSTOMERS)]
    for order_id in range(rows):
        yield next(customers[order_id % CUSTOMERS])
