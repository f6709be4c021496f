"""What the page shows when a task is opened, in chunks that it unpacks on demand.

This is the part of a report that gives way when a run is large. The tasks most likely to be opened come
first and stay whole, the others get coarser curves, and what does not fit the budget is left out.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.base.text import for_terminal
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.curve import MOST_POINTS
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint
from otel_wf.report.commands import LONGEST_LINE, ShownCommand, command_rows, commands_by_task
from otel_wf.report.curves import curve_series
from otel_wf.report.packing import packed, rounded

WHOLE_TASKS, MOST_DETAILED = 1000, 5000
_CHUNK_TASKS = 250
_COARSE_POINTS = 1_500_000  # Shared among all other tasks.
_LONGEST_TEXT = 4000
_FURTHER_COLUMNS = (
    *("cpu_s", "cpu_user_s", "cpu_system_s", "mean_memory_bytes", "last_memory_bytes", "peak_rss_bytes"),
    *("cgroup_peak_bytes", "oom_kills", "storage_read_bytes", "storage_written_bytes", "staging_s"),
    *("gpu_peak_memory_bytes", "gpu_percent", "requested_accelerators", "usage_note"),
    *("program", "signal", "exit_code", "incident", "job_id", "trace_id"),
)
_FAILURE_TEXTS = {
    "Evidence": attr.EVIDENCE,
    "End of stderr": attr.STDERR_TAIL,
    "Work folder": attr.WORKING_DIRECTORY,
    "Exception": attr.EXCEPTION_STACKTRACE,
    "End of the scheduler's log": attr.BATCH_STDERR_TAIL,
    "Scheduler's log": attr.BATCH_STDERR_PATH,
    "Worker's log": attr.WORKER_LOG_PATH,
}


class _Fidelity(NamedTuple):
    points: int
    curve_steps: int
    commands: int
    longest_line: int
    digits: int


_WHOLE = _Fidelity(MOST_POINTS, curve_steps=100_000, commands=200, longest_line=LONGEST_LINE, digits=5)


class Details(NamedTuple):
    chunks: list[str]  # Each holds the details of its tasks in the order of the task list.
    chunk_of: list[int | None]  # For each task.
    coarse: int
    left_out: int
    has_curves: bool  # Or commands. An imported run has neither.


def pack_details(
    recording: Recording, tasks: Sequence[TaskRecord], critical: Sequence[TaskRecord], budget_bytes: int
) -> Details:
    order = _by_interest(tasks, critical)[:MOST_DETAILED]
    ids = {tasks[number].id for number in order}
    commands, curves = (
        commands_by_task(recording.spans(kinds.SUBPROCESS, kinds.STAGE), ids),
        recording.curves(ids),
    )
    failed = (span for span in recording.task_spans(failed_only=True) if span.span_id in ids)
    texts = {span.span_id: _failure_texts(span) for span in failed}
    coarse = _coarse_fidelity(len(tasks))
    chunks: list[str] = []
    chunk_of: list[int | None] = [None] * len(tasks)
    whole = 0
    for members in (
        sorted(order[first : first + _CHUNK_TASKS]) for first in range(0, len(order), _CHUNK_TASKS)
    ):
        for fidelity in (_WHOLE, coarse) if len(chunks) * _CHUNK_TASKS < WHOLE_TASKS else (coarse,):
            chunk = packed([_detail(tasks[n], fidelity, curves, commands, texts) for n in members])
            if len(chunk) <= budget_bytes:
                break
        else:
            break
        budget_bytes -= len(chunk)
        whole += len(members) * (fidelity is _WHOLE)
        for number in members:
            chunk_of[number] = len(chunks)
        chunks.append(chunk)
    left_out = chunk_of.count(None)
    return Details(chunks, chunk_of, len(tasks) - whole - left_out, left_out, bool(curves or commands))


def _coarse_fidelity(tasks: int) -> _Fidelity:
    points = max(6, min(MOST_POINTS, _COARSE_POINTS // max(tasks, 1)))
    if points >= 50:
        return _WHOLE._replace(points=points, curve_steps=1000, commands=20, longest_line=1000)
    return _Fidelity(points, curve_steps=100, commands=6, longest_line=300, digits=4)


def _by_interest(tasks: Sequence[TaskRecord], critical: Sequence[TaskRecord]) -> list[int]:
    notable = {task.id for task in critical}
    steps: dict[str, list[TaskRecord]] = {}
    for task in tasks:
        steps.setdefault(task.step, []).append(task)
    for members in steps.values():
        notable.add(max(members, key=lambda task: task.peak_memory_bytes or 0).id)
        notable.add(max(members, key=lambda task: task.duration_s or 0).id)

    def rank(number: int) -> tuple[bool, ...]:
        task = tasks[number]
        status = task.status
        return status != kinds.FAILED, task.id not in notable, status != kinds.RUNNING, task.internal

    return sorted(range(len(tasks)), key=rank)


def _detail(
    task: TaskRecord,
    fidelity: _Fidelity,
    curves: Mapping[str, Sequence[CurvePoint]],
    commands: Mapping[str, Sequence[ShownCommand]],
    texts: Mapping[str, Mapping[str, str]],
) -> dict[str, object]:
    own, points = commands.get(task.id, ()), curves.get(task.id, ())
    detail: dict[str, object] = {
        "curve": curve_series(points, fidelity.points, fidelity.curve_steps),
        "thinned": len(points) > fidelity.points,
        "commands": command_rows(own, fidelity.commands, fidelity.longest_line, fidelity.digits),
        "moreCommands": max(0, len(own) - fidelity.commands),
        "texts": texts.get(task.id),
    }
    if fidelity.digits == _WHOLE.digits or task.status == kinds.FAILED:
        detail["facts"] = {
            name: for_terminal(cell) if isinstance(cell, str) else rounded(cell)
            for name in _FURTHER_COLUMNS
            if (cell := getattr(task, name)) is not None
        }
    return {key: value for key, value in detail.items() if value}


def _failure_texts(span: Span) -> dict[str, str]:
    texts = {title: span.text(name) or "\n".join(span.texts(name)) for title, name in _FAILURE_TEXTS.items()}
    texts["Evidence"] = texts["Evidence"] or span.error or ""
    return {title: for_terminal(text[-_LONGEST_TEXT:]) for title, text in texts.items() if text.strip()}
