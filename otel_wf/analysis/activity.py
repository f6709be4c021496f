"""What a run's open spans say is happening now."""

import shlex
import time
from collections.abc import Iterable
from typing import NamedTuple

from otel_wf.base.engine import engine_named
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.conventions import attributes as attr, outcomes, spans as kinds
from otel_wf.conventions.environment import DEFAULT_STALL_AFTER_S
from otel_wf.recording.leader_state import SILENCE_MEANS_DEAD_S, read_leader_states
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span
from otel_wf.recording.usage import report_interval_s
from otel_wf.shell.brief import brief_command

WORKING, IDLE, SILENT, ENDED = "working", "idle", "silent", "ended"
_RELAY_S = 60  # A worker that reports through the job store does so once a minute.


class OpenTask(NamedTuple):
    task: TaskRecord
    command: str | None  # The latest that is still running.
    programs: str | None  # What that command runs now, in brief.
    last_seen_s: float | None  # Since the epoch.
    pending_reason: str | None  # The scheduler's.
    pending_meaning: str | None
    activity: str | None  # None if it is queued, or its work cannot be measured.
    recent_cores: float | None
    waits_on: str | None
    stall_after_s: float
    elapsed_s: float | None
    time_left_s: float | None  # Until its job's limit.
    is_orphan: bool

    @property
    def idle_s(self) -> float | None:
        return self.task.quiet_s if self.activity == IDLE else None


def open_tasks(open_spans: Iterable[Span], now_ns: int, stall_after_s: float | None = None) -> list[OpenTask]:
    """List queued and running tasks, oldest first. A stall's default length is the run's own setting."""
    oldest_first = sorted((s for s in open_spans if s.end_ns is None), key=lambda span: span.start_ns)
    commands = {span.text(attr.TASK_ID): span for span in oldest_first if span.type == kinds.SUBPROCESS}
    jobs = {span.span_id: span for span in oldest_first if span.type == kinds.JOB}
    return [
        _open_task(span, jobs.get(span.text(attr.JOB_SPAN_ID) or "", span), commands, now_ns, stall_after_s)
        for span in oldest_first
        if span.type == kinds.TASK or span.flag(attr.JOB_STANDS_IN)
    ]


def _open_task(
    span: Span, job: Span, commands: dict[str | None, Span], now_ns: int, stall_after_s: float | None
) -> OpenTask:
    task, now_s = TaskRecord.of(span), now_ns / NS_PER_S
    stall_after_s = stall_after_s or span.number(attr.STALL_AFTER) or DEFAULT_STALL_AFTER_S
    elapsed_s = None if task.start_ns is None else max(0, now_ns - task.start_ns) / NS_PER_S
    # A limit is the job's, whose clock began before that of a chained task.
    job_s = now_s - job.start_ns / NS_PER_S - (job.number(attr.QUEUE_DURATION) or 0)
    limit_s = job.number(attr.BATCH_TIME_LIMIT) or (task.request.walltime_s if task.batch_id else None)
    activity = None if task.status == kinds.QUEUED else _activity(span, task, now_s, job_s, stall_after_s)
    if task.status != kinds.QUEUED and job.text(attr.BATCH_OUTCOME) not in (None, *outcomes.NOT_FINAL):
        activity = ENDED  # The scheduler has ended the job, and the engine has yet to notice.
    is_heard = activity not in (SILENT, ENDED)
    command = commands.get(span.span_id)
    return OpenTask(
        task,
        command and command_line(command),
        command and _programs_of(command),
        span.number(attr.LAST_SEEN),
        span.text(attr.BATCH_PENDING_REASON),
        span.text(attr.BATCH_PENDING_MEANING),
        activity,
        span.number(attr.RECENT_CORES) if is_heard else None,
        span.text(attr.WAITS_ON) if is_heard else None,
        stall_after_s,
        elapsed_s,
        limit_s - job_s if limit_s and elapsed_s is not None else None,
        job.flag(attr.ORPHAN),
    )


def _activity(span: Span, task: TaskRecord, now_s: float, job_s: float, stall_after_s: float) -> str | None:
    if (last_seen_s := span.number(attr.LAST_SEEN)) is None:  # Its worker has not begun a task.
        return WORKING if job_s < stall_after_s else None
    usual_s = 3 * report_interval_s(task.duration_s or 0) + 5
    usual_s += _RELAY_S if span.text(attr.WORKER_CHANNEL) == kinds.RELAYED else 0
    if now_s - last_seen_s > max(usual_s, min(stall_after_s, SILENCE_MEANS_DEAD_S)):
        return SILENT
    if task.quiet_s is None:
        return WORKING if (task.duration_s or 0) < stall_after_s + 2 else None
    return IDLE if task.quiet_s >= stall_after_s else WORKING


def command_line(span: Span) -> str:
    """Show a subprocess or stage as it would be typed."""
    arguments = span.texts(attr.COMMAND_ARGS)
    return shlex.join(arguments) if arguments else span.text(attr.PROGRAM) or span.name


def _programs_of(command: Span) -> str:
    """Give the programs that a script was last seen to run, or else all that its words name."""
    words = command.texts(attr.COMMAND_ARGS) or [command.name]
    return " | ".join(command.texts(attr.RUNNING_PROGRAMS)) or brief_command(words, quickly=True)


def dead_leader_notice(recording: Recording) -> str | None:
    leader = next(reversed(read_leader_states(recording.folder).values()), None)
    if leader is None or not leader.dead:
        return None
    silent_s = max(0, time.time_ns() - leader.beat_ns) / NS_PER_S
    has_orphans = any(span.flag(attr.ORPHAN) for span in recording.open_spans())
    first = "First let its orphans end, or stop them. " if has_orphans else ""
    return (
        f"The leader is dead: process {leader.pid} on {leader.host} was last seen "
        f"{format_duration(silent_s)} ago and recorded no end. Nothing new will be started. "
        f"{first}{engine_named(recording.info.engine).resume}"
    )
