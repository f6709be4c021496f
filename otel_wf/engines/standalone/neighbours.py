"""Whether other calls of ``otel-wf exec`` write to the same file as this one."""

import contextlib
import os
from collections.abc import Iterator

from otel_wf.worker.usage import procfs


def shares_stderr() -> bool:
    own, family = os.fstat(2), set(_family())
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ())):
        with contextlib.suppress(OSError):
            is_same = pid not in family and os.path.samestat(os.stat(f"/proc/{pid}/fd/2"), own)
            if is_same and "exec" in procfs.read_arguments(pid)[:4]:
                return True
    return False


def _family() -> Iterator[int]:
    """List this process and its ancestors."""
    pid = os.getpid()
    while stat := procfs.read(f"/proc/{pid}/stat"):
        yield pid
        pid = int(stat.rpartition(b") ")[2].split()[1])
