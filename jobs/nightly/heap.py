"""Holds a heap of random bytes, and times writing and reading it on request.

"write N" overwrites its first N MiB. "verify" checks all of it against its checksums.
"""

import os
import sys
import time
import zlib

MEBIBYTE = 1 << 20


def elapsed_ms(start: float) -> str:
    return f"{(time.perf_counter() - start) * 1000:.3f}"


def main() -> None:
    blocks = [bytearray(os.urandom(MEBIBYTE)) for _ in range(int(sys.argv[1]))]
    checksums = [zlib.crc32(block) for block in blocks]
    filler = bytearray(os.urandom(MEBIBYTE))
    filler_checksum = zlib.crc32(filler)
    print("ready")
    for line in sys.stdin:
        verb, *arguments = line.split()
        start = time.perf_counter()
        if verb == "write":
            for index in range(int(arguments[0])):
                blocks[index][:] = filler
                checksums[index] = filler_checksum
            print(f"write_ms={elapsed_ms(start)}")
        elif [zlib.crc32(block) for block in blocks] == checksums:
            print(f"intact read_ms={elapsed_ms(start)}")
        else:
            print("damaged")


if __name__ == "__main__":
    main()
