"""What an engine's leader says of its jobs and services. Each call is quick, and safe in any thread."""

import time
from collections.abc import Iterable, Mapping

from otel_wf.base.settings import Settings
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.conventions.environment import DEFAULT_STALL_AFTER_S
from otel_wf.leader.job_follower import JobFollower
from otel_wf.leader.open_spans import OpenSpans
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.folder import RunFolder, RunInfo
from otel_wf.recording.resolve.runs import stopped
from otel_wf.recording.span import Link, Span, Value, new_trace_id

# Tempo refuses a trace over 5 MB, and Jaeger's page slows from a few thousand spans.
SPAN_BUDGET = 2000
_LEAST_SPANS_A_JOB = 4
AttributeUpdates = Mapping[str, Value | None]


class Jobs:
    def __init__(
        self,
        folder: RunFolder,
        info: RunInfo,
        run: Span,
        settings: Settings,
        open_spans: OpenSpans,
        follower: JobFollower,
    ) -> None:
        self._run = run
        self._open = open_spans
        self._follower = follower
        self._template = Assignment(
            str(folder.path), info.marker, info.id, info.workflow, "", "", 1, False, settings.export
        )._replace(stall_after_s=settings.stall_after_s or DEFAULT_STALL_AFTER_S)
        self.left_running: set[str] = set()  # Jobs that the engine will not stop. They become orphans.
        self._budget_spent = 0.0
        self._spans_recorded = self._jobs_recorded = 0

    def issue(
        self,
        name: str,
        facts: AttributeUpdates,
        links: Iterable[Link] = (),
        *,
        on_other_host: bool = False,
        ends_itself: bool = False,
    ) -> Span:
        """Open a job's span. With ``ends_itself``, its journal ends it, since the engine may not."""
        job = self._run.child(
            kinds.JOB, name, time.time_ns(), {**facts, journal_only.ON_OTHER_HOST: on_other_host or None}
        )
        job = job._replace(
            links=tuple(k for k in links if k.type != kinds.USES_SERVICE or self._is_open(k.span_id))
        )
        self._budget_spent += max(_LEAST_SPANS_A_JOB, self._spans_recorded / (self._jobs_recorded or 1))
        if max(self._budget_spent, self._spans_recorded) > SPAN_BUDGET:
            job = job._replace(trace_id=new_trace_id(), parent_id=None).with_link(
                self._run.ref, kinds.PART_OF
            )
        if ends_itself:
            self._follower.end_themselves.add(job.span_id)
        self._open.put(job)
        return job

    def assignment(self, job: Span) -> Assignment:
        return self._template._replace(
            trace_id=job.trace_id,
            span_id=job.span_id,
            attempt=job.integer(attr.JOB_ATTEMPT) or 1,
            reserved_bytes=job.integer(attr.RESERVED_MEMORY),
            scheduled=job.flag(journal_only.ON_OTHER_HOST),
        )

    def get(self, span_id: str) -> Span | None:
        """Find a job or service that is not in the recording yet."""
        return self._open.get(span_id)

    def annotate(self, span_id: str, facts: AttributeUpdates, event: str | None = None) -> None:
        def change(span: Span) -> Span:
            span = span.with_attributes(facts)
            return span.with_event(event, time.time_ns()) if event else span

        self._open.change(span_id, change)

    def link(self, span_id: str, link: Link) -> None:
        self._open.change(span_id, lambda span: span._replace(links=(*span.links, link)))

    def hold_for_scheduler(self, span_id: str) -> None:
        """Keep the job out of the recording until ``release``, so that its final state is on it."""
        self._follower.awaiting_scheduler.add(span_id)

    def release(self, span_id: str) -> None:
        self._follower.awaiting_scheduler.discard(span_id)

    def finish(self, span_id: str, end_ns: int, facts: AttributeUpdates, *, failed: bool) -> None:
        error = "failed" if failed else None
        self._open.change(span_id, lambda span: span.with_attributes(facts).ended(end_ns, error))
        self._follower.finished[span_id] = time.monotonic()

    def start_service(self, name: str, facts: AttributeUpdates) -> Span:
        now_ns = time.time_ns()
        service = self._run.child(kinds.SERVICE, name, now_ns, facts).with_event("start", now_ns)
        self._open.put(service)
        return service

    def stop_all(self) -> None:
        """End all that is still open, since the run is ending and the engine will say no more."""
        for span in self._open.all():
            if span.type != kinds.RUN and span.end_ns is None and span.span_id not in self.left_running:
                self._open.put(stopped(span, time.time_ns(), kinds.RUN_STOPPED))
                self._follower.finished[span.span_id] = time.monotonic()

    def count_recorded(self, span: Span) -> None:
        self._spans_recorded += 1
        self._jobs_recorded += span.type == kinds.JOB

    def _is_open(self, span_id: str) -> bool:
        return (span := self._open.get(span_id)) is not None and span.end_ns is None
