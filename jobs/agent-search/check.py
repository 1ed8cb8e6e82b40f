"""Tests the running service. Prints a line for each failure, and then the totals as JSON."""

import json
import socket

# An item, a quantity, a voucher, the function under test, and what it should give.
CASES = [
    (100, 1, 0, "line_total", 200),
    (100, 9, 0, "line_total", 1800),
    (100, 10, 0, "line_total", 1800),
    (100, 20, 0, "line_total", 3600),
    (100, 1, 0, "shipping", 250),
    (119, 1, 0, "shipping", 250),
    (100, 21, 0, "shipping", 500),
    (119, 3, 0, "shipping", 750),
    (100, 1, 0, "after_voucher", 450),
    (100, 1, 100, "after_voucher", 350),
    (100, 1, 5000, "after_voucher", 0),
]


def main() -> None:
    failed = 0
    with socket.create_connection(("127.0.0.1", 8000), timeout=30) as connection, connection.makefile("rw") as service:
        for item, quantity, voucher, function, expected in CASES:
            order = json.dumps({"item": item, "quantity": quantity, "voucher": voucher})
            print(order, file=service, flush=True)
            reply = json.loads(service.readline())
            if reply.get(function) != expected:
                failed += 1
                print(f"FAIL {function}: {order} gave {reply}, expected {expected}")
    print(json.dumps({"failed": failed, "passed": len(CASES) - failed}))


if __name__ == "__main__":
    main()
