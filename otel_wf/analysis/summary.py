"""Totals and spreads of a set of tasks. What was not measured is left out and counted, never taken as 0."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord

S_PER_HOUR = 3600
GB = 10**9
Figure = Callable[[TaskRecord], float | None]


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
class Allocation:
    """Hours asked for and used, over the tasks for which both are known."""

    asked: float
    used: float
    tasks: int
    at_least: bool

    @property
    def share(self) -> float | None:
        return self.used / self.asked if self.asked else None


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
    core_hours: Allocation | None
    gb_hours: Allocation | None  # Used is the peak for the task's whole time: the least that would do.


def summarise(tasks: Sequence[TaskRecord]) -> Summary:
    started = [task for task in tasks if has_started(task)]
    return Summary(
        tasks=len(tasks),
        statuses=Counter(task.status for task in tasks),
        started=len(started),
        cpu_s=_total(started, lambda task: task.usage.cpu_s),
        read_bytes=_total(started, lambda task: task.usage.read_bytes),
        written_bytes=_total(started, lambda task: task.usage.written_bytes),
        duration_s=_spread(started, lambda task: task.duration_s),
        queue_s=_spread(tasks, lambda task: task.queue_s),
        cores_used=_spread(started, lambda task: task.cores_used),
        peak_memory_bytes=_spread(started, lambda task: task.usage.peak_memory_bytes),
        core_hours=_allocation(
            started, lambda task: task.request.cores, lambda task: task.cores_used, S_PER_HOUR
        ),
        gb_hours=_allocation(
            started,
            lambda task: task.request.memory_bytes,
            lambda task: task.usage.peak_memory_bytes,
            S_PER_HOUR * GB,
        ),
    )


def by_step(tasks: Iterable[TaskRecord]) -> dict[str, list[TaskRecord]]:
    """Steps in the order in which they first appear."""
    steps: dict[str, list[TaskRecord]] = {}
    for task in tasks:
        steps.setdefault(task.step, []).append(task)
    return steps


def has_started(task: TaskRecord) -> bool:
    """An imported task may have no times at all, and has run all the same."""
    never_ran = task.start_ns is None and task.issued_ns is not None and task.duration_s is None
    return task.status != kinds.QUEUED and not never_ran


def _measured(tasks: Iterable[TaskRecord], figure: Figure) -> list[tuple[float, TaskRecord]]:
    return [(value, task) for task in tasks if (value := figure(task)) is not None and math.isfinite(value)]


def _total(tasks: Sequence[TaskRecord], figure: Figure) -> Total:
    measured = _measured(tasks, figure)
    at_least = len(measured) < len(tasks) or any(task.usage.partial for _, task in measured)
    return Total(math.fsum(value for value, _ in measured) if measured else None, at_least)


def _spread(tasks: Sequence[TaskRecord], figure: Figure) -> Spread:
    measured = _measured(tasks, figure)
    if not measured:
        return Spread(None, None, False)
    whole = [value for value, task in measured if task.status == kinds.SUCCEEDED]
    highest, holder = max(measured, key=lambda pair: pair[0])
    return Spread(statistics.median(whole) if whole else None, highest, bool(holder.usage.partial))


def _allocation(tasks: Sequence[TaskRecord], request: Figure, level: Figure, unit: int) -> Allocation | None:
    known = [
        (asked * task.duration_s, used * task.duration_s, bool(task.usage.partial))
        for used, task in _measured(tasks, level)
        if task.duration_s is not None and (asked := request(task))
    ]
    if not known:
        return None
    asked_column, used_column, partial = zip(*known, strict=True)
    return Allocation(math.fsum(asked_column) / unit, math.fsum(used_column) / unit, len(known), any(partial))
