"""``OTEL_WF_SIZING=auto``: the memory to reserve for a job, and whether a failure is ours to make good."""

import math
import threading
from itertools import islice

from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.sizer import Sizer
from otel_wf.base.text import counted
from otel_wf.base.units import MIB, format_gb_hours
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.resolve.jobs import resolve_without_job
from otel_wf.recording.span import Span

_MOST_RUNS, _MOST_TASKS = 5, 200_000  # Of history, which the first job waits for.
_WORTH_IT = 0.9  # Of what was declared. A smaller saving is not worth the risk of a retry.
_NEAR = 0.8
_MAY_BE_MEMORY = (causes.OUT_OF_MEMORY, causes.KILLED, causes.UNKNOWN)
# These limit resident memory. Others may limit address space, which fails a tool in any way at any size.
_LIMIT_RESIDENT_MEMORY = ("slurm", "single_machine", "kubernetes")


class AutoSizing:
    """Safe in any thread."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._sizer = folder, Sizer(folder.info().engine)
        self._lock = threading.Lock()
        self._outgrown: set[str] = set()  # The engine's IDs of jobs that get what they declare from now on.
        self._lowered = self._retried = 0
        self.saved_byte_s = 0.0
        left = _MOST_TASKS
        for run in (Recording(folder), *islice(earlier_runs(folder), _MOST_RUNS)):
            tasks = list(map(TaskRecord.of, islice(run.task_spans(), left)))
            self._sizer.learn_run(tasks)
            left -= len(tasks)

    def reservation(self, step: str, job_id: str, declared_bytes: int) -> int | None:
        """None leaves the request as it is. A job's input is not known before it runs."""
        with self._lock:
            request = self._sizer.first_request(step, None, declared_bytes) or declared_bytes
        is_lower = request <= _WORTH_IT * declared_bytes and job_id not in self._outgrown
        return math.ceil(request / MIB) * MIB if is_lower else None

    def may_have_outgrown(self, job: Span) -> bool:
        """For a failed job. In doubt it has, since the run must pass if it would have without us."""
        if (reserved := job.integer(attr.RESERVED_MEMORY)) is None:
            return False
        names = (name for name in self._folder.journal_names() if owner_of(name) == job.span_id)
        workers = [JournalState(self._folder.journals / name).read() for name in names]
        tasks = [
            s for w in workers for s in resolve_without_job(w).spans if s.type == kinds.TASK and s.failed
        ]
        has_other_cause = (
            job.text(attr.BATCH_SYSTEM) in _LIMIT_RESIDENT_MEMORY
            and any(worker.complete for worker in workers)
            and bool(tasks)
            and all(_is_not_memory(task, reserved) for task in tasks)
        )
        if not has_other_cause:
            self._outgrown.add(job.text(attr.JOB_STORE_ID) or "")
        return not has_other_cause

    def add(self, span: Span) -> None:
        """One that has been recorded."""
        if span.type == kinds.TASK:
            with self._lock:
                self._sizer.learn(TaskRecord.of(span))
        elif span.type == kinds.JOB and (reserved := span.integer(attr.RESERVED_MEMORY)):
            queue_s = span.number(attr.QUEUE_DURATION)
            ran_s = 0 if queue_s is None else max(0, (span.duration_s or 0) - queue_s)
            instead = 0 if span.flag(attr.OUTGROWN) else span.integer(attr.REQUEST_MEMORY) or 0
            self.saved_byte_s += (instead - reserved) * (span.number(attr.BATCH_ELAPSED) or ran_s)
            self._lowered, self._retried = self._lowered + 1, self._retried + span.flag(attr.OUTGROWN)

    def summary(self) -> str:
        if not self._lowered:
            return "sizing: every job got what it declared; the next run starts from what this one used"
        saved = f"saved {format_gb_hours(self.saved_byte_s)} GB-hours of memory"
        retried = f"{counted(self._retried, 'job')} submitted again"
        return f"sizing: reserved less for {counted(self._lowered, 'job')}, and {saved}, net of {retried}"


def _is_not_memory(task: Span, reserved_bytes: int) -> bool:
    peak_bytes = max(task.integer(attr.RSS_PEAK) or 0, task.integer(attr.MEMORY_PEAK) or 0)
    is_near = peak_bytes >= _NEAR * reserved_bytes or task.integer(attr.OOM_KILLS)
    return task.text(attr.CAUSE) not in _MAY_BE_MEMORY and not is_near
