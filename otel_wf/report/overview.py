"""The part of the page that is written out in full: it needs no script, and its totals are exact."""

import os
import re
import time
from typing import Annotated, NamedTuple

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.charges import OVERHEAD
from otel_wf.analysis.cost import CostRow, costs
from otel_wf.analysis.critical_path import CriticalPath, critical_path
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.summary import Summary, summaries
from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import counted
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import spans as kinds
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.reader import Recording, RunState

MOST_STEP_ROWS = 200
_BRIEF_RUN_S = 1800
_LONG_NAME = 30


class StepRow(NamedTuple):
    label: str
    number: int | None  # None for a row of several steps.
    summary: Summary


class StepCost(NamedTuple):
    label: str
    number: int | None
    cost: CostRow


class _StepExtent(NamedTuple):
    step: str
    is_internal: Annotated[bool, "bool_and(internal)"]
    is_timed: Annotated[bool, "count(coalesce(start_ns, issued_ns)) > 0"]
    task_s: Annotated[float, "coalesce(sum(duration_s), 0)"]


class _RowOfStep(NamedTuple):
    step: str
    key: int


class Overview(NamedTuple):
    info: RunInfo
    state: RunState
    written_ns: int
    dead_leader: str | None
    wall_s: float | None  # None if no times were recorded.
    total: Summary
    cost: CostRow
    cost_rows: list[StepCost]  # The most unused memory first.
    cost_notes: list[str]
    prefix: str  # That all steps' names share, and the page leaves out.
    step_numbers: dict[str, int]
    step_rows: list[StepRow]  # Every task is in exactly one.
    path: CriticalPath | None
    time_unit: str  # Of core-hours and GB-hours, which in a run of seconds would all read as nearly 0.

    def own_tasks(self, status: str | None = None) -> int:
        """Count the workflow's tasks, without the engine's own jobs unless they have failed."""
        if status is None:
            return sum(map(self.own_tasks, kinds.STATUSES))
        engines = [row.summary for row in self.step_rows if row.summary.key > len(self.step_numbers)]
        return self.total.statuses[status] - sum(
            s.statuses[status] for s in engines if status != kinds.FAILED
        )

    def step_labels(self, limit: int) -> dict[str, str]:
        """Give each step, in order, a label that no other has."""
        labels = shortened_apart((step.removeprefix(self.prefix) for step in self.step_numbers), limit)
        return {step: labels[step.removeprefix(self.prefix)] for step in self.step_numbers}

    @staticmethod
    def of(recording: Recording, state: RunState, table: TaskTable, prices: Prices | None) -> "Overview":
        now_ns = time.time_ns()
        steps = table.select(_StepExtent, f"FROM tasks GROUP BY step ORDER BY min(row({BY_START}))")
        timed = any(each.is_timed for each in steps) if steps else state.leader is not None
        numbers = {each.step: number for number, each in enumerate(steps)}
        own = [each.step for each in sorted(steps, key=lambda each: -each.task_s) if not each.is_internal]
        listed = {step: numbers[step] for step in own[:MOST_STEP_ROWS]}
        shorter = counted(len(own) - len(listed), "shorter step")
        # The listed steps have a row each, and two more rows hold the shorter steps and the engine's own.
        labels = [*numbers, shorter, "The engine's own jobs"]
        keys = (_RowOfStep(each.step, listed.get(each.step, len(steps) + each.is_internal)) for each in steps)
        table.load("rows_of_steps", _RowOfStep, keys)
        *rows, total = summaries(table, "SELECT tasks.*, key FROM tasks JOIN rows_of_steps USING (step)")
        cost = costs(table, prices, "if(among(step, $steps), step, NULL)", steps=[*listed, OVERHEAD])
        cost.rows.sort(key=lambda row: (row.name == OVERHEAD, row.name is None, -(row.memory.unused or 0)))
        names = {None: shorter, OVERHEAD: "The engine's overhead"}
        return Overview(
            info=recording.info,
            state=state,
            written_ns=now_ns,
            dead_leader=dead_leader_notice(recording),
            wall_s=((state.ended_ns or now_ns) - state.started_ns) / NS_PER_S if timed else None,
            total=total,
            cost=cost.total,
            cost_rows=[
                StepCost(names.get(r.name, r.name or ""), listed.get(r.name or ""), r) for r in cost.rows
            ],
            cost_notes=cost.notes,
            prefix=_shared_prefix(own),
            step_numbers=numbers,
            step_rows=[StepRow(labels[r.key], r.key if r.key < len(steps) else None, r) for r in rows],
            path=critical_path(table),
            time_unit="seconds" if 0 < sum(each.task_s for each in steps) < _BRIEF_RUN_S else "hours",
        )


def _shared_prefix(steps: list[str]) -> str:
    """Find the start that long names share, as nf-core's do, up to a mark between a workflow's levels."""
    shared = re.match(r"(?s).*[:./]", os.path.commonprefix([step[:-1] for step in steps]))  # noqa: RUF071
    return shared[0] if shared and len(steps) > 1 and max(map(len, steps)) > _LONG_NAME else ""
