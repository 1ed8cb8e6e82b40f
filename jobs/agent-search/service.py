"""Quotes orders from a catalogue that is slow to build. It reads billing.py afresh for each request.

A client sends one line of JSON, {"item": NUMBER, "quantity": N, "voucher": CENTS}, and gets one back.
"""

import json
import runpy
import socketserver
from typing import Any

ADDRESS = ("127.0.0.1", 8000)
ITEMS = 1_000_000


def build_catalogue() -> dict[int, tuple[int, int]]:
    """Returns each item's price and weight."""
    return {item: (100 + item % 900, 50 * (1 + item % 20)) for item in range(ITEMS)}


def quote(catalogue: dict[int, tuple[int, int]], order: dict[str, int]) -> dict[str, Any]:
    billing = runpy.run_path("billing.py")
    price, grams = catalogue[order["item"]]
    goods = billing["line_total"](price, order["quantity"])
    shipping = billing["shipping"](grams * order["quantity"])
    due = billing["after_voucher"](goods + shipping, order["voucher"])
    return {"line_total": goods, "shipping": shipping, "after_voucher": due}


def main() -> None:
    catalogue = build_catalogue()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            for line in self.rfile:
                try:
                    reply = quote(catalogue, json.loads(line))
                except Exception as error:  # an edit can break billing.py in any way
                    reply = {"error": repr(error)}
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    with socketserver.TCPServer(ADDRESS, Handler) as server:
        print("ready")
        server.serve_forever()


if __name__ == "__main__":
    main()
