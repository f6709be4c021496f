"""Asks the schedulers about the jobs that a dead leader left. Readers are handed this, and ask nobody."""

import shlex
import time
from collections.abc import Sequence
from functools import lru_cache

from otel_wf.base.guard import guard
from otel_wf.base.settings import read_settings
from otel_wf.conventions import attributes as attr
from otel_wf.conventions.attribute_fields import from_attributes
from otel_wf.recording.span import Attributes, Span, known
from otel_wf.schedulers import scheduler_named
from otel_wf.schedulers.scheduler import JobStatus, Scheduler

_ANSWER_HOLDS_S = 30  # A leader or a live view looks far more often than a scheduler should be asked.
_PATIENCE_S = 5.0


def ask_about_orphans(jobs: Sequence[Span], leader_seen_ns: int) -> dict[str, Attributes]:
    """Return what is known now of each job that a scheduler knows, by its span's ID."""
    said: dict[str, Attributes] = {}
    by_scheduler: dict[Scheduler, list[Span]] = {}
    for job in jobs:
        if named := scheduler_named(job.text(attr.BATCH_SYSTEM)):
            by_scheduler.setdefault(named.of_cluster(job.text(attr.BATCH_CLUSTER)), []).append(job)
    holds_s = max(_ANSWER_HOLDS_S, read_settings().poll_interval_s or 0)
    for scheduler, own in by_scheduler.items():
        issued = ((job.text(attr.BATCH_JOB_ID), job.start_ns) for job in own if job.end_ns is None)
        ids = frozenset((job_id, issued_ns) for job_id, issued_ns in issued if job_id)
        statuses = _ask(scheduler, ids, int(time.monotonic() // holds_s)) if ids else {}
        for job in own:
            status = statuses.get(job.text(attr.BATCH_JOB_ID) or "") if job.end_ns is None else None
            if status and status.was_submitted_between(job.start_ns, leader_seen_ns):
                cancel = None if status.is_final else shlex.join(scheduler.cancel_command)
                said[job.span_id] = known({**status.attributes(), attr.ORPHAN_CANCEL: cancel})
            elif job.end_ns is not None and attr.BATCH_OUTCOME not in job.attributes:
                said[job.span_id] = _interpreted(scheduler, job)
    return said


def _interpreted(scheduler: Scheduler, job: Span) -> Attributes:
    """Give a job's neutral outcome, which journals of earlier releases do not hold."""
    status = scheduler.interpreted(from_attributes(JobStatus, job.attributes))
    return {**status.attributes(), **scheduler.verdict_in(job.text(attr.BATCH_STDERR_TAIL) or "")}


@lru_cache(maxsize=8)
def _ask(scheduler: Scheduler, ids: frozenset[tuple[str, int]], period: int) -> dict[str, JobStatus]:
    with guard("asking the scheduler about orphans"):  # Another version may answer in another form.
        return scheduler.statuses(dict(ids), _PATIENCE_S)
    return {}
