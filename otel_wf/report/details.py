"""What the page shows when a task is opened, in chunks that it unpacks on demand.

This is the part of a report that gives way when a run is large. The tasks most likely to be opened come
first and stay whole, the others get coarser curves, and what does not fit the budget is left out.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.analysis.activity import command_line
from otel_wf.base.text import for_terminal
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span
from otel_wf.recording.usage import MOST_POINTS
from otel_wf.report.packing import curve_series, packed, rounded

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
_OF_A_COMMAND = (
    *(attr.SPAN_TYPE, attr.COMMAND_ARGS, attr.PROGRAM, attr.PID, attr.EXIT_CODE, attr.SIGNAL, attr.HANDLED),
    *(attr.CPU_TIME, attr.MEMORY_PEAK, attr.USAGE_PARTIAL),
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


_WHOLE = _Fidelity(MOST_POINTS, curve_steps=100_000, commands=200, longest_line=_LONGEST_TEXT)


class Details(NamedTuple):
    chunks: list[str]  # Each holds the details of its tasks in the order of the task list.
    chunk_of: list[int | None]  # For each task.
    coarse: int
    left_out: int
    has_curves: bool  # Or commands. An imported run has neither.


def pack_details(
    recording: Recording, tasks: Sequence[TaskRecord], number_of: Mapping[str, int], budget_bytes: int
) -> Details:
    """Pack as many of these tasks as fit. ``number_of`` gives the place of each task that the page lists."""
    commands: dict[str, list[Span]] = defaultdict(list)
    curves = recording.curves(ids := {task.id for task in tasks})
    for span in recording.spans(kinds.SUBPROCESS, kinds.STAGE):
        if (task_id := span.text(attr.TASK_ID) or span.parent_id or "") in ids:
            shown = {name: span.attributes[name] for name in _OF_A_COMMAND if name in span.attributes}
            commands[task_id].append(span._replace(attributes=shown))  # The rest would only take room.
    texts = {s.span_id: _failure_texts(s) for s in recording.task_spans(failed_only=True) if s.span_id in ids}

    def detail(task: TaskRecord, fidelity: _Fidelity) -> dict[str, object]:
        own, points = commands.get(task.id, ()), curves.get(task.id, ())
        facts = {name: cell for name in _FURTHER_COLUMNS if (cell := getattr(task, name)) is not None}
        parts = {
            "curve": curve_series(points, fidelity.points, fidelity.curve_steps),
            "thinned": len(points) > fidelity.points,
            "commands": command_rows(own, fidelity.commands, fidelity.longest_line),
            "moreCommands": max(0, len(own) - fidelity.commands),
            "texts": texts.get(task.id),
            "facts": {
                name: for_terminal(c) if isinstance(c, str) else rounded(c) for name, c in facts.items()
            },
        }
        return {key: value for key, value in parts.items() if value}

    points = max(6, min(MOST_POINTS, _COARSE_POINTS // max(len(number_of), 1)))
    coarse = _Fidelity(points, curve_steps=1000, commands=20, longest_line=1000)
    chunks: list[str] = []
    chunk_of: list[int | None] = [None] * len(number_of)
    coarser = 0
    for first in range(0, len(tasks), _CHUNK_TASKS):
        members = sorted(tasks[first : first + _CHUNK_TASKS], key=lambda task: number_of[task.id])
        for fidelity in (_WHOLE, coarse) if first < WHOLE_TASKS else (coarse,):
            if len(chunk := packed([detail(task, fidelity) for task in members])) <= budget_bytes:
                break
        else:
            break
        budget_bytes -= len(chunk)
        coarser += len(members) * (fidelity is coarse)
        for task in members:
            chunk_of[number_of[task.id]] = len(chunks)
        chunks.append(chunk)
    return Details(chunks, chunk_of, coarser, chunk_of.count(None), bool(curves or commands))


def command_rows(commands: Sequence[Span], most: int, longest_line: int) -> list[list[object]]:
    """List the failed, running and longest commands in order of start, each followed by its stages."""
    began_ns = {span.span_id: span.start_ns for span in commands}

    def rank(span: Span) -> tuple[bool, bool, bool, float]:
        return (
            not _counts_as_failed(span),
            span.type == kinds.STAGE,
            span.end_ns is not None,
            -(span.duration_s or 0),
        )

    def place(span: Span) -> tuple[int, str, bool, int]:
        """Sort stages as a shell forks them, since a sampler may see them in any order."""
        owner = span.parent_id if span.parent_id and span.type == kinds.STAGE else span.span_id
        return began_ns.get(owner, span.start_ns), owner, owner != span.span_id, span.integer(attr.PID) or 0

    return [
        [
            for_terminal((line := command_line(span))[:longest_line]) + ("…" if line[longest_line:] else ""),
            _outcome(span),
            *map(int, (span.type == kinds.STAGE, _counts_as_failed(span), span.flag(attr.USAGE_PARTIAL))),
            *map(rounded, (span.duration_s, span.number(attr.CPU_TIME), span.number(attr.MEMORY_PEAK))),
        ]
        for span in sorted(sorted(commands, key=rank)[:most], key=place)
    ]


def _counts_as_failed(command: Span) -> bool:
    return command.failed and not command.flag(attr.HANDLED)


def _outcome(command: Span) -> str | None:
    """Say how a command ended. None means that a stage's end was not seen."""
    if command.end_ns is None:
        return kinds.RUNNING
    code = command.integer(attr.EXIT_CODE)
    ending = command.text(attr.SIGNAL) or (None if code is None else f"exit {code}")
    if ending and command.flag(attr.HANDLED):
        return f"{ending}, handled"
    return ending or (kinds.FAILED if command.failed else None)


def _failure_texts(span: Span) -> dict[str, str]:
    texts = {title: span.text(name) or "\n".join(span.texts(name)) for title, name in _FAILURE_TEXTS.items()}
    texts["Evidence"] = texts["Evidence"] or span.error or ""
    return {title: for_terminal(text[-_LONGEST_TEXT:]) for title, text in texts.items() if text.strip()}
