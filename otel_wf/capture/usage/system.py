"""This process's own totals, less what otel-wf itself has cost, and the way to read other processes."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from otel_wf.capture.usage import procfs
from otel_wf.capture.usage.totals import UNKNOWN_IO, Totals, cpu_of, max_rss_bytes

HAS_PROCFS = procfs.available()
if HAS_PROCFS:
    from otel_wf.capture.usage.procfs import read_arguments, read_memory, read_process, read_share
else:
    from otel_wf.capture.usage.portable import read_arguments, read_memory, read_process, read_share

__all__ = [
    "HAS_PROCFS",
    "high_water_bytes",
    "not_the_tasks",
    "note_written",
    "own_totals",
    "read_arguments",
    "read_memory",
    "read_process",
    "read_share",
]

_ours = Totals()
_journal_bytes = 0


def own_totals() -> Totals:
    """Of this process and the children that have been waited for."""
    ours = _ours.plus(Totals(read_bytes=procfs.bytes_read, written_bytes=_journal_bytes))
    io = (procfs.read_io("self") if HAS_PROCFS else None) or UNKNOWN_IO
    own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    return cpu_of(own, io).plus(cpu_of(children)).minus(ours)


def high_water_bytes() -> int:
    """The kernel floors a child's ru_maxrss at this, so only a higher figure is the child's own."""
    return read_memory(os.getpid()).high_water_bytes or max_rss_bytes(
        resource.getrusage(resource.RUSAGE_SELF)
    )


def note_written(size_bytes: int) -> None:
    global _journal_bytes
    _journal_bytes += size_bytes


@contextmanager
def not_the_tasks() -> Iterator[None]:
    """Leave this thread's work out of the totals, as when it copies a failure's inputs."""
    global _ours
    before = _thread_totals()
    try:
        yield
    finally:
        _ours = _ours.plus(_thread_totals().minus(before))


def _thread_totals() -> Totals:
    io = procfs.read_io("thread-self") if HAS_PROCFS else None
    return Totals() if io is None else cpu_of(resource.getrusage(resource.RUSAGE_THREAD), io)
