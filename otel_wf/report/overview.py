"""The part of the page that is written out in full: it needs no script, and its totals are exact."""

import os
import re
import time
from typing import Annotated, NamedTuple

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.charges import OVERHEAD
from otel_wf.analysis.cost import costs
from otel_wf.analysis.critical_path import critical_path
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.summary import summaries
from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import counted
from otel_wf.base.units import NS_PER_S
from otel_wf.recording.reader import Recording, RunState

MOST_STEP_ROWS = 200
_BRIEF_RUN_S = 1800
_LONG_NAME = 30
_JOBS, _OVERHEAD = "The engine's own jobs", "The engine's overhead"


class _StepExtent(NamedTuple):
    step: str
    is_internal: Annotated[bool, "bool_and(internal)"]
    is_timed: Annotated[bool, "count(coalesce(start_ns, issued_ns)) > 0"]
    task_s: Annotated[float, "coalesce(sum(duration_s), 0)"]


class Overview:
    """A run's totals, and its rows of steps and of costs. Every task is in exactly one row of each."""

    def __init__(
        self, recording: Recording, state: RunState, table: TaskTable, prices: Prices | None
    ) -> None:
        self.info, self.state, self.written_ns = recording.info, state, time.time_ns()
        self.dead_leader, self.path = dead_leader_notice(recording), critical_path(table)
        steps = table.select(_StepExtent, f"FROM tasks GROUP BY step ORDER BY min(row({BY_START}))")
        is_timed = any(each.is_timed for each in steps) if steps else state.leader is not None
        self.until_ns = state.ended_ns or self.written_ns
        self.wall_s = (self.until_ns - state.started_ns) / NS_PER_S if is_timed else None
        # In a run of seconds, core-hours and GB-hours would all read as nearly 0.
        self.time_unit = "seconds" if 0 < sum(each.task_s for each in steps) < _BRIEF_RUN_S else "hours"
        self.step_numbers = {each.step: number for number, each in enumerate(steps)}
        own = [each.step for each in sorted(steps, key=lambda each: -each.task_s) if not each.is_internal]
        self.prefix = _shared_prefix(own)  # The page leaves it out.
        self.listed = listed = sorted(own[:MOST_STEP_ROWS], key=self.step_numbers.__getitem__)
        shorter = counted(len(own) - len(listed), "shorter step")
        # The listed steps have a row each, and two more rows hold the shorter steps and the engine's own.
        row = (
            f"CASE WHEN {table.among('step', listed)} THEN step WHEN {{}} THEN $engines ELSE '{shorter}' END"
        )
        is_internal = table.among("step", (each.step for each in steps if each.is_internal))
        *rows, self.total = summaries(table, row.format(is_internal), engines=_JOBS)
        self.count = sum(self.total.statuses.values())
        self.step_rows = sorted(rows, key=lambda row: [*listed, shorter, _JOBS].index(row.name or ""))
        self.costs = costs(table, prices, row.format(f"step = '{OVERHEAD}'"), engines=_OVERHEAD)
        self.costs.rows.sort(key=lambda r: (r.name == _OVERHEAD, r.name == shorter, -(r.memory.unused or 0)))

    def step_labels(self, limit: int) -> dict[str, str]:
        """Give each step, in order, a label that no other has."""
        labels = shortened_apart((step.removeprefix(self.prefix) for step in self.step_numbers), limit)
        return {step: labels[step.removeprefix(self.prefix)] for step in self.step_numbers}


def _shared_prefix(steps: list[str]) -> str:
    """Find the start that long names share, as nf-core's do, up to a mark between a workflow's levels."""
    shared = re.match(r"(?s).*[:./]", os.path.commonprefix([step[:-1] for step in steps]))  # noqa: RUF071
    return shared[0] if shared and len(steps) > 1 and max(map(len, steps)) > _LONG_NAME else ""
