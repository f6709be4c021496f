"""Totals and spreads of a set of tasks. What was not measured is left out and counted, never taken as 0."""

import math
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord

S_PER_HOUR = 3600
GB = 10**9


@dataclass(frozen=True)
class Total:
    value: float | None  # None if no task has the figure.
    at_least: bool  # A task that ran lacks the figure, or has only a lower bound.


@dataclass(frozen=True)
class Spread:
    """The median is of tasks that succeeded, since the others stopped early. The highest is of all."""

    median: float | None
    highest: float | None
    at_least: bool  # The highest is a lower bound.


@dataclass(frozen=True)
class Summary:
    tasks: int
    statuses: Counter[str]
    started: int
    cpu_s: Total
    read_bytes: Total
    written_bytes: Total
    duration_s: Spread
    queue_s: Spread
    cores_used: Spread
    peak_memory_bytes: Spread


class Figures:
    """Takes tasks one at a time, and keeps only their numbers."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.first_order: float = math.inf
        self.is_internal = True  # All its tasks are.
        self._started = 0
        self._columns: dict[str, _Column] = defaultdict(_Column)

    @property
    def task_s(self) -> float:
        return self._columns["duration"].total

    def add(self, task: TaskRecord) -> None:
        self.statuses[task.status] += 1
        self.first_order, self.is_internal = (
            min(self.first_order, task.order),
            self.is_internal and task.internal,
        )
        usage, duration_s, cores = task.usage, task.duration_s, task.cores_used
        figures = {"queue": task.queue_s}
        if has_started(task):
            self._started += 1
            figures.update(cpu=usage.cpu_s, read=usage.read_bytes, written=usage.written_bytes)
            figures.update(duration=duration_s, cores=cores, memory=usage.peak_memory_bytes)
        is_whole, is_partial = task.status == kinds.SUCCEEDED, bool(usage.partial)
        for name, value in figures.items():
            if value is not None and math.isfinite(value):
                column = self._columns[name]
                (column.of_succeeded if is_whole else column.of_others).append(value)
                if is_partial:
                    column.highest_partial = max(column.highest_partial, value)

    @staticmethod
    def summary(parts: Sequence["Figures"]) -> Summary:
        started = sum(part._started for part in parts)

        def column(name: str) -> _Column:
            whole = _Column()
            for own in (part._columns[name] for part in parts):
                whole.of_succeeded += own.of_succeeded
                whole.of_others += own.of_others
                whole.highest_partial = max(whole.highest_partial, own.highest_partial)
            return whole

        statuses = sum((part.statuses for part in parts), Counter[str]())
        cpu_s, read, written = (column(name).as_total(started) for name in ("cpu", "read", "written"))
        duration, queue, cores, memory = (
            column(n).as_spread() for n in ("duration", "queue", "cores", "memory")
        )
        return Summary(
            statuses.total(), statuses, started, cpu_s, read, written, duration, queue, cores, memory
        )


class _Column:
    def __init__(self) -> None:
        self.of_succeeded, self.of_others = array("d"), array("d")
        self.highest_partial = -math.inf

    @property
    def count(self) -> int:
        return len(self.of_succeeded) + len(self.of_others)

    @property
    def total(self) -> float:
        return math.fsum(chain(self.of_succeeded, self.of_others))

    @property
    def has_partial(self) -> bool:
        return self.highest_partial > -math.inf

    def as_total(self, started: int) -> Total:
        return Total(self.total if self.count else None, self.count < started or self.has_partial)

    def as_spread(self) -> Spread:
        highest = max(chain(self.of_succeeded, self.of_others), default=None)
        median = statistics.median(self.of_succeeded) if self.of_succeeded else None
        return Spread(median, highest, highest == self.highest_partial)


def has_started(task: TaskRecord) -> bool:
    """An imported task may have no times at all, and has run all the same."""
    never_ran = task.start_ns is None and task.issued_ns is not None and task.duration_s is None
    return task.status != kinds.QUEUED and not never_ran
