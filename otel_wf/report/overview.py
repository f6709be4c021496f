"""The part of the page that is written out in full: it needs no script, and its totals are exact."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.cost import CostRow
from otel_wf.analysis.critical_path import CriticalPath
from otel_wf.analysis.summary import Figures, Summary
from otel_wf.base.text import counted
from otel_wf.base.units import NS_PER_S
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.reader import Recording, RunState
from otel_wf.report.survey import Survey

MOST_STEP_ROWS = 200
_BRIEF_RUN_S = 1800
_LONG_NAME = 30


@dataclass(frozen=True)
class StepRow:
    label: str
    number: int | None  # None for a row of several steps.
    summary: Summary


@dataclass(frozen=True)
class Overview:
    info: RunInfo
    state: RunState
    written_ns: int
    dead_leader: str | None
    wall_s: float | None  # None if no times were recorded.
    total: Summary
    cost: CostRow
    prefix: str  # That all steps' names share, and the page leaves out.
    step_numbers: dict[str, int]
    step_rows: list[StepRow]  # Every task is in exactly one.
    path: CriticalPath | None
    time_unit: str  # Of core-hours and GB-hours, which in a run of seconds would all read as nearly 0.

    @staticmethod
    def of(recording: Recording, state: RunState, tasks: Survey) -> Overview:
        now_ns = time.time_ns()
        timed = tasks.is_timed if tasks.steps else state.leader is not None
        numbers = {step: number for number, step in enumerate(tasks.steps)}
        task_s = sum(figures.task_s for figures in tasks.steps.values())
        return Overview(
            info=recording.info,
            state=state,
            written_ns=now_ns,
            dead_leader=dead_leader_notice(recording),
            wall_s=((state.ended_ns or now_ns) - state.started_ns) / NS_PER_S if timed else None,
            total=Figures.summary(list(tasks.steps.values())),
            cost=tasks.ledger.total(),
            prefix=_shared_prefix([step for step, each in tasks.steps.items() if not each.is_internal]),
            step_numbers=numbers,
            step_rows=_step_rows(tasks.steps, numbers),
            path=tasks.path,
            time_unit="seconds" if 0 < task_s < _BRIEF_RUN_S else "hours",
        )


def _shared_prefix(steps: list[str]) -> str:
    """Of long names, such as nf-core's. It ends at a mark between the levels of a workflow."""
    shared = re.match(r"(?s).*[:./]", os.path.commonprefix([step[:-1] for step in steps]))  # noqa: RUF071
    return shared[0] if shared and len(steps) > 1 and max(map(len, steps)) > _LONG_NAME else ""


def _step_rows(steps: dict[str, Figures], numbers: dict[str, int]) -> list[StepRow]:
    internal = [step for step, figures in steps.items() if figures.is_internal]
    costliest = sorted(steps.keys() - set(internal), key=lambda step: (-steps[step].task_s, numbers[step]))
    listed, rest = sorted(costliest[:MOST_STEP_ROWS], key=numbers.__getitem__), costliest[MOST_STEP_ROWS:]
    rows = [StepRow(step, numbers[step], Figures.summary([steps[step]])) for step in listed]
    for label, names in ((counted(len(rest), "shorter step"), rest), ("The engine's own jobs", internal)):
        if names:
            rows.append(StepRow(label, None, Figures.summary([steps[name] for name in names])))
    return rows
