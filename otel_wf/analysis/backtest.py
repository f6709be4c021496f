"""What the policy would have asked for, had it sized a run that is over."""

import heapq
import math
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from otel_wf.analysis.observed import Observed
from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing_fit import tries
from otel_wf.analysis.sizing_points import memory_figure, peak_of
from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord


class Outcome(NamedTuple):
    """Memory-time is in byte-seconds, and counts a failed try whole."""

    name: str
    step: str
    id: str
    input_bytes: int | None
    duration_s: float | None
    peak_bytes: int | None
    declared_bytes: int | None
    first_request_bytes: int | None
    retries: int | None
    used_byte_s: float | None
    wasted_byte_s: float | None
    declared_wasted_byte_s: float | None


def backtest(tasks: Iterable[TaskRecord], sizer: Sizer, *, frozen: bool) -> Iterator[Outcome]:
    """Of the tasks that succeeded, which alone show their need. One with no times ends before the next."""
    running: list[tuple[float, int, TaskRecord]] = []
    passed = (task for task in tasks if task.status == kinds.SUCCEEDED and not task.internal)
    for number, task in enumerate(sorted(passed, key=attrgetter("order"))):
        while running and running[0][0] <= (task.start_ns or math.inf):
            sizer.learn(heapq.heappop(running)[2])
        declared = task.request.memory_bytes
        yield _outcome(task, sizer.first_request(task.step, task.usage.input_bytes, declared))
        if not frozen:
            heapq.heappush(running, (task.end_ns or 0, number, task))


def _outcome(task: TaskRecord, request: int | None) -> Outcome:
    observed, declared, seconds = Observed.of(task), task.request.memory_bytes, task.duration_s
    need = peak_of(observed, memory_figure([observed]))

    def wasted(first: int | None) -> float | None:
        return (
            (sum(tries(first, need, declared)) - need) * seconds
            if first and need and seconds is not None
            else None
        )

    retries = len(tries(request, need, declared)) - 1 if request and need else None
    used = need * seconds if need and seconds is not None else None
    facts = task.name, task.step, task.id, task.usage.input_bytes, seconds
    return Outcome(*facts, need, declared, request, retries, used, wasted(request), wasted(declared))
