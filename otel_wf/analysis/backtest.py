"""What the policy would have asked for, had it sized a run that is over."""

import heapq
import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec

from otel_wf.analysis.sizer import Sizer, need_of
from otel_wf.analysis.sizing_fit import Point, tries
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


class _Passed(msgspec.Struct, frozen=True, gc=False):
    """What a replay needs of a task, in few enough bytes to hold a million."""

    order: int
    start_ns: int | None
    end_ns: int | None
    name: str
    step: str
    id: str
    input_bytes: int | None
    duration_s: float | None
    declared_bytes: int | None
    need: Point | None

    @staticmethod
    def of(task: TaskRecord) -> "_Passed":
        names = task.name, sys.intern(task.step), task.id
        figures = task.usage.input_bytes, task.duration_s, task.request.memory_bytes
        return _Passed(task.order, task.start_ns, task.end_ns, *names, *figures, need_of(task))


def backtest(tasks: Iterable[TaskRecord], sizer: Sizer, *, frozen: bool) -> Iterator[Outcome]:
    """Of the tasks that succeeded, which alone show their need. One with no times ends before the next."""
    running: list[tuple[float, int, str, Point]] = []
    passed = (_Passed.of(task) for task in tasks if task.status == kinds.SUCCEEDED and not task.internal)
    waiting = deque(sorted(passed, key=attrgetter("order")))
    while waiting:
        task = waiting.popleft()  # Its room is then free for the outcomes.
        while running and running[0][0] <= (task.start_ns or math.inf):
            sizer.learn_need(*heapq.heappop(running)[2:])
        yield _outcome(task, sizer.first_request(task.step, task.input_bytes, task.declared_bytes))
        if task.need and not frozen:
            heapq.heappush(running, (task.end_ns or 0, -len(waiting), task.step, task.need))


def _outcome(task: _Passed, request: int | None) -> Outcome:
    declared, seconds = task.declared_bytes, task.duration_s
    need = int(task.need.value) if task.need else None

    def wasted(first: int | None) -> float | None:
        return (
            (sum(tries(first, need, declared)) - need) * seconds
            if first and need and seconds is not None
            else None
        )

    retries = len(tries(request, need, declared)) - 1 if request and need else None
    used = need * seconds if need and seconds is not None else None
    facts = task.name, task.step, task.id, task.input_bytes, seconds
    return Outcome(*facts, need, declared, request, retries, used, wasted(request), wasted(declared))
