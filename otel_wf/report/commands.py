"""Each task's commands, with the stages of their pipes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from otel_wf.analysis.activity import command_line
from otel_wf.base.text import for_terminal
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Span
from otel_wf.report.packing import rounded

LONGEST_LINE = 4000


class ShownCommand(NamedTuple):
    id: str
    stage_of: str | None
    start_ns: int
    pid: int
    line: str
    outcome: str | None  # None where a stage's end was not seen.
    failed: bool
    duration_s: float | None
    cpu_s: float | None
    peak_memory_bytes: int | None
    partial: bool

    @staticmethod
    def of(span: Span) -> ShownCommand:
        return ShownCommand(
            id=span.span_id,
            stage_of=span.parent_id if span.type == kinds.STAGE else None,
            start_ns=span.start_ns,
            pid=span.integer(attr.PID) or 0,
            line=command_line(span)[: LONGEST_LINE + 1],
            outcome=_outcome(span),
            failed=span.failed and not span.flag(attr.HANDLED),
            duration_s=span.duration_s,
            cpu_s=span.number(attr.CPU_TIME),
            peak_memory_bytes=span.integer(attr.MEMORY_PEAK),
            partial=span.flag(attr.USAGE_PARTIAL),
        )


def commands_by_task(spans: Iterable[Span], task_ids: Container[str]) -> dict[str, list[ShownCommand]]:
    found: dict[str, list[ShownCommand]] = {}
    for span in spans:
        if (task_id := span.text(attr.TASK_ID) or span.parent_id or "") in task_ids:
            found.setdefault(task_id, []).append(ShownCommand.of(span))
    return found


def command_rows(
    commands: Sequence[ShownCommand], most: int, longest_line: int, digits: int
) -> list[list[object]]:
    """List the failed, running and longest commands in order of start, each followed by its stages."""
    ranked = sorted(
        commands,
        key=lambda c: (not c.failed, c.stage_of is not None, c.duration_s is not None, -(c.duration_s or 0)),
    )
    began_ns = {command.id: command.start_ns for command in commands}

    def place(command: ShownCommand) -> tuple[int, str, bool, int]:
        """Sort stages as a shell forks them, since a sampler may see them in any order."""
        owner = command.stage_of or command.id
        return began_ns.get(owner, command.start_ns), owner, command.stage_of is not None, command.pid

    return [
        [
            for_terminal(command.line[:longest_line]) + ("…" if len(command.line) > longest_line else ""),
            command.outcome,
            *map(int, (command.stage_of is not None, command.failed, command.partial)),
            *(rounded(v, digits) for v in (command.duration_s, command.cpu_s, command.peak_memory_bytes)),
        ]
        for command in sorted(ranked[:most], key=place)
    ]


def _outcome(span: Span) -> str | None:
    if span.end_ns is None:
        return kinds.RUNNING
    code = span.integer(attr.EXIT_CODE)
    ending = span.text(attr.SIGNAL) or (None if code is None else f"exit {code}")
    if ending and span.flag(attr.HANDLED):
        return f"{ending}, handled"
    return ending or (kinds.FAILED if span.failed else None)
