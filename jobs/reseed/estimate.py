"""Estimates pi by throwing darts, as many as each line of its input asks for."""

import random
import sys

import lfbatch_hook


def estimate(darts: int) -> float:
    hits = sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(darts))
    return 4 * hits / darts


def main() -> None:
    # Without this line every fork throws the same darts.
    lfbatch_hook.listen(sys.argv[1])
    print("ready", flush=True)
    for line in sys.stdin:
        print(f"draw={random.getrandbits(48)} pi={estimate(int(line))}", flush=True)


if __name__ == "__main__":
    main()
