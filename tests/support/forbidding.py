"""``python forbidding.py CALL,... COMMAND...`` runs a command on a kernel that refuses those system calls."""

import ctypes
import errno
import os
import platform
import struct
import sys

NUMBERS = {"unshare": {"x86_64": 272, "aarch64": 97}[platform.machine()], "landlock": 444}


def without(*calls):
    return [sys.executable, __file__, ",".join(calls)]


if __name__ == "__main__":
    steps = [(0x20, 0, 0, 0)]  # Load the call's number.
    for call in sys.argv[1].split(","):
        steps += [(0x15, 0, 1, NUMBERS[call]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    steps.append((0x06, 0, 0, 0x7FFF0000))  # Allow.
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    library, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
    assert library.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert library.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    os.execvp(sys.argv[2], sys.argv[2:])
