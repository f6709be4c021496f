"""The spans that a leader holds open: its run's, its jobs' and its services'.

They are also in a journal, so that they can be closed if the leader is killed.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from otel_wf.base.guard import guard
from otel_wf.base.settings import Settings
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.conventions.environment import DEFAULT_STALL_AFTER_S
from otel_wf.recording import journal
from otel_wf.recording.assignment import JOURNAL_SUFFIX, Assignment
from otel_wf.recording.files import append, replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import LEADER, JournalState, owner_of
from otel_wf.recording.resolve.runs import stopped
from otel_wf.recording.span import Link, Span, Value, new_trace_id

# Tempo refuses a trace over 5 MB, and Jaeger's page slows from a few thousand spans.
SPAN_BUDGET = 2000
_LEAST_SPANS_A_JOB = 4
_SLACK_LINES = 1000
AttributeUpdates = Mapping[str, Value | None]


class Jobs:
    """Each call is quick, and safe in any thread. So is a change to a public field."""

    def __init__(self, folder: RunFolder, writer_id: str, run: Span, settings: Settings) -> None:
        self.path = folder.journals / f"{LEADER}.{writer_id}{JOURNAL_SUFFIX}"
        self.finished: dict[str, float] = {}  # When, by the monotonic clock.
        self.awaiting_scheduler: set[str] = set()  # They are recorded only with its last word.
        self.end_themselves: set[str] = set()
        self.on_death: Callable[[Span], None] = lambda job: None  # Of one of those, if its journal tells it.
        self.left_running: set[str] = set()  # Jobs that the engine will not stop. They become orphans.
        self._run, info = run, folder.info()
        self._template = Assignment(
            str(folder.path), info.marker, info.id, info.workflow, "", "", 1, False, settings.export
        )._replace(stall_after_s=settings.stall_after_s or DEFAULT_STALL_AFTER_S)
        self._spans: dict[str, Span] = {}
        self._lock = threading.RLock()
        self._budget_spent = 0.0
        self._lines = self._spans_recorded = self._jobs_recorded = 0
        self.put(run)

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
        facts = {**facts, journal_only.ON_OTHER_HOST: on_other_host or None}
        links = tuple(k for k in links if k.type != kinds.USES_SERVICE or self._is_open(k.span_id))
        job = self._run.child(kinds.JOB, name, time.time_ns(), facts)._replace(links=links)
        self._budget_spent += max(_LEAST_SPANS_A_JOB, self._spans_recorded / (self._jobs_recorded or 1))
        if max(self._budget_spent, self._spans_recorded) > SPAN_BUDGET:
            job = job._replace(trace_id=new_trace_id(), parent_id=None)
            job = job.with_link(self._run.ref, kinds.PART_OF)
        if ends_itself:
            self.end_themselves.add(job.span_id)
        self.put(job)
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
        """Find a span that is not in the recording yet."""
        return self._spans.get(span_id)

    def all(self) -> list[Span]:
        with self._lock:
            return list(self._spans.values())

    def put(self, span: Span) -> None:
        with self._lock, guard("writing the leader's journal"):
            self._spans[span.span_id] = span
            self._lines += 1
            append(self.path, journal.encode(journal.Draft(span)))

    def change(self, span_id: str, change: Callable[[Span], Span]) -> None:
        """Change a span, unless it has been recorded meanwhile. Only a real change costs a line."""
        with self._lock:
            if (span := self._spans.get(span_id)) and (changed := change(span)) != span:
                self.put(changed)

    def annotate(self, span_id: str, facts: AttributeUpdates) -> None:
        self.change(span_id, lambda span: span.with_attributes(facts))

    def link(self, span_id: str, link: Link) -> None:
        self.change(span_id, lambda span: span._replace(links=(*span.links, link)))

    def finish(self, span_id: str, end_ns: int, facts: AttributeUpdates, *, failed: bool) -> None:
        error = "failed" if failed else None
        self.change(span_id, lambda span: span.with_attributes(facts).ended(end_ns, error))
        self.finished[span_id] = time.monotonic()

    def stop_all(self) -> None:
        """End all that is still open, since the run is ending and the engine will say no more."""
        for span in self.all():
            if span.type != kinds.RUN and span.end_ns is None and span.span_id not in self.left_running:
                self.put(stopped(span, time.time_ns(), kinds.RUN_STOPPED))
                self.finished[span.span_id] = time.monotonic()

    def count_recorded(self, span: Span) -> None:
        self._spans_recorded += 1
        self._jobs_recorded += span.type == kinds.JOB

    def forget(self, span_ids: Iterable[str]) -> None:
        """Drop spans that are recorded. Their lines go when there are enough to be worth a rewrite."""
        with self._lock:
            for span_id in span_ids:
                self._spans.pop(span_id, None)
            if not self._spans:
                self.path.unlink(missing_ok=True)
            elif self._lines > 8 * len(self._spans) + _SLACK_LINES:
                replace_file(self.path, b"".join(journal.encode(journal.Draft(s)) for s in self.all()))
                self._lines = len(self._spans)

    def _is_open(self, span_id: str) -> bool:
        return (span := self.get(span_id)) is not None and span.end_ns is None


def journals_of(folder: RunFolder, job_ids: Collection[str]) -> list[JournalState]:
    """Read what the workers of these jobs have written so far."""
    names = (name for name in folder.journal_names() if owner_of(name) in job_ids)
    return [JournalState(folder.journals / name).read() for name in names]
