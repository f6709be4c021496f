"""Resolves all that a run's journals hold, against what is recorded already."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from otel_wf.conventions import attributes as attr, causes, journal_only, outcomes, spans as kinds
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.resolve import clock
from otel_wf.recording.resolve.failures import UnsavedIncident, diagnosed, for_recording
from otel_wf.recording.resolve.jobs import Resolved, resolve_job, resolve_without_job, with_worker_facts
from otel_wf.recording.span import Attributes, Span

# NFS can hide a journal's end for a minute, so until then a missing end proves nothing.
GRACE_S = 70.0


class LeaderFacts(NamedTuple):
    drafts: Sequence[Span]  # The run, jobs and services that it has not recorded.
    is_alive: bool
    status: str = kinds.RUNNING  # The last that it recorded.
    last_seen_ns: int = 0
    journal: JournalState | None = None  # Where another process has read them.


class RunFacts(NamedTuple):
    leaders: Sequence[LeaderFacts]
    workers: Mapping[JournalState, bool]  # With whether each may still be alive.
    recorded: Mapping[str, Span]  # At least those that the journals concern.
    waited_s: float | None = None  # Only from a leader that asks about a job of its own: since that ended.
    scheduled: Mapping[str, Attributes] = {}  # What the scheduler says of dead leaders' jobs, by span.


class Resolution(NamedTuple):
    """The spans of one job, or of one worker that has none."""

    journals: Sequence[JournalState]  # To remove once the spans are recorded.
    new: list[Span]
    corrections: list[Span]  # A worker's own end of what was closed for it.
    unsaved: list[UnsavedIncident]
    log: str | None  # Of a failed job that had a worker or a log. It is empty if nobody has told it.


def resolve(facts: RunFacts, *, final_only: bool = False) -> Iterator[Resolution]:
    """Turn a run's open facts into spans. Readers take all, and writers only those that are final."""
    by_job: dict[str, list[JournalState]] = {}
    for worker in facts.workers:
        by_job.setdefault(owner_of(worker.path.name), []).append(worker)
    drafts = {span.span_id: (span, leader) for leader in facts.leaders for span in leader.drafts}
    for span_id in {**drafts, **by_job}:
        draft, leader = (None, None) if span_id in facts.recorded else drafts.get(span_id, (None, None))
        span, workers = draft or facts.recorded.get(span_id), by_job.get(span_id, [])
        if span is not None and span.type == kinds.JOB and (draft or workers):
            job, running, is_final = _progress(span, leader, workers, facts)
            if is_final or not final_only:
                is_doubted = is_final if leader else job.flag(attr.RECORDS_MISSING)
                yield _resolve_job(job, workers, facts, running=running, is_doubted=is_doubted)
            continue
        if draft and leader and (facts.waited_s is not None or not leader.is_alive or not final_only):
            own = resolve_leaders_span(draft if leader.is_alive else left_by(leader, draft))
            yield _against_recording(Resolved([own], []), (), facts)
        for worker in workers:
            if not (final_only and facts.workers[worker]):
                resolved = resolve_without_job(worker, running=facts.workers[worker])
                yield _against_recording(resolved, [worker], facts)


def _progress(
    job: Span, leader: LeaderFacts | None, workers: Sequence[JournalState], facts: RunFacts
) -> tuple[Span, bool, bool]:
    """Return the job with the scheduler's word on it, whether it is running, and whether it is final."""
    is_whole = any(worker.complete for worker in workers)
    is_known = job.flag(journal_only.END_IS_KNOWN)
    has_ended = is_known or (job.end_ns is not None and attr.CLOSED_BY not in job.attributes)
    if leader is not None and leader.is_alive:
        # A killed job's cause is not known until its leader has asked the scheduler and read the store.
        is_relayed = any(worker.job_facts.get(attr.WORKER_CHANNEL) == kinds.RELAYED for worker in workers)
        awaits_leader = (
            job.failed and not (is_whole or is_known) and (attr.BATCH_JOB_ID in job.attributes or is_relayed)
        )
        may_grow = job.flag(journal_only.ON_OTHER_HOST) and not is_whole
        is_final = facts.waited_s is not None and (not may_grow or facts.waited_s >= GRACE_S)
        return job, awaits_leader or not has_ended, is_final
    may_be_alive = any(facts.workers[worker] for worker in workers)
    if said := facts.scheduled.get(job.span_id):
        job = job.with_attributes(said)
        may_be_alive = said.get(attr.BATCH_OUTCOME) in outcomes.NOT_FINAL and not (is_whole or has_ended)
    if may_be_alive and not has_ended:
        return job.with_attributes({attr.ORPHAN: True}), True, False
    job = (left_by(leader, job) if leader else job).without(attr.ORPHAN_CANCEL)
    return job, False, not may_be_alive or (leader is not None and job.failed)


def _resolve_job(
    job: Span, workers: Sequence[JournalState], facts: RunFacts, *, running: bool, is_doubted: bool
) -> Resolution:
    """Resolve one job. ``is_doubted`` says that records which have not come by now count as missing."""
    job = job if running else _with_last_word(job, workers)
    for worker in workers if facts.waited_s is None else ():  # A leader has recorded spans by its own offset.
        worker.clock_offset_ns = clock.offset_ns(job, worker)
    is_whole, log = any(worker.complete for worker in workers), job.text(journal_only.ENGINES_LOG)
    # A worker that passed, or that left the engine a log, was not killed, so it meant to write more.
    lacks_records = (not is_whole and (log or not job.failed)) or any(w.damaged_lines for w in workers)
    job = job.without(attr.RECORDS_MISSING, *([journal_only.ENGINES_LOG] if is_whole else []))
    job = job.with_attributes({attr.RECORDS_MISSING: bool(lacks_records and is_doubted) or None})
    if facts.waited_s is not None and job.flag(journal_only.ON_OTHER_HOST) and not (is_whole or job.failed):
        job, workers = with_worker_facts(job, workers), []  # The journal is folded later, as a stray.
    if job.failed and workers:
        latest = max(workers, key=lambda each: each.last_ns)
        log = str(latest.job_facts.get(journal_only.WORKER_LOG) or log or "")
    return _against_recording(resolve_job(job, workers, running=running), workers, facts, log)


def _against_recording(
    resolved: Resolved, journals: Sequence[JournalState], facts: RunFacts, log: str | None = None
) -> Resolution:
    recorded = facts.recorded
    return Resolution(
        journals,
        [span for span in resolved.spans if span.span_id not in recorded],
        [s for s in resolved.spans if s.span_id in recorded and _corrects(s, recorded[s.span_id])],
        [each for each in resolved.unsaved if each.task.span_id not in recorded],
        log,
    )


def resolve_leaders_span(span: Span) -> Span:
    """Give a run's or a service's span its cause. A run that failed only through its jobs has none."""
    has_cause = span.type == kinds.SERVICE or attr.EXCEPTION_TYPE in span.attributes
    return for_recording(diagnosed(span) if has_cause else span)


def stopped(span: Span, end_ns: int, reason: str) -> Span:
    """Close a job, service or run that was still open when its leader stopped."""
    closed = span.with_attributes({attr.JOB_EXIT_REASON: reason, attr.CLOSED_BY: "leader"})
    return closed.ended(end_ns, reason)


def left_by(leader: LeaderFacts, span: Span) -> Span:
    if span.end_ns is not None:
        return span
    if leader.status == kinds.SUCCEEDED:  # It could not write its last records, but all went well.
        return span.with_attributes({attr.CLOSED_BY: "leader"}).ended(leader.last_seen_ns)
    died = leader.status == kinds.RUNNING
    span = stopped(span, leader.last_seen_ns, kinds.LEADER_DIED if died else kinds.RUN_STOPPED)
    if span.type == kinds.RUN and died:
        facts = {attr.CAUSE: causes.KILLED, attr.PIPELINE_RESULT: "error"}
        return span.with_attributes(facts)._replace(error="the leader died")
    return span


def _with_last_word(job: Span, workers: Sequence[JournalState]) -> Span:
    """End a job as its worker says, since one that outlived its leader knows better."""
    for worker in workers if attr.CLOSED_BY in job.attributes else ():
        job = job._replace(end_ns=max(job.end_ns or 0, worker.last_ns))
        if worker.complete and worker.job_facts.get(attr.JOB_EXIT_CODE) == 0:
            concluded = (attr.CAUSE, attr.EVIDENCE, attr.ADVICE, attr.WORDING, attr.FAILED_PROGRAM)
            job = job._replace(error=None).without(attr.JOB_EXIT_REASON, attr.SECONDARY, *concluded)
    return job


def _corrects(span: Span, recorded: Span) -> bool:
    if span.end_ns is None:
        return False
    if span.type == kinds.JOB:
        if (span.integer(attr.JOB_TASKS) or 0) < (recorded.integer(attr.JOB_TASKS) or 0):
            return False  # A worker that outlived its job has written on, after its journal was folded.
        flags = (attr.JOB_STANDS_IN, attr.RECORDS_MISSING)
        return span.failed != recorded.failed or any(span.flag(each) != recorded.flag(each) for each in flags)
    return attr.CLOSED_BY in recorded.attributes and attr.CLOSED_BY not in span.attributes
