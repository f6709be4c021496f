"""Finds tasks that passed with an output that is empty, cut short or tiny, beside the rest of their step."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from statistics import median
from typing import Any, NamedTuple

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
    label: str | None
    text: str


def hints_in(recording: Recording) -> list[Hint]:
    """Find the hints from the spans themselves, for a reader that opens no table."""
    tasks = map(TaskRecord.of, recording.spans(kinds.TASK, words=[attr.OUTPUT_SIZE.encode()]))
    passed = (task for task in tasks if task.status == kinds.SUCCEEDED and task.output_bytes is not None)
    rows = (attrgetter(*TaskOutput._fields)(task) for task in passed if not task.internal)
    return output_hints(sorted(rows, key=itemgetter(0)))


def output_hints(by_step: Iterable[tuple[Any, ...]]) -> list[Hint]:
    """Give a hint for each odd row of ``OUTPUTS_BY_STEP``, but for suspects, which have evidence already."""
    return [
        Hint(task.label, f"{one_line(titled(task.name, task.label))} passed, but {fault}.")
        for _, members in groupby(map(TaskOutput._make, by_step), attrgetter("step"))
        for task, fault in _faults(list(members))
        if not task.suspect
    ]


def _faults(tasks: Sequence[TaskOutput]) -> Iterator[tuple[TaskOutput, str]]:
    if 2 * len(cut := [task for task in tasks if task.cut_outputs]) <= max(2, len(tasks)):
        yield from ((task, f"{_named(task.cut_outputs)} is cut short") for task in cut)
    if len(tasks := [task for task in tasks if task.input_bytes and not task.cut_outputs]) < _FEWEST_TASKS:
        return
    usual_input = median(task.input_bytes or 0 for task in tasks)
    usual_output = median(task.output_bytes for task in tasks)
    usual_empty = median(len(task.empty_outputs or ()) for task in tasks)
    usual = f"its step's tasks usually write {format_size(usual_output)} for {format_size(usual_input)}"
    for task in tasks:
        if (share := min(1, (task.input_bytes or 0) / usual_input)) < _SMALL_INPUT:
            continue  # A small sample may well give nothing.
        if task.output_bytes < _TINY_OUTPUT * share * usual_output:
            wrote = f"it wrote {format_size(task.output_bytes)} for {format_size(task.input_bytes)} of input"
            yield task, f"{wrote}, where {usual}"
        elif len(task.empty_outputs or ()) > usual_empty:
            yield task, f"{_named(task.empty_outputs)} is empty, unlike those of most of its step's tasks"


def _named(paths: Sequence[str] | None) -> str:
    """Name an output only where it is clear which is meant."""
    return f"its output {one_line(os.path.basename(paths[0]))}" if paths and not paths[1:] else "an output"
