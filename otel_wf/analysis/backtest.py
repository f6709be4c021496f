"""What the policy would have asked for, had it sized a run that is over."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing import observed_steps
from otel_wf.analysis.sizing_fit import Point, tries
from otel_wf.analysis.sizing_points import OBSERVED_TASKS, Observed, memory_figure, memory_points
from otel_wf.analysis.task_table import BY_START, TaskTable, expressions

PASSED = f"""
    SELECT start_ns, end_ns, name, step, id, duration_s, {expressions(Observed)} FROM {OBSERVED_TASKS}
    WHERE status = 'succeeded' AND NOT internal AND NOT suspect ORDER BY {BY_START}
"""
_USED_SHARE = "sum(used_byte_s) FILTER ({0} IS NOT NULL) / nullif(sum(used_byte_s + {0}), 0)"


class SizedTask(NamedTuple):
    """How one task would have fared. Memory-time is in byte-seconds, and counts a failed try whole."""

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


class SizedStep(NamedTuple):
    step: str | None  # None for all steps together.
    tasks: Annotated[int, "count(*)"]
    declared_bytes: Annotated[float | None, "median(nullif(declared_bytes, 0))"]
    first_request_bytes: Annotated[float | None, "median(first_request_bytes)"]
    retries: Annotated[int, "coalesce(sum(retries), 0)"]
    wasted_byte_s: Annotated[float, "coalesce(sum(wasted_byte_s), 0)"]
    used_share: Annotated[float | None, _USED_SHARE.format("wasted_byte_s")]
    declared_used_share: Annotated[float | None, _USED_SHARE.format("declared_wasted_byte_s")]


def learn_history(sizer: Sizer, table: TaskTable) -> None:
    for step, tasks in observed_steps(table, "true"):
        figure, by_declared = memory_figure(tasks), defaultdict(list)
        for task in tasks:
            by_declared[task.requested_memory_bytes].append(task)
        for declared, alike in by_declared.items():
            for point in memory_points(alike, figure):
                sizer.learn_need(step.name, declared, point)


def backtest(table: TaskTable, sizer: Sizer, *, frozen: bool) -> Iterator[SizedTask]:
    """Size the tasks that succeeded, which alone show their need. One with no times ends before the next."""
    running: list[tuple[float, int, str, int | None, Point]] = []
    for number, (start_ns, end_ns, name, step, task_id, seconds, *cells) in enumerate(table.query(PASSED)):
        while running and running[0][0] <= (start_ns or math.inf):
            sizer.learn_need(*heapq.heappop(running)[2:])
        task = Observed._make(cells)
        point = next(iter(memory_points([task], memory_figure([task]))), None)
        need, declared = int(point.value) if point else None, task.requested_memory_bytes
        request = sizer.first_request(step, declared, task.input_bytes)
        retries = len(tries(request, need, declared)) - 1 if request and need else None
        used, wasted = None, [None, None]
        if need and seconds is not None:
            held = (first and sum(tries(first, need, declared)) for first in (request, declared))
            used, wasted = need * seconds, [(each - need) * seconds if each else None for each in held]
        yield SizedTask(
            name, step, task_id, task.input_bytes, seconds, need, declared, request, retries, used, *wasted
        )
        if point and not frozen:
            heapq.heappush(running, (end_ns or 0, number, step, declared, point))


def by_step(table: TaskTable, tasks: Iterator[SizedTask]) -> tuple[list[SizedStep], int]:
    """Return each step's sums, followed by those of all, and how many tasks could not be scored."""
    table.load("sized", SizedTask, tasks)
    scored = "FROM sized WHERE wasted_byte_s IS NOT NULL"
    steps = table.select(SizedStep, f"{scored} GROUP BY ROLLUP (step) ORDER BY step IS NULL, min(place)")
    return steps, table.value("SELECT count(*) FROM sized") - steps[-1].tasks
