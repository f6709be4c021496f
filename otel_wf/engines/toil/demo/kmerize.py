#!/usr/bin/env python3
"""The demo's tool: prints some k-mers of each read. Like much C code, it trusts a read not to be empty."""

import ctypes
import sys

STRIDE = 4


def main(length: int, path: str) -> None:
    strlen = ctypes.CDLL(None).strlen
    found = []
    with open(path, "rb") as reads:
        for line in reads:
            read = line.strip()
            size = strlen(read or None)  # An empty read becomes NULL, and strlen(NULL) is a segfault.
            starts = range(0, size - length + 1, STRIDE)
            found.append(b"".join(read[start : start + length] + b"\n" for start in starts))
    # Only now, so that it and sort take turns. Were two cores advised, a small machine could not run the job.
    sys.stdout.buffer.writelines(found)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
