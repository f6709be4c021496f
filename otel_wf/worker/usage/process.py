"""One process at one moment: its memory, and its counters of CPU and IO."""

import math
import operator
import resource
import sys
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from otel_wf.recording.usage import Usage

Image = tuple[int, float, str, bool]
Io = tuple[float, float, float, float]
NO_IO: Io = (0, 0, 0, 0)
UNKNOWN_IO: Io = (math.nan,) * 4


class Totals(NamedTuple):
    """Counters that only grow. NaN stands for unknown, so that it spreads through every sum."""

    user_s: float = 0
    system_s: float = 0
    read_bytes: float = 0
    written_bytes: float = 0
    storage_read_bytes: float = 0
    storage_written_bytes: float = 0

    @property
    def io(self) -> Io:
        return self[2:]

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*map(operator.add, self, other))

    def minus(self, other: "Totals") -> "Totals":
        return Totals(*map(operator.sub, self, other))

    def at_least(self, earlier: "Totals") -> "Totals":
        """Keep totals from falling, as they would when a process exits during a sample."""
        return Totals(*(then if then > now else now for now, then in zip(self, earlier, strict=True)))

    def as_usage(self, **others: Any) -> Usage:
        user_s, system_s = (None if math.isnan(s) else round(max(s, 0.0), 6) for s in self[:2])
        read, written, fetched, stored = (None if math.isnan(n) else max(0, round(n)) for n in self.io)
        return Usage(
            cpu_s=None if user_s is None or system_s is None else round(user_s + system_s, 6),
            cpu_user_s=user_s,
            cpu_system_s=system_s,
            read_bytes=read,
            written_bytes=written,
            storage_read_bytes=fetched,
            storage_written_bytes=stored,
            **others,
        )


UNKNOWN_TOTALS = Totals(math.nan, math.nan, *UNKNOWN_IO)


class Memory(NamedTuple):
    rss_bytes: int = 0
    file_bytes: int = 0  # The part of RSS that is mapped from files, which any process may share.
    shared_memory_bytes: int = 0
    high_water_bytes: int = 0


class Process(NamedTuple):
    pid: int
    started: float  # With the PID it tells a process from a later one. Linux: seconds since boot.
    name: str
    exited: bool
    forked: bool  # It has not called exec, so it may share its parent's pages.
    faults: int
    memory: Memory
    totals: Totals  # With the children that it has waited for.
    children: tuple[int, ...]
    stat: bytes = b""  # What it was read from.

    @property
    def image(self) -> Image:
        """Give a value that changes when the process runs another program."""
        return self.pid, self.started, self.name, self.forked


class Share(NamedTuple):
    """A process's proportional set size: each page divided among those that map it."""

    other_bytes: int
    file_bytes: int


def below(top: int | None, processes: Mapping[int, Process]) -> list[Process]:
    """List a process and its descendants, itself first."""
    found = [processes[top]] if top and top in processes else []
    for process in found:
        found += [processes[child] for child in process.children if child in processes]
    return found


def total_of(processes: Iterable[Process]) -> Totals:
    return reduce(Totals.plus, (process.totals for process in processes), Totals())


def cpu_of(usage: resource.struct_rusage, io: Io = NO_IO) -> Totals:
    return Totals(usage.ru_utime, usage.ru_stime, *io)


def max_rss_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
