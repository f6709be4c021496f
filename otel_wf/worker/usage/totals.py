"""Counters that only grow. NaN stands for unknown, so that it spreads through every sum."""

import math
import operator
import resource
import sys
from typing import Any, NamedTuple

from otel_wf.recording.usage import Usage

UNKNOWN = math.nan
Io = tuple[float, float, float, float]
NO_IO: Io = (0, 0, 0, 0)
UNKNOWN_IO: Io = (UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN)


class Totals(NamedTuple):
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


UNKNOWN_TOTALS = Totals(UNKNOWN, UNKNOWN, *UNKNOWN_IO)


def cpu_of(usage: resource.struct_rusage, io: Io = NO_IO) -> Totals:
    return Totals(usage.ru_utime, usage.ru_stime, *io)


def max_rss_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
