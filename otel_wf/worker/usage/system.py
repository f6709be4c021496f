"""This process's own totals, less what otel-wf itself has cost, and the way to read other processes."""

import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from otel_wf.worker.usage import procfs
from otel_wf.worker.usage.process import UNKNOWN_IO, Totals, cpu_of, max_rss_bytes

HAS_PROCFS = procfs.available()
if HAS_PROCFS:
    from otel_wf.worker.usage.procfs import read_arguments, read_memory, read_process, read_share
else:
    from otel_wf.worker.usage.portable import read_arguments, read_memory, read_process, read_share

__all__ = ["read_arguments", "read_memory", "read_process", "read_share"]  # Passed on from either.

_ours = Totals()
_journal_bytes = 0
_working_for_us: dict[int, Totals] = {}  # By thread, with its totals when it began.


def own_totals() -> Totals:
    """Read the totals of this process and of the children that have been waited for."""
    began = _working_for_us.get(threading.get_ident())
    ours = _ours.plus(_thread_totals().minus(began) if began else Totals()).plus(_counted_io())
    io = (procfs.read_io("self") if HAS_PROCFS else None) or UNKNOWN_IO
    own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    return cpu_of(own, io).plus(cpu_of(children)).minus(ours)


def high_water_bytes() -> int:
    """Read our own peak. The kernel floors a child's ru_maxrss at it, so only more is the child's."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return read_memory(os.getpid()).high_water_bytes or max_rss_bytes(usage)


def note_written(size_bytes: int) -> None:
    global _journal_bytes
    _journal_bytes += size_bytes


@contextmanager
def excluded_from_usage() -> Iterator[None]:
    """Leave this thread's work out of the totals, as when it copies a failure's inputs."""
    global _ours
    thread = threading.get_ident()
    if thread in _working_for_us:
        yield
        return
    _working_for_us[thread] = before = _thread_totals()
    try:
        yield
    finally:
        _ours = _thread_totals().minus(before).plus(_ours)
        del _working_for_us[thread]


def totals_are_clean() -> bool:
    """False while another thread does work of ours, which is subtracted only when it ends."""
    return _working_for_us.keys() <= {threading.get_ident()}


def _counted_io() -> Totals:
    return Totals(read_bytes=procfs.bytes_read, written_bytes=_journal_bytes)


def _thread_totals() -> Totals:
    """Read this thread's totals, less the IO that is left out anyway."""
    counted, io = _counted_io(), procfs.read_io("thread-self") if HAS_PROCFS else None
    if io is None:
        return Totals()
    time.thread_time()  # Brings the kernel's account of this thread up to date.
    return cpu_of(resource.getrusage(resource.RUSAGE_THREAD), io).minus(counted)
