"""``python landlock.py FOLDER COMMAND...`` runs a command that can write only below FOLDER, and to devices.

A replay's script holds this text, so it needs nothing but the standard library. It fails before Linux 6.2,
where Landlock cannot stop truncation.
"""

import ctypes
import os
import signal
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_ALL_CHANGES = _WRITE_FILE | sum(1 << bit for bit in range(4, 15))
_DEVICES = ("null", "zero", "full", "tty", "ptmx", "pts", "nvidia", "dri", "kfd")


def _checked(result: int) -> int:
    if result < 0:
        sys.exit("no Landlock here")
    return result


def _confine(folder: str) -> None:
    library = ctypes.CDLL(None)
    rules = _checked(library.syscall(_CREATE_RULESET, struct.pack("Q", _ALL_CHANGES), ctypes.c_size_t(8), 0))
    devices = ["/proc", *("/dev/" + name for name in os.listdir("/dev") if name.startswith(_DEVICES))]
    for path, rights in [(folder, _ALL_CHANGES), *((device, _WRITE_FILE | _TRUNCATE) for device in devices)]:
        _checked(
            library.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
        )
    _checked(library.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(library.syscall(_RESTRICT_SELF, rules, 0))


if __name__ == "__main__":
    _confine(sys.argv[1])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[2], sys.argv[2:])
