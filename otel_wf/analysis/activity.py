"""What a run's open spans say is happening now."""

import shlex
import time
from collections.abc import Iterable

from otel_wf.base.engine import engine_named
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.conventions import attributes as attr, journal_only, outcomes, spans as kinds
from otel_wf.conventions.environment import DEFAULT_STALL_AFTER_S
from otel_wf.recording.leader_state import SILENCE_MEANS_DEAD_S, read_leader_states
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span
from otel_wf.recording.usage import report_interval_s
from otel_wf.shell.brief import brief_command

WORKING, IDLE, SILENT, ENDED = "working", "idle", "silent", "ended"
_RELAY_S = 60  # A worker that reports through the job store does so once a minute.


class OpenTask:
    """A queued or running task at one moment, with the span of its job and of its latest open command."""

    def __init__(
        self, span: Span, job: Span, command: Span | None, now_ns: int, stall_after_s: float | None
    ) -> None:
        self.span, self._command, self.task = span, command, (task := TaskRecord.of(span))
        self.is_orphan = job.flag(attr.ORPHAN)
        self.stall_after_s = stall_after_s or span.number(attr.STALL_AFTER) or DEFAULT_STALL_AFTER_S
        self.last_seen_s = span.number(attr.LAST_SEEN)  # Since the epoch.
        self.silent_s = None if self.last_seen_s is None else max(0, now_ns / NS_PER_S - self.last_seen_s)
        self.elapsed_s = None if task.start_ns is None else max(0, now_ns - task.start_ns) / NS_PER_S
        # A limit is the job's, whose clock began before that of a chained task.
        job_s = (now_ns - job.start_ns) / NS_PER_S - (job.number(attr.QUEUE_DURATION) or 0)
        limit_s = job.number(attr.BATCH_TIME_LIMIT) or (task.requested_walltime_s if task.batch_id else None)
        self.time_left_s = limit_s - job_s if limit_s and self.elapsed_s is not None else None
        self.activity = None if task.status == kinds.QUEUED else self._activity(job, job_s)
        is_heard = self.activity not in (SILENT, ENDED)
        self.recent_cores = span.number(attr.RECENT_CORES) if is_heard else None
        self.waits_on = span.text(attr.WAITS_ON) if is_heard else None
        self.idle_s = task.quiet_s if self.activity == IDLE else None

    def command(self) -> str | None:
        return self._command and command_line(self._command)

    def programs(self) -> str | None:
        """Give the programs that its command was last seen to run, or else all that the words name."""
        if self._command is None:
            return None
        words = self._command.texts(attr.COMMAND_ARGS) or [self._command.name]
        return " | ".join(self._command.texts(attr.RUNNING_PROGRAMS)) or brief_command(words, quickly=True)

    def why_it_waits(self) -> str | None:
        if reason := self.span.text(attr.BATCH_PENDING_REASON):
            return ": ".join(filter(None, (reason, self.span.text(attr.BATCH_PENDING_MEANING))))
        if self.task.batch_id or not self.task.batch_system:
            return None
        if self.span.flag(journal_only.ON_OTHER_HOST):
            return "it has no ID from the scheduler yet"
        return "no worker has begun it on the leader's host"

    def _activity(self, job: Span, job_s: float) -> str | None:
        """Say whether a started task works. None means that its work cannot be measured."""
        if job.text(attr.BATCH_OUTCOME) not in (None, *outcomes.NOT_FINAL):
            return ENDED  # The scheduler has ended the job, and the engine has yet to notice.
        if self.silent_s is None:  # Its worker has not begun a task.
            return WORKING if job_s < self.stall_after_s else None
        ran_s, is_relayed = self.task.duration_s or 0, self.span.text(attr.WORKER_CHANNEL) == kinds.RELAYED
        usual_s = 3 * report_interval_s(ran_s) + 5 + (_RELAY_S if is_relayed else 0)
        if self.silent_s > max(usual_s, min(self.stall_after_s, SILENCE_MEANS_DEAD_S)):
            return SILENT
        if self.task.quiet_s is None:
            return WORKING if ran_s < self.stall_after_s + 2 else None
        return IDLE if self.task.quiet_s >= self.stall_after_s else WORKING


def open_tasks(open_spans: Iterable[Span], now_ns: int, stall_after_s: float | None = None) -> list[OpenTask]:
    """List queued and running tasks, oldest first. A stall's default length is the run's own setting."""
    oldest_first = sorted((s for s in open_spans if s.end_ns is None), key=lambda span: span.start_ns)
    commands = {span.text(attr.TASK_ID): span for span in oldest_first if span.type == kinds.SUBPROCESS}
    jobs = {span.span_id: span for span in oldest_first if span.type == kinds.JOB}
    rows = ((s, jobs.get(s.text(attr.JOB_SPAN_ID) or "", s)) for s in oldest_first if is_task(s))
    return [OpenTask(span, job, commands.get(span.span_id), now_ns, stall_after_s) for span, job in rows]


def is_task(span: Span) -> bool:
    """True for the span of a task, and for that of a job which stands in for one."""
    return span.type == kinds.TASK or span.flag(attr.JOB_STANDS_IN)


def command_line(span: Span) -> str:
    """Show a subprocess or stage as it would be typed."""
    arguments = span.texts(attr.COMMAND_ARGS)
    return shlex.join(arguments) if arguments else span.text(attr.PROGRAM) or span.name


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
