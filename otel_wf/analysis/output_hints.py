"""Finds tasks that passed with an output that is empty, cut short or tiny, beside the rest of their step."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from otel_wf.base.text import one_line
from otel_wf.base.units import format_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord, titled

_FEWEST_TASKS = 3
_SMALL_INPUT, _TINY_OUTPUT = 0.25, 0.1  # Of what is usual in the step.


class TaskOutput(NamedTuple):
    """The columns of a task that passed which a hint rests on."""

    step: str
    name: str
    label: str | None
    suspect: bool
    input_bytes: int | None
    output_bytes: int
    empty_outputs: Sequence[str] | None
    cut_outputs: Sequence[str] | None


OUTPUTS_BY_STEP = f"""
    SELECT {", ".join(TaskOutput._fields)} FROM tasks
    WHERE status = 'succeeded' AND NOT internal AND output_bytes IS NOT NULL ORDER BY step, place
"""


class Hint(NamedTuple):
    task: TaskOutput
    fault: str

    def __str__(self) -> str:
        return f"{one_line(titled(self.task.name, self.task.label))} passed, but {self.fault}."


def outputs_in(recording: Recording) -> list[TaskOutput]:
    """Read what ``OUTPUTS_BY_STEP`` selects from the spans themselves, for a reader that opens no table."""
    tasks = map(TaskRecord.of, recording.spans(kinds.TASK, words=[attr.OUTPUT_SIZE.encode()]))
    passed = (
        t for t in tasks if t.status == kinds.SUCCEEDED and not t.internal and t.output_bytes is not None
    )
    return sorted(map(TaskOutput._make, map(attrgetter(*TaskOutput._fields), passed)), key=attrgetter("step"))


def output_hints(by_step: Iterable[TaskOutput]) -> Iterator[Hint]:
    """Yield a hint for each odd task. A suspect needs none, since it has evidence of its own."""
    for _, members in groupby(by_step, attrgetter("step")):
        tasks = list(members)
        if 2 * len(cut := [task for task in tasks if task.cut_outputs]) <= max(2, len(tasks)):
            yield from (Hint(t, f"{_named(t.cut_outputs)} is cut short") for t in cut if not t.suspect)
        yield from _too_small([task for task in tasks if task.input_bytes and not task.cut_outputs])


def _too_small(tasks: Sequence[TaskOutput]) -> Iterator[Hint]:
    if len(tasks) < _FEWEST_TASKS:
        return
    usual_input = median(task.input_bytes or 0 for task in tasks)
    usual_output = median(task.output_bytes for task in tasks)
    usual_empty = median(len(task.empty_outputs or ()) for task in tasks)
    for task in tasks:
        share = min(1, (task.input_bytes or 0) / usual_input)
        if task.suspect or share < _SMALL_INPUT:  # A small sample may well give nothing.
            continue
        is_tiny = task.output_bytes < _TINY_OUTPUT * share * usual_output
        if is_tiny or len(task.empty_outputs or ()) > usual_empty:
            wrote = f"it wrote {format_size(task.output_bytes)} for {format_size(task.input_bytes)} of input"
            usual = (
                f"its step's tasks usually write {format_size(usual_output)} for {format_size(usual_input)}"
            )
            empty = f"{_named(task.empty_outputs)} is empty, unlike those of most of its step's tasks"
            yield Hint(task, f"{wrote}, where {usual}" if is_tiny else empty)


def _named(paths: Sequence[str] | None) -> str:
    """Name an output only where it is clear which is meant."""
    return f"its output {one_line(os.path.basename(paths[0]))}" if paths and not paths[1:] else "an output"
