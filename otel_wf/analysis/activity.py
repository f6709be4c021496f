"""What a run's open spans say is happening now."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.leader_state import read_leader_states
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span
from otel_wf.units import NS_PER_S, format_duration


@dataclass(frozen=True)
class OpenTask:
    task: TaskRecord
    command: str | None  # The latest that is still running.
    last_seen_s: float | None  # Since the epoch.
    pending_reason: str | None  # The scheduler's.


def open_tasks(open_spans: Sequence[Span]) -> list[OpenTask]:
    """The queued and the running, oldest first."""
    oldest_first = sorted(open_spans, key=lambda span: span.start_ns)
    commands = {
        span.text(attr.TASK_ID): command_line(span) for span in oldest_first if span.type == kinds.SUBPROCESS
    }
    return [
        OpenTask(
            TaskRecord.of(span),
            commands.get(span.span_id),
            span.number(attr.LAST_SEEN),
            span.text(attr.BATCH_PENDING_REASON),
        )
        for span in oldest_first
        if span.type == kinds.TASK or span.flag(attr.JOB_STANDS_IN)
    ]


def command_line(span: Span) -> str:
    """A subprocess or stage as it would be typed."""
    arguments = span.texts(attr.COMMAND_ARGS)
    return shlex.join(arguments) if arguments else span.text(attr.PROGRAM) or span.name


def dead_leader_notice(recording: Recording) -> str | None:
    leader = next(reversed(read_leader_states(recording.folder).values()), None)
    if leader is None or not leader.dead:
        return None
    silent_s = max(0, time.time_ns() - leader.beat_ns) / NS_PER_S
    return (
        f"The leader is dead: process {leader.pid} on {leader.host} was last seen "
        f"{format_duration(silent_s)} ago and recorded no end. Nothing new will be started, and work shown "
        "as queued or running may have stopped. Restart the workflow (in Toil, with --restart)."
    )
