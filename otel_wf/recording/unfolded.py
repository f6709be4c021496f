"""Journals' spans as a reader should see them before they are folded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from otel_wf.conventions import attributes as attr
from otel_wf.conventions import spans as kinds
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.records import facts_for_tasks
from otel_wf.recording.span import Span
from otel_wf.units import NS_PER_S


def unfolded_spans(
    journals: Sequence[JournalState], recorded_jobs: Callable[[Collection[str]], Iterable[Span]]
) -> dict[str, Span]:
    """By ID. Tasks get their job's facts, and a job that has begun no task stands in for one."""
    spans = {span.span_id: span for state in journals for span in (*state.drafts(), *state.finals.values())}
    with_tasks: set[str] = set()
    orphans = {span.text(attr.JOB_SPAN_ID) or "" for span in spans.values()} - spans.keys() - {""}
    jobs = {job.span_id: job for job in recorded_jobs(orphans)} if orphans else {}
    for state in journals:
        job_id = owner_of(state.path.name)
        job = spans.get(job_id) or jobs.get(job_id)
        if job is None or job.type != kinds.JOB or state.started_ns is None:
            continue
        queue_s = max(0, state.started_ns - job.start_ns) / NS_PER_S
        job = job.with_attributes({**state.job_facts, attr.QUEUE_DURATION: queue_s, **job.attributes})
        if job_id in spans:
            spans[job_id] = job
        tasks = [span for span in (*state.finals.values(), *state.drafts()) if span.type == kinds.TASK]
        for index, task in enumerate(sorted(tasks, key=lambda span: span.start_ns)):
            with_tasks.add(job_id)
            waited = {attr.QUEUE_DURATION: queue_s} if index == 0 else {}
            task = task.with_attributes({**facts_for_tasks(job), **waited})
            if task.end_ns is None and job.end_ns is not None and not job.failed:
                task = task.ended(state.last_ns).with_attributes(
                    {attr.CLOSED_BY: "reader"}
                )  # Its end is late.
            spans[task.span_id] = task
    for span in list(spans.values()):
        if span.type == kinds.JOB and span.span_id not in with_tasks:
            waiting = span.end_ns is None and not span.flag(attr.JOB_CLEANUP)
            if waiting or span.failed:
                spans[span.span_id] = span.with_attributes({attr.JOB_STANDS_IN: True})
    return spans
