"""Makes a finished job's last spans from what the leader and the worker know."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from otel_wf.analysis.causes import LEADER_RULES, diagnosed
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import spans as kinds
from otel_wf.leader.clock import shifted
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.records import facts_for_tasks, failure_facts
from otel_wf.recording.span import Span, Value
from otel_wf.text import signal_name
from otel_wf.units import NS_PER_S

_END_LOST = "the worker's last records did not arrive"
_LAST_READING = "the worker was ended, so these are its last readings"
_LAST_RELAYED = _LAST_READING + "; it reported through the job store, so up to a minute is missing"
_REQUEUE_FACTS = "wf.batch.requeue"
_SIGNAL_STATUSES = range(129, 160)


class Execution(NamedTuple):
    """One worker's run of a job. A job that the scheduler requeued has several."""

    journal: JournalState
    offset_ns: int


# Given a task and its open command, both closed for a dead worker: the same with an incident, and more spans.
SaveIncident = Callable[[Span, Span | None, JournalState], list[Span]]


def with_worker_facts(job: Span, executions: Sequence[Execution]) -> Span:
    """What the leader has from the scheduler wins over what the worker read in its environment."""
    started = [e for e in executions if e.journal.started_ns is not None]
    if not started:
        return job
    first_ns = min((e.journal.started_ns or 0) + e.offset_ns for e in started)
    facts = {**started[-1].journal.job_facts, attr.QUEUE_DURATION: max(0, first_ns - job.start_ns) / NS_PER_S}
    facts.pop(attr.PID, None)
    if len(started) > 1:  # The host and log are those of the last execution.
        job = job.with_attributes(
            {k: v for k, v in facts.items() if k == attr.HOST or k.startswith("wf.worker.")}
        )
    return job.with_attributes({**facts, **job.attributes})


def settle(job: Span, executions: Sequence[Execution], save_incident: SaveIncident) -> list[Span]:
    """All that the journals still hold, closed, and then the job and its time in the queue."""
    executions = sorted(executions, key=lambda e: (e.journal.started_ns or 0) + e.offset_ns)
    job = with_worker_facts(job, executions)
    if len(executions) > 1 and attr.BATCH_REQUEUES not in job.attributes:
        job = job.with_attributes({attr.BATCH_REQUEUES: len(executions) - 1})
    spans: list[Span] = []
    for execution in executions:
        closed = close_execution(job, execution, save_incident, requeued=execution is not executions[-1])
        again = {attr.RETRIED: execution is not executions[0] or None}
        spans += [span.with_attributes(again) if span.type == kinds.TASK else span for span in closed]
    tasks = sorted((span for span in spans if span.type == kinds.TASK), key=lambda span: span.start_ns)
    if tasks:
        first = tasks[0].with_attributes({attr.QUEUE_DURATION: job.number(attr.QUEUE_DURATION)})
        spans[spans.index(tasks[0])] = first
    job = _concluded(job.with_attributes({attr.JOB_TASKS: len(tasks) if executions else None}), tasks)
    return [*spans, *_queue_span(job), job]


def close_execution(
    job: Span, execution: Execution, save_incident: SaveIncident, *, requeued: bool
) -> list[Span]:
    worker = execution.journal
    facts = facts_for_tasks(job)
    if requeued:  # The node and the final state are those of a later execution.
        facts = {name: value for name, value in facts.items() if name.startswith(_REQUEUE_FACTS)}
    services = tuple(link for link in job.links if link.type == kinds.USES_SERVICE)
    # On the leader's host the job's end is the worker's. Elsewhere it may be noticed much later.
    is_local = attr.BATCH_JOB_ID not in job.attributes and attr.CLOSED_BY not in job.attributes
    end_ns = job.end_ns if is_local and job.end_ns and not requeued else worker.last_ns + execution.offset_ns
    spans: dict[str, Span] = {}
    for span in (*worker.finals.values(), *worker.drafts()):
        span = shifted(span, execution.offset_ns)
        if span.type == kinds.TASK:
            span = replace(span.with_attributes(facts), links=span.links + services)
        if span.end_ns is None:
            span = _closed_for_worker(
                span, job, end_ns, cut_short=(job.failed and not worker.complete) or requeued
            )
            span = _explained(span, job, requeued) if span.failed else span
        elif span.type == kinds.TASK and span.failed:
            span = diagnosed(span.with_attributes(_how_it_ended(job, requeued)), LEADER_RULES)
        spans[span.span_id] = span
    for task in [
        s for s in spans.values() if s.type == kinds.TASK and s.failed and attr.CLOSED_BY in s.attributes
    ]:
        cut = [s for s in spans.values() if s.parent_id == task.span_id and attr.CLOSED_BY in s.attributes]
        for span in cut:  # The task's figures are the ones that tell the cause.
            spans[span.span_id] = failure_facts(task, onto=span)
        commands = [spans[span.span_id] for span in cut if span.type == kinds.SUBPROCESS]
        largest = max(commands, key=lambda span: span.integer(attr.MEMORY_PEAK) or 0, default=None)
        spans.update({span.span_id: span for span in save_incident(task, largest, worker)})
    return [span.without(attr.LAUNCH_ARGS) for span in spans.values()]


def _closed_for_worker(span: Span, job: Span, end_ns: int, *, cut_short: bool) -> Span:
    relayed = job.text(attr.WORKER_CHANNEL) == "job_store"
    note = _END_LOST if not cut_short else _LAST_RELAYED if relayed else _LAST_READING
    changes: dict[str, Value | None] = {attr.CLOSED_BY: "leader", attr.USAGE_NOTE: note}
    if span.type == kinds.TASK:
        changes[attr.PIPELINE_TASK_RESULT] = "failure" if cut_short else "success"
    return span.with_attributes(changes).ended(end_ns, "killed" if cut_short else None)


def _explained(span: Span, job: Span, requeued: bool) -> Span:
    signal = None if requeued else _signal_of(job)
    return diagnosed(span.with_attributes({**_how_it_ended(job, requeued), attr.SIGNAL: signal}))


def _how_it_ended(job: Span, requeued: bool) -> dict[str, Value | None]:
    if requeued:
        return {attr.JOB_EXIT_REASON: kinds.REQUEUED}
    names = (attr.JOB_EXIT_CODE, attr.JOB_EXIT_REASON)
    return {name: job.attributes.get(name) for name in names}


def _signal_of(job: Span) -> str | None:
    code = job.integer(attr.JOB_EXIT_CODE) or 0
    return signal_name(-code if code < 0 else code - 128) if code < 0 or code in _SIGNAL_STATUSES else None


def _concluded(job: Span, tasks: Sequence[Span]) -> Span:
    job = job.without(attr.JOB_STANDS_IN)
    if not job.failed:
        return job
    if tasks and tasks[-1].failed:
        return failure_facts(tasks[-1], onto=job)
    return diagnosed(job.with_attributes({attr.JOB_STANDS_IN: True, attr.SIGNAL: _signal_of(job)}))


def _queue_span(job: Span) -> list[Span]:
    queue_s = job.number(attr.QUEUE_DURATION)
    if queue_s is None and not job.failed:
        return []  # Its journal is late, so when it started is not known.
    facts = {name: job.attributes.get(name) for name in (attr.BATCH_PARTITION, attr.BATCH_PENDING_REASON)}
    queue = job.child(kinds.QUEUE, "queue", job.start_ns, facts)
    end_ns = job.end_ns if queue_s is None else job.start_ns + round(queue_s * NS_PER_S)
    # Derived from the job's ID, so that settling a job twice makes the same span.
    span_id = hashlib.sha256(job.span_id.encode()).hexdigest()[:16]
    return [replace(queue, span_id=span_id).ended(min(end_ns or 0, job.end_ns or 0))]
