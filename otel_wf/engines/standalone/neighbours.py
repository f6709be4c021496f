"""Whether other calls of ``otel-wf exec`` write to the same file as this one."""

import contextlib
import os

import psutil


def shares_stderr() -> bool:
    family = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            is_same = os.path.samestat(os.stat(f"/proc/{process.pid}/fd/2"), os.fstat(2))
            if is_same and process.pid not in family and "exec" in process.cmdline()[:4]:
                return True
    return False
