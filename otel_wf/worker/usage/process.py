"""One process at one moment."""

from typing import NamedTuple

from otel_wf.worker.usage.totals import Totals

Image = tuple[int, float, str, bool]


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
