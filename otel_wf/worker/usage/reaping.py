"""Waits for a child as ``os.waitpid`` does, and keeps the usage that the kernel hands over only then."""

import contextlib
import os
import signal
import threading
from typing import NamedTuple

from otel_wf.base.threads import lock_for
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.process import UNKNOWN_IO, Io, Totals, cpu_of, max_rss_bytes

_BYSTANDER_BYTES = 64 * 1024


class Reaped(NamedTuple):
    pid: int
    status: int
    totals: Totals
    max_rss_bytes: int


def reap(pid: int, options: int) -> Reaped | None:
    """Wait as ``os.waitpid`` does, and take the child's usage. None if it still runs under WNOHANG."""
    # A job's SIGCHLD handler would run between the two steps below, and could take the child from Popen.
    if not system.HAS_PROCFS or callable(signal.getsignal(signal.SIGCHLD)):
        return _take(pid, options, None)
    kind, number = (os.P_ALL, 0) if pid == -1 else (os.P_PID, pid)
    while ended := os.waitid(kind, number, os.WEXITED | os.WNOWAIT | options):
        with lock_for("reaping"):  # One at a time, or two children's IO could not be told apart.
            io = procfs.read_io(ended.si_pid)
            # Only root can read an exited child. For others its IO shows as a step in our own counters.
            before = (_bystanders_bytes(), system.own_totals()) if io is None else None
            # If another thread has taken it, the next look gives what a plain wait would.
            with contextlib.suppress(ChildProcessError):
                return _take(ended.si_pid, 0, io, before)
    return None


def _take(pid: int, options: int, io: Io | None, before: tuple[float, Totals] | None = None) -> Reaped | None:
    found, status, usage = os.wait4(pid, options)
    io = _step(*before) if before else io
    return Reaped(found, status, cpu_of(usage, io or UNKNOWN_IO), max_rss_bytes(usage)) if found else None


def _step(bystanders_bytes: float, totals: Totals) -> Io | None:
    step = system.own_totals().minus(totals).io
    return step if abs(_bystanders_bytes() - bystanders_bytes) < _BYSTANDER_BYTES else None


def _bystanders_bytes() -> float:
    """Add up the IO of the job's other threads, which lands in the same counters."""
    others = (t for t in threading.enumerate() if t.ident != threading.get_ident() and t.native_id)
    counters = (procfs.read_io(f"self/task/{t.native_id}") for t in others)
    return sum(io[0] + io[1] for io in counters if io)
