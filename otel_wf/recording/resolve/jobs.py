"""Makes one job's spans from what its leader, its scheduler and its workers have said."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.base.engine import engine_named
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, causes, journal_only, spans as kinds
from otel_wf.conventions.attribute_fields import attribute_names
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.resolve.clock import shifted
from otel_wf.recording.resolve.failures import (
    UnsavedIncident,
    WorkerFailures,
    diagnosed,
    failing_as,
    for_recording,
)
from otel_wf.recording.span import Span, Value, derived_span_id, known
from otel_wf.recording.usage import Request

_END_LOST = "the worker's last records did not arrive"
_LAST_READING = "the worker was ended, so these are its last readings"
_LAST_RELAYED = _LAST_READING + "; it reported through the job store, so up to a minute is missing"
_OF_A_REQUEUE = (attr.BATCH_REQUEUES, attr.REQUEUE_HISTORY, attr.LOST_NODES)


class Resolved(NamedTuple):
    spans: list[Span]
    unsaved: list[UnsavedIncident]


def resolve_job(job: Span, workers: Sequence[JournalState], *, running: bool = False) -> Resolved:
    """Make a job's spans from its workers, several if it was run anew. ``running`` leaves the last open."""
    workers = sorted(workers, key=_started_ns)
    job, engine = with_worker_facts(job, workers), engine_named(job.text(attr.ENGINE))
    if len(workers) > 1 and attr.BATCH_REQUEUES not in job.attributes and not engine.runs_in_jobs:
        job = job.with_attributes({attr.BATCH_REQUEUES: len(workers) - 1})
    if engine.runs_in_jobs and (workers or job.end_ns):
        job = job.with_attributes({attr.QUEUE_DURATION: job.number(attr.BATCH_QUEUE_DURATION)})
    resolved = Resolved([], [])
    tasks: list[Span] = []
    for number, worker in enumerate(workers, 1):
        is_last = number == len(workers)
        requeued = not is_last and bool(job.integer(attr.BATCH_REQUEUES))
        its_job = job if is_last or requeued else _cut_to(worker, job)
        own = _resolve_worker(its_job, worker, requeued=requeued, running=running and is_last)
        resolved.unsaved.extend(own.unsaved)
        resolved.spans.extend(span for span in own.spans if span.type != kinds.TASK)
        retried = {attr.RETRIED: number > 1 or None}
        tasks += (span.with_attributes(retried) for span in own.spans if span.type == kinds.TASK)
    if tasks:
        tasks.sort(key=lambda span: span.start_ns)
        tasks[0] = tasks[0].with_attributes({attr.QUEUE_DURATION: job.number(attr.QUEUE_DURATION)})
        tasks[-1] = tasks[-1].with_attributes({attr.WORKER_PEAK: job.integer(attr.WORKER_PEAK)})
    if job.end_ns is None or running:
        stands_in = not tasks and job.end_ns is None and not job.flag(attr.JOB_CLEANUP)
        resolved.spans.extend([*tasks, job.with_attributes({attr.JOB_STANDS_IN: stands_in or None})])
    else:
        job = _concluded(job.with_attributes(_of_tasks(job, tasks) if workers else {}), tasks)
        if engine.one_task_a_job and tasks and job.flag(attr.JOB_STANDS_IN):
            job, result = job.without(attr.JOB_STANDS_IN), {attr.PIPELINE_TASK_RESULT: "failure"}
            tasks[-1] = failing_as(job, onto=tasks[-1].with_attributes(result))
        resolved.spans.extend([*tasks, *_queue_span(job), for_recording(job)])
    return resolved


def resolve_without_job(worker: JournalState, *, running: bool = False) -> Resolved:
    """Make the spans of a worker with no job. If it is gone in the middle of a task, it was killed."""
    was_killed = any(span.type == kinds.TASK and span.end_ns is None for span in worker.drafts())
    facts = {**worker.job_facts, attr.CLOSED_BY: "sender"}
    job = Span("", "", None, "", worker.last_ns, worker.last_ns, facts)
    if was_killed:
        job = job.with_attributes({attr.JOB_EXIT_REASON: kinds.VANISHED})._replace(error=causes.UNKNOWN)
    return _resolve_worker(job, worker, requeued=False, running=running)


def final_before_its_job(worker: JournalState) -> list[Span]:
    """List the spans that no later fact can change: all but tasks and what may have failed them."""
    spans = {key: span for key, span in worker.finals.items() if span.type != kinds.TASK}
    WorkerFailures(spans).of_stages()
    waiting = {span.span_id for span in worker.drafts() if span.type == kinds.SUBPROCESS}
    for span in (span for span in spans.values() if span.type == kinds.SUBPROCESS and span.failed):
        if not (span.flag(attr.HANDLED) or span.flag(attr.HIDDEN) or Failure.of(span.attributes).is_crash):
            waiting.add(span.span_id)
    final = (span for span in spans.values() if waiting.isdisjoint((span.span_id, span.parent_id)))
    return [for_recording(shifted(span, worker.clock_offset_ns)) for span in final]


def with_worker_facts(job: Span, workers: Sequence[JournalState]) -> Span:
    """Add what the workers said of their job. What the leader has from the scheduler wins over it."""
    started = [worker for worker in workers if worker.started_ns is not None and worker.job_facts]
    if not started:
        return job
    said = for_recording(job._replace(attributes=started[-1].job_facts)).without(attr.PID).attributes
    queue_s = max(0, min(map(_started_ns, started)) - job.start_ns) / NS_PER_S
    latest = {name: said.get(name) for name in (attr.HOST, *attr.OF_THE_WORKER) if len(started) > 1}
    latest[attr.HOST] = job.text(attr.K8S_NODE) or latest.get(attr.HOST)  # A pod's host name is its own name.
    return job.with_attributes({**said, attr.QUEUE_DURATION: queue_s, **job.attributes, **known(latest)})


def facts_for_tasks(
    job: Span, names: Sequence[str] = attr.OF_THE_BATCH + attr.OF_THE_WORKER
) -> dict[str, Value]:
    """Return what a job's tasks repeat of it: where the scheduler put it, and its logs."""
    if engine_named(job.text(attr.ENGINE)).one_task_a_job:  # Its engine may tell these only at its end.
        names = (*names, attr.LABEL, attr.HANDLED, *attribute_names(Request))
    return known({attr.HOST: job.text(attr.K8S_NODE)} | {name: job.attributes.get(name) for name in names})


def _cut_to(worker: JournalState, job: Span) -> Span:
    """End a job with one of its workers, which the engine replaced with another inside that job."""
    job = job.without(attr.BATCH_END)
    gone = job if job.failed else job.with_attributes({attr.JOB_EXIT_REASON: kinds.VANISHED})
    return (job if worker.complete else gone).ended(worker.last_ns + worker.clock_offset_ns, causes.UNKNOWN)


def _started_ns(worker: JournalState) -> int:
    return (worker.started_ns or 0) + worker.clock_offset_ns


def _resolve_worker(job: Span, worker: JournalState, *, requeued: bool, running: bool) -> Resolved:
    # For a requeued execution, the node and the final state are those of a later one.
    facts = facts_for_tasks(job, _OF_A_REQUEUE) if requeued else facts_for_tasks(job)
    services = tuple(link for link in job.links if link.type == kinds.USES_SERVICE)
    # On the leader's host the job's end is the worker's. Elsewhere it may be noticed much later.
    is_local = attr.BATCH_JOB_ID not in job.attributes and attr.CLOSED_BY not in job.attributes
    last_ns = worker.last_ns + worker.clock_offset_ns
    end_ns = job.end_ns if is_local and job.end_ns and not requeued else last_ns
    cut_short = requeued or (job.failed and not worker.complete)
    if cut_short and not requeued and (ended_s := job.integer(attr.BATCH_END)):
        end_ns = max(end_ns, ended_s * NS_PER_S + worker.clock_offset_ns)  # Its last record may be far older.
    spans: dict[str, Span] = {}
    for span in (*worker.finals.values(), *worker.drafts()):
        span = shifted(span, worker.clock_offset_ns)
        if span.type == kinds.TASK:
            span = span.with_attributes(facts)._replace(links=span.links + services)
        is_open = span.end_ns is None and not running
        spans[span.span_id] = _closed_for_worker(span, job, end_ns, cut_short=cut_short) if is_open else span
    failures, unsaved = WorkerFailures(spans), []
    for task in [span for span in spans.values() if span.type == kinds.TASK and span.failed]:
        was_killed = attr.CLOSED_BY in task.attributes
        job_end = _end_of(job, requeued=requeued, was_killed=was_killed)
        if not was_killed:
            failures.of_ended_task(task, job_end)
        elif incident := failures.of_killed_task(task, job_end, worker):
            unsaved.append(incident)
    failures.of_stages()
    failures.of_suspect_tasks()
    if job.flag(attr.SECONDARY):
        failures.as_secondary()
    return Resolved(list(map(for_recording, spans.values())), unsaved)


def _end_of(job: Span, *, requeued: bool, was_killed: bool) -> dict[str, Value | None]:
    """Give what a job's end says of a failed task. Of a requeued execution it says only that."""
    said = job._replace(attributes={attr.JOB_EXIT_REASON: kinds.REQUEUED}) if requeued else job
    facts = {name: said.attributes.get(name) for name in (attr.JOB_EXIT_CODE, attr.JOB_EXIT_REASON)}
    if was_killed:
        facts[attr.SIGNAL] = signal_in(said.integer(attr.JOB_EXIT_CODE))
        facts[journal_only.ENGINES_LOG] = said.text(journal_only.ENGINES_LOG)
        facts[journal_only.SAVES_NOTHING] = job.flag(attr.OUTGROWN) or job.flag(attr.RECORDS_MISSING) or None
    return facts


def _closed_for_worker(span: Span, job: Span, end_ns: int, *, cut_short: bool) -> Span:
    relayed = job.text(attr.WORKER_CHANNEL) == kinds.RELAYED
    note = _END_LOST if not cut_short else _LAST_RELAYED if relayed else _LAST_READING
    changes: dict[str, Value | None] = {attr.CLOSED_BY: "leader", attr.USAGE_NOTE: note}
    if span.type == kinds.TASK:
        changes[attr.PIPELINE_TASK_RESULT] = "failure" if cut_short else "success"
    return span.with_attributes(changes).ended(end_ns, "killed" if cut_short else None)


def _of_tasks(job: Span, tasks: Sequence[Span]) -> dict[str, Value | None]:
    """Sum the tasks within the job's own time, which a scheduler counts from its last start."""
    is_restarted = attr.BATCH_ELAPSED in job.attributes
    own = [t for t in tasks if not (is_restarted and t.text(attr.JOB_EXIT_REASON) == kinds.REQUEUED)]
    return {
        attr.JOB_TASKS: len(tasks),
        attr.JOB_TASKS_DURATION: round(sum(task.duration_s or 0 for task in own), 6),
        attr.JOB_TASKS_CPU: round(sum(task.number(attr.CPU_TIME) or 0 for task in own), 6),
    }


def _concluded(job: Span, tasks: Sequence[Span]) -> Span:
    job = job.without(attr.JOB_STANDS_IN)
    if not job.failed:
        is_unheard = job.flag(attr.RECORDS_MISSING) and attr.WORKER_CHANNEL not in job.attributes
        stands_in = is_unheard and not (tasks or job.flag(attr.JOB_CLEANUP))
        return job.with_attributes({attr.JOB_STANDS_IN: stands_in or None})
    if tasks and tasks[-1].failed:
        return failing_as(tasks[-1], onto=job)
    facts = {attr.JOB_STANDS_IN: True, attr.SIGNAL: signal_in(job.integer(attr.JOB_EXIT_CODE))}
    return diagnosed(job.without(attr.CAUSE).with_attributes(facts))


def _queue_span(job: Span) -> list[Span]:
    queue_s = job.number(attr.QUEUE_DURATION)
    if queue_s is None and not job.failed:
        return []  # Its journal is late, so when it started is not known.
    facts = {name: job.attributes.get(name) for name in (attr.BATCH_PARTITION, attr.BATCH_PENDING_REASON)}
    queue = job.child(kinds.QUEUE, "queue", job.start_ns, facts)
    end_ns = job.end_ns if queue_s is None else job.start_ns + round(queue_s * NS_PER_S)
    return [queue._replace(span_id=derived_span_id(job.span_id)).ended(min(end_ns or 0, job.end_ns or 0))]
