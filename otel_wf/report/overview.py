"""The part of the page that is written out in full: it needs no script, and its totals are exact."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.critical_path import CriticalPath, critical_path
from otel_wf.analysis.summary import Summary, by_step, summarise
from otel_wf.conventions import spans as kinds
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.reader import Recording, RunState
from otel_wf.recording.records import TaskRecord
from otel_wf.text import counted
from otel_wf.units import NS_PER_S

MOST_STEP_ROWS = 200
_BRIEF_RUN_S = 1800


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
    step_numbers: dict[str, int]
    step_rows: list[StepRow]  # Every task is in exactly one.
    path: CriticalPath | None
    time_unit: str  # Of core-hours and GB-hours, which in a run of seconds would all read as nearly 0.

    @staticmethod
    def of(recording: Recording, state: RunState, tasks: Sequence[TaskRecord]) -> Overview:
        now_ns = time.time_ns()
        timed = any(task.start_ns or task.issued_ns for task in tasks) if tasks else state.leader is not None
        steps = by_step(tasks)
        numbers = {step: number for number, step in enumerate(steps)}
        task_s = sum(task.duration_s or 0 for task in tasks)
        return Overview(
            info=recording.info,
            state=state,
            written_ns=now_ns,
            dead_leader=dead_leader_notice(recording),
            wall_s=((state.ended_ns or now_ns) - state.started_ns) / NS_PER_S if timed else None,
            total=summarise(tasks),
            step_numbers=numbers,
            step_rows=_step_rows(steps, numbers),
            path=critical_path(tasks, recording.spans(kinds.JOB)),
            time_unit="seconds" if 0 < task_s < _BRIEF_RUN_S else "hours",
        )


def _step_rows(steps: dict[str, list[TaskRecord]], numbers: dict[str, int]) -> list[StepRow]:
    internal = [step for step, tasks in steps.items() if all(task.internal for task in tasks)]
    costliest = sorted(
        steps.keys() - set(internal),
        key=lambda step: (-sum(task.duration_s or 0 for task in steps[step]), numbers[step]),
    )
    listed, rest = sorted(costliest[:MOST_STEP_ROWS], key=numbers.__getitem__), costliest[MOST_STEP_ROWS:]
    rows = [StepRow(step, numbers[step], summarise(steps[step])) for step in listed]
    for label, names in ((counted(len(rest), "shorter step"), rest), ("The engine's own jobs", internal)):
        if names:
            rows.append(StepRow(label, None, summarise([task for name in names for task in steps[name]])))
    return rows
