"""Follows submitted jobs from a thread, and puts the scheduler's last word on each before it is recorded."""

import threading
import time
from dataclasses import dataclass
from functools import cache

from otel_wf.base.guard import guard, warn_once
from otel_wf.base.threads import Thread
from otel_wf.conventions import attributes as attr, outcomes
from otel_wf.leader.batch_log import batch_log_facts
from otel_wf.leader.jobs import Jobs
from otel_wf.recording.span import Span
from otel_wf.schedulers.commands import PATIENCE_S
from otel_wf.schedulers.scheduler import JobStatus, Scheduler

_QUICKEST_S, _SLOWEST_S, _SLOWEST_WHEN_BUSY_S = 2.0, 30.0, 120.0
LOOKS_FOR_AN_END = 4
_LAST_QUERY_S, _LAST_LOOK_S = 5.0, 15.0
_AFTER_A_FAILURE_S = 4.0


def pause_s(age_s: float, last_query_s: float) -> float:
    """Seldom in a long run, and more seldom the longer the controller takes to answer."""
    usual_s = min(max(_QUICKEST_S, age_s / 10), _SLOWEST_S)
    return max(usual_s, min(20 * last_query_s, _SLOWEST_WHEN_BUSY_S))


@dataclass
class _WatchedJob:
    batch_id: str
    submitted_ns: int
    looks: int = 0  # Since the engine said that it had ended.
    last_word: JobStatus | None = None  # How it ended, where asking again could tell no more.

    @property
    def is_settled(self) -> bool:
        return self.last_word is not None and not self.last_word.is_ending

    def settle(self, status: JobStatus | None) -> JobStatus | None:
        """Keep the first verdict. Of a job that was still running then, later answers move only the end."""
        if (before := self.last_word) is None:
            self.last_word = status
        elif before.is_ending and status and status.elapsed_s is not None:
            self.last_word = before._replace(
                is_ending=status.is_ending, ended_s=status.ended_s, elapsed_s=status.elapsed_s
            )
        else:
            self.last_word = before._replace(is_ending=False)
        return self.last_word


class SchedulerWatch:
    """Where a scheduler does not answer about jobs, this only reads the logs of failed ones."""

    def __init__(self, jobs: Jobs, scheduler: Scheduler, least_pause_s: float | None = None) -> None:
        self._jobs = jobs
        self._scheduler = scheduler
        self._largest_node_bytes = cache(scheduler.largest_node_bytes)  # No advice for memory may pass it.
        self._least_pause_s = least_pause_s or 0
        self._followed: dict[str, _WatchedJob] = {}
        self.span_ids: dict[str, str] = {}  # Of the jobs that are followed, by the scheduler's IDs.
        self._deadline_s = 0.0
        self._stop = threading.Event()
        self._thread = Thread(self._work)

    def follow(self, span_id: str, batch_id: str) -> None:
        self._jobs.awaiting_scheduler.add(span_id)
        self.span_ids[batch_id] = span_id
        self._followed[span_id] = _WatchedJob(batch_id, time.time_ns())

    def hear(self, batch_id: str, status: JobStatus) -> None:
        """Take a job's end from an answer that the engine got, so that the scheduler is not asked again."""
        span_id = self.span_ids.get(batch_id, "")
        job, span = self._followed.get(span_id), self._jobs.get(span_id)
        if job and span and status.is_final and status.was_submitted_between(span.start_ns, job.submitted_ns):
            self._jobs.annotate(span.span_id, (job.settle(status) or status).attributes())

    def finish(self) -> None:
        """Ask a last time. A hung controller or file system holds up the run's end only so long."""
        self._deadline_s = time.monotonic() + _LAST_QUERY_S
        self._stop.set()
        self._thread.join(_LAST_LOOK_S)

    def _work(self) -> None:
        started_s = looked_s = time.monotonic()
        took_s = 0.0
        while not self._stop.wait(_QUICKEST_S):
            began_s = time.monotonic()
            if began_s - looked_s < self._least_pause_s:
                continue
            is_urgent = began_s - looked_s >= max(_AFTER_A_FAILURE_S, 20 * took_s) and self._has_failure()
            if is_urgent or began_s - looked_s >= pause_s(looked_s - started_s, took_s):
                self._look(stopping=False)
                looked_s = time.monotonic()
                took_s = looked_s - began_s
        self._look(stopping=True)
        while self._followed and time.monotonic() + self._least_pause_s < self._deadline_s:
            time.sleep(_QUICKEST_S)
            self._look(stopping=True)

    def _has_failure(self) -> bool:
        """True if a failed job's cause, and so the message about it, waits for the scheduler's word."""
        return any(span and span.failed for span in map(self._jobs.get, list(self._followed)))

    def _look(self, *, stopping: bool) -> None:
        with guard("asking the scheduler about jobs"):
            spans = {}
            for span_id in list(self._followed):
                if span := self._jobs.get(span_id):
                    spans[span_id] = span
                else:
                    self._release(span_id)
            ended = {key for key, span in spans.items() if stopping or span.end_ns is not None}
            statuses: dict[str, JobStatus] = {}
            if unsettled := {key for key in spans if not self._followed[key].is_settled}:
                ids = {self._followed[key].batch_id: spans[key].start_ns for key in ended & unsettled}
                statuses = self._scheduler.statuses(ids, _LAST_QUERY_S if stopping else PATIENCE_S)
            for span_id, span in spans.items():
                job = self._followed[span_id]
                status = statuses.get(job.batch_id)
                if status and not status.was_submitted_between(span.start_ns, job.submitted_ns):
                    status = None
                if job.last_word or (status and status.is_ending):
                    status = job.settle(status)
                if span_id in ended:
                    self._note_end(span, status)
                elif status is not None:
                    self._jobs.annotate(span.span_id, status.attributes())
                    _warn_of(span, job.batch_id, status)

    def _note_end(self, span: Span, status: JobStatus | None) -> None:
        is_final = status is not None and status.is_final
        facts = status.attributes() if status else {}
        if not is_final and (status or attr.BATCH_STATE in span.attributes):
            # What was last seen is not how it ended.
            facts |= {attr.BATCH_OUTCOME: outcomes.UNKNOWN, attr.BATCH_STATE: "UNKNOWN"}
        if span.failed and self._scheduler.answers_about_jobs:
            facts[attr.LARGEST_NODE] = self._largest_node_bytes()
        if span.failed or span.end_ns is None:
            facts |= batch_log_facts(span)
        self._jobs.annotate(span.span_id, facts)
        if status and status.is_ending:
            return
        job = self._followed[span.span_id]
        job.looks += 1
        lacks_a_cause = status and status.may_say_more and (span.failed or status.requeues)
        could_learn_more = not is_final or lacks_a_cause
        if not self._scheduler.answers_about_jobs or not could_learn_more or job.looks >= LOOKS_FOR_AN_END:
            self._release(span.span_id)

    def _release(self, span_id: str) -> None:
        self.span_ids.pop(self._followed.pop(span_id).batch_id, None)  # A group's jobs share one ID.
        self._jobs.awaiting_scheduler.discard(span_id)


def _warn_of(job: Span, batch_id: str, status: JobStatus) -> None:
    what = f"job {batch_id} ({job.text(attr.TASK_NAME)})"
    if status.will_never_start:
        why = f"the scheduler will not start {what} as it is: {status.why_pending}"
        warn_once(f"pending for {status.pending_reason}", why)
    if status.requeues:
        lost = "`otel-wf why` lists any task lost."
        warn_once("requeued", f"the scheduler requeued {what}, so it starts over. {lost}")
