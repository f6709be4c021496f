"""Asks the schedulers about the jobs that a dead leader left. Readers are handed this, and ask nobody."""

import time
from collections.abc import Sequence
from functools import lru_cache

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr
from otel_wf.conventions.attribute_fields import from_attributes
from otel_wf.recording.span import Attributes, Span, known
from otel_wf.schedulers import scheduler_named
from otel_wf.schedulers.scheduler import JobStatus, Scheduler

_SLACK_NS = 600 * NS_PER_S
_ANSWER_HOLDS_S = 30  # A leader or a live view looks far more often than a scheduler should be asked.
_PATIENCE_S = 5.0


def ask_about_orphans(jobs: Sequence[Span], leader_seen_ns: int) -> dict[str, Attributes]:
    """Return what is known now of each job that a scheduler knows, by its span's ID."""
    said: dict[str, Attributes] = {}
    for scheduler in filter(None, map(scheduler_named, {job.text(attr.BATCH_SYSTEM) for job in jobs})):
        own = [job for job in jobs if job.text(attr.BATCH_SYSTEM) == scheduler.name]
        ids = frozenset(filter(None, (job.text(attr.BATCH_JOB_ID) for job in own if job.end_ns is None)))
        statuses = _ask(scheduler, ids, int(time.monotonic() // _ANSWER_HOLDS_S)) if ids else {}
        for job in own:
            status = statuses.get(job.text(attr.BATCH_JOB_ID) or "") if job.end_ns is None else None
            if status and _is_about(status, job, leader_seen_ns):
                cancel = None if status.is_final else scheduler.cancel_program
                said[job.span_id] = known({**status.attributes(), attr.ORPHAN_CANCEL: cancel})
            elif job.end_ns is not None and attr.BATCH_OUTCOME not in job.attributes:
                said[job.span_id] = _interpreted(scheduler, job)
    return said


def _is_about(status: JobStatus, job: Span, leader_seen_ns: int) -> bool:
    """Another cluster, or this one later, may give the same ID to another job. Its submit time tells."""
    submitted_ns = (status.submitted_s or 0) * NS_PER_S
    is_in_time = bool(status.requeues) or submitted_ns <= leader_seen_ns + _SLACK_NS
    return job.start_ns - _SLACK_NS <= submitted_ns and is_in_time


def _interpreted(scheduler: Scheduler, job: Span) -> Attributes:
    """Give a job's neutral outcome, which journals of earlier releases do not hold."""
    status = scheduler.interpreted(from_attributes(JobStatus, job.attributes))
    return {**status.attributes(), **scheduler.verdict_in(job.text(attr.BATCH_STDERR_TAIL) or "")}


@lru_cache(maxsize=8)
def _ask(scheduler: Scheduler, ids: frozenset[str], period: int) -> dict[str, JobStatus]:
    return scheduler.statuses(ids, _PATIENCE_S)
