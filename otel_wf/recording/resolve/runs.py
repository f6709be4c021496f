"""Resolves all that a run's journals hold, against what is recorded already."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.resolve import clock
from otel_wf.recording.resolve.failures import UnsavedIncident, diagnosed, for_recording
from otel_wf.recording.resolve.jobs import Execution, Resolved, resolve_job, resolve_without_job
from otel_wf.recording.span import Span
from otel_wf.scheduler_queries.slurm import JobStatus


class LeaderFacts(NamedTuple):
    journal: JournalState
    is_alive: bool
    status: str  # The last that it recorded.
    last_seen_ns: int


class RunFacts(NamedTuple):
    leaders: Sequence[LeaderFacts]
    workers: Mapping[JournalState, bool]  # With whether each may still be alive.
    recorded: Mapping[str, Span]  # At least those that the journals concern.
    scheduled: Mapping[str, JobStatus] = {}  # What the scheduler says of dead leaders' jobs, by span.


@dataclass
class Resolution:
    """Of one job, or of one worker that has none."""

    is_final: bool  # It may be recorded, and its journals removed.
    journals: Sequence[JournalState] = ()
    new: list[Span] = field(default_factory=list)
    corrections: list[Span] = field(default_factory=list)  # A worker's own end of what was closed for it.
    unsaved: list[UnsavedIncident] = field(default_factory=list)


def resolve(facts: RunFacts) -> Iterator[Resolution]:
    def against_recording(resolved: Resolved, journals: Sequence[JournalState], is_final: bool) -> Resolution:
        return Resolution(
            is_final,
            journals,
            [span for span in resolved.spans if span.span_id not in facts.recorded],
            [
                s
                for s in resolved.spans
                if s.span_id in facts.recorded and _corrects(s, facts.recorded[s.span_id])
            ],
            [each for each in resolved.unsaved if each.task.span_id not in facts.recorded],
        )

    by_job: dict[str, list[JournalState]] = {}
    for worker in facts.workers:
        by_job.setdefault(owner_of(worker.path.name), []).append(worker)
    drafts = {span.span_id: (span, leader) for leader in facts.leaders for span in leader.journal.drafts()}
    for span_id in {**drafts, **by_job}:
        draft, leader = (None, None) if span_id in facts.recorded else drafts.get(span_id, (None, None))
        span, workers = draft or facts.recorded.get(span_id), by_job.get(span_id, [])
        is_tracked = leader is not None and leader.is_alive
        if span is None or span.type != kinds.JOB:
            if draft and leader:
                own = draft if is_tracked else left_by(leader, draft)
                yield against_recording(Resolved([resolve_leaders_span(own)]), (), not is_tracked)
            for worker in workers:
                is_alive = facts.workers[worker]
                yield against_recording(resolve_without_job(worker, running=is_alive), [worker], not is_alive)
        elif draft or workers:
            may_be_alive = any(facts.workers[worker] for worker in workers)
            if said := facts.scheduled.get(span_id):
                span = span.with_attributes(said.attributes())
                may_be_alive = not said.is_final and not any(worker.complete for worker in workers)
            has_ended = span.end_ns is not None and attr.CLOSED_BY not in span.attributes
            # A killed job's cause is not known until its leader has asked the scheduler and read the store.
            was_killed = span.failed and not any(worker.complete for worker in workers)
            is_relayed = any(worker.job_facts.get(attr.WORKER_CHANNEL) == kinds.RELAYED for worker in workers)
            awaits_leader = is_tracked and was_killed and (attr.BATCH_JOB_ID in span.attributes or is_relayed)
            running = awaits_leader or (not has_ended and (may_be_alive or is_tracked))
            if running and not is_tracked:
                span = span.with_attributes({attr.ORPHAN: True, attr.ORPHAN_CONFIRMED: bool(said) or None})
            job = span if running else _with_last_word(left_by(leader, span) if leader else span, workers)
            executions = [Execution(worker, clock.offset_ns(job, worker)) for worker in workers]
            is_final = not (is_tracked or running or (may_be_alive and not (draft and job.failed)))
            yield against_recording(resolve_job(job, executions, running=running), workers, is_final)


def resolve_leaders_span(span: Span) -> Span:
    """A run's or a service's. A run that failed only through its jobs has no cause of its own."""
    has_cause = span.type == kinds.SERVICE or attr.EXCEPTION_TYPE in span.attributes
    return for_recording(diagnosed(span)) if has_cause else span


def stopped(span: Span, end_ns: int, reason: str) -> Span:
    """A job, service or run that was still open when its leader stopped."""
    return span.with_attributes({attr.JOB_EXIT_REASON: reason, attr.CLOSED_BY: "leader"}).ended(
        end_ns, reason
    )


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
    """A worker that outlived its leader knows better how the job ended."""
    for worker in workers if attr.CLOSED_BY in job.attributes else ():
        job = job._replace(end_ns=max(job.end_ns or 0, worker.last_ns))
        if worker.complete and worker.job_facts.get(attr.JOB_EXIT_CODE) == 0:
            concluded = (attr.CAUSE, attr.EVIDENCE, attr.ADVICE, attr.SECONDARY, attr.FAILED_PROGRAM)
            job = job._replace(error=None).without(attr.JOB_EXIT_REASON, *concluded)
    return job


def _corrects(span: Span, recorded: Span) -> bool:
    if span.end_ns is None:
        return False
    if span.type == kinds.JOB:
        return (span.failed, span.flag(attr.JOB_STANDS_IN)) != (
            recorded.failed,
            recorded.flag(attr.JOB_STANDS_IN),
        )
    return attr.CLOSED_BY in recorded.attributes and attr.CLOSED_BY not in span.attributes
