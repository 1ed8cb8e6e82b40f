"""Judge a changed database: its answers must match sums that are worked out here, without SQL."""

import json
import socket
import sys
from typing import Any, TextIO

from orders import SOCKET, orders_of

CUSTOMERS_TO_CHECK = range(0, 1000, 125)


def ask(server: TextIO, request: str) -> Any:
    """Send the server one line, and return its answer."""
    print(request, file=server, flush=True)
    return json.loads(server.readline())


def check(server: TextIO, customer: int, expected: int) -> None:
    """Exit with a failure if the server's query gives another sum."""
    answer = ask(server, f"spending {customer}")
    if answer != expected:
        sys.exit(f"wrong answer: customer {customer} spent {expected}, not {answer}")


def main() -> None:
    """Check several customers, before and after a new order."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(SOCKET)
        server = connection.makefile("rw")
        rows = ask(server, "rows")
        for customer in CUSTOMERS_TO_CHECK:
            spent = sum(order.price - order.refund for order in orders_of(customer, rows))
            check(server, customer, spent)
            ask(server, f"INSERT INTO orders VALUES ({rows + customer}, {customer}, 0, 500, 200)")
            check(server, customer, spent + 300)
    print(f"{2 * len(CUSTOMERS_TO_CHECK)} answers are right")


if __name__ == "__main__":
    main()
