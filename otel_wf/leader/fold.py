"""Folds the journals of the leader's own jobs into the recording, as the run goes on."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from otel_wf.base.guard import guard, warn_once
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.incidents.keeper import IncidentKeeper
from otel_wf.leader.open_spans import OpenSpans
from otel_wf.leader.worker_logs import with_kept_log
from otel_wf.recording.journal import Output
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.resolve import clock
from otel_wf.recording.resolve.jobs import (
    Execution,
    facts_for_tasks,
    final_before_its_job,
    resolve_job,
    with_worker_facts,
)
from otel_wf.recording.resolve.runs import resolve_leaders_span
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint
from otel_wf.recording.writer import RecordingWriter

# NFS can hide a journal's end for a minute, so until then a missing end proves nothing.
GRACE_S = 70.0
_SCHEDULER_PATIENCE_S = 300.0
_MOST_UNWRITTEN_SPANS = 20_000
_SPANS_A_WRITE = 1000
_MAY_CHANGE = (causes.KILLED, causes.UNKNOWN, causes.CANCELLED)  # With the scheduler's word.


@dataclass
class _Batch:
    """What is ready for the recording, and what may go once it is there."""

    spans: list[Span] = field(default_factory=list)
    curves: dict[str, list[CurvePoint]] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    journals: list[JournalState] = field(default_factory=list)


class Fold:
    """The public fields may be changed from any thread."""

    def __init__(
        self,
        writer: RecordingWriter,
        open_spans: OpenSpans,
        keeper: IncidentKeeper,
        recorded: Callable[[Span], None],
    ) -> None:
        self.finished: dict[str, float] = {}  # When, by the monotonic clock.
        self.awaiting_facts: set[str] = set()
        self.on_other_host: set[str] = set()
        self.end_themselves: set[str] = set()
        self.relayed_until_s = math.inf  # What workers sent through the engine's store before then is here.
        self.strays: list[str] = []  # The journals that belong to no open job.
        self.dropped_spans = 0
        self._writer = writer
        self._open = open_spans
        self._keeper = keeper
        self._recorded = recorded
        self._executions: dict[str, dict[str, Execution]] = {}
        self._read_until_s = math.inf
        self._early: dict[str, set[str]] = {}  # By job: crashes that are recorded, but still explain tasks.
        self._foreseen: set[tuple[str, bool]] = set()
        self._batch = _Batch()
        self._places_heard_from: set[str | None] = set()
        self._settled: set[str] = set()  # In the batch, and so still among the open spans.

    def step(self, *, last: bool = False) -> None:
        finished = dict(self.finished)  # Before reading, so that these jobs' journals are as whole as can be.
        self._read_until_s = self.relayed_until_s
        journals: dict[str, list[str]] = {}
        for name in self._writer.folder.journal_names():
            if name != self._open.path.name:
                journals.setdefault(owner_of(name), []).append(name)
        self.strays = [
            name for owner, names in journals.items() if not self._open.get(owner) for name in names
        ]
        for span_id in dict.fromkeys([*finished, *journals]):
            span = self._open.get(span_id)
            if span is None or span_id in self._settled:
                continue
            with guard("folding a journal"):
                for name in journals.get(span_id, ()):
                    self._read(span, name)
                if span_id in self.end_themselves and self._end_with_journal(span_id):
                    finished[span_id] = self.finished[span_id] = 0
                if span_id in finished and (last or self._is_due(span_id)):
                    self._settle(span_id)
            if len(self._batch.spans) >= _SPANS_A_WRITE:
                self._write()
        self._write()

    def record(self, span: Span) -> None:
        self._batch.spans.append(span)
        self._write()

    def unrecorded(self) -> Iterator[Span]:
        """Open jobs, and their tasks with the latest readings."""
        yield from (span for span in self._open.all() if span.type == kinds.JOB)
        for job_id, executions in self._executions.items():
            facts = facts_for_tasks(job) if (job := self._open.get(job_id)) else {}
            for worker, offset_ns in executions.values():
                for span in (*worker.finals.values(), *worker.drafts()):
                    if span.type == kinds.TASK:
                        yield clock.shifted(span, offset_ns).with_attributes(facts)

    def failures_ahead(self) -> Iterator[Span]:
        """Failed tasks whose cause is known, though they wait for their job's end or a late journal."""
        for job in (job for job in self._open.all() if job.failed or job.span_id in self._executions):
            executions = list(self._executions.get(job.span_id, {}).values())
            has_ended = job.failed and not (
                job.span_id in self.awaiting_facts or self._awaits_relay(job.span_id)
            )
            finals = (span for each in executions for span in each.journal.finals.values())
            if (job.span_id, has_ended) in self._foreseen or not executions:
                continue
            is_its_own = attr.RESERVED_MEMORY not in job.attributes  # Otherwise we may yet make it good.
            if has_ended or (is_its_own and any(span.failed and span.type == kinds.TASK for span in finals)):
                self._foreseen.add((job.span_id, has_ended))
                for span in resolve_job(job, executions, running=not has_ended).spans:
                    is_sure = has_ended or not (
                        span.text(attr.CAUSE) in _MAY_CHANGE or span.integer(attr.OOM_KILLS)
                    )
                    if span.failed and span.type != kinds.SUBPROCESS and is_sure:
                        yield span

    def _read(self, job: Span, name: str) -> None:
        executions = self._executions.setdefault(job.span_id, {})
        if name in executions:
            worker = executions[name].journal.read()
        else:
            worker = JournalState(self._writer.folder.journals / name).read()
            if worker.started_ns is None and job.end_ns is None:
                return
            executions[name] = Execution(worker, clock.offset_ns(job, worker))
            if job.end_ns is None:
                self._open.change(
                    job.span_id, lambda span: with_worker_facts(span, list(executions.values()))
                )
        self._keeper.collect_relayed(worker)
        early = self._early.setdefault(job.span_id, set())
        for span in final_before_its_job(executions[name]):
            if span.span_id not in early:
                self._batch.spans.append(span)
            if span.type == kinds.SUBPROCESS and span.failed and not span.flag(attr.HANDLED):
                early.add(span.span_id)
            else:
                del worker.finals[span.span_id]

    def _end_with_journal(self, job_id: str) -> bool:
        """What its worker saw counts, also if the engine has said otherwise meanwhile."""
        for worker, offset_ns in self._executions.get(job_id, {}).values():
            if worker.complete:
                error = None if worker.job_facts.get(attr.JOB_EXIT_CODE) == 0 else "failed"
                self._open.change(job_id, partial(_as_its_worker_saw, worker.last_ns + offset_ns, error))
                return True
        return False

    def _is_due(self, job_id: str) -> bool:
        waited_s = time.monotonic() - self.finished[job_id]
        if job_id in self.awaiting_facts and waited_s < _SCHEDULER_PATIENCE_S:
            return False
        may_grow = job_id in self.on_other_host or self._awaits_relay(job_id)
        return self._has_whole_journal(job_id) or not may_grow or waited_s >= GRACE_S

    def _awaits_relay(self, job_id: str) -> bool:
        """The engine learns of a job's end and reads its store in different threads."""
        is_read = self.finished.get(job_id, math.inf) <= self._read_until_s
        return not (is_read or self._has_whole_journal(job_id))

    def _has_whole_journal(self, job_id: str) -> bool:
        return any(execution.journal.complete for execution in self._executions.get(job_id, {}).values())

    def _settle(self, span_id: str) -> None:
        span = self._open.get(span_id)
        end_is_late = span_id in self.on_other_host and not self._has_whole_journal(span_id)
        executions = list(self._executions.pop(span_id, {}).values())
        early = self._early.pop(span_id, ())
        del self.finished[span_id]
        self._foreseen -= {(span_id, False), (span_id, True)}
        self.awaiting_facts.discard(span_id)
        self.on_other_host.discard(span_id)
        self.end_themselves.discard(span_id)
        if span is None:
            return
        if span.type != kinds.JOB:
            self._batch.spans.append(resolve_leaders_span(span))
        else:
            self._warn_if_silent(span, bool(executions))
            if end_is_late and not span.failed:
                # Its worker was not killed. The journal stays, and is folded as a stray when its end shows.
                span, executions = with_worker_facts(span, executions), []
            resolved = resolve_job(span, executions)
            spans = self._keeper.with_saved(resolved.spans, resolved.unsaved)
            spans = with_kept_log(self._writer.folder, spans, [worker for worker, _ in executions])
            self._batch.spans += (each for each in spans if each.span_id not in early)
            for worker, _ in executions:
                self._batch.curves.update(worker.curves)
                self._batch.outputs += worker.outputs().values()
                self._batch.journals.append(worker)
        self._settled.add(span_id)

    def _warn_if_silent(self, job: Span, has_journal: bool) -> None:
        """NFS may hide one journal for a while, but not all that a partition's jobs have written."""
        place = job.text(attr.BATCH_PARTITION) or job.text(attr.BATCH_SYSTEM)
        if has_journal:
            self._places_heard_from.add(place)
        elif not job.failed and attr.CLOSED_BY not in job.attributes and place not in self._places_heard_from:
            warn_once(
                "silent worker",
                f"{job.name} passed on {job.text(attr.BATCH_NODE) or place}, but its worker recorded "
                "nothing. Install otel-wf in the Python environment that workers use.",
            )

    def _write(self) -> None:
        """If the disk is full, keep the batch and try again at the next step."""
        batch = self._batch
        with guard("writing the recording"):
            self._writer.add_curves(batch.curves)
            batch.curves = {}
            self._writer.add_outputs(batch.outputs)
            batch.outputs = []
            written: list[Span] = []
            try:
                self._writer.add_spans(batch.spans, written)
            finally:
                safe = set(map(id, written))
                batch.spans = [span for span in batch.spans if id(span) not in safe]
                for span in written:
                    self._keeper.note_recorded(span)
                    self._recorded(span)
        if len(batch.spans) > _MOST_UNWRITTEN_SPANS:
            self.dropped_spans += len(batch.spans)
            batch.spans, batch.outputs, batch.journals = [], [], []
        if not batch.spans:
            self._batch, settled, self._settled = _Batch(), self._settled, set()
            with guard("removing folded journals"):
                for worker in batch.journals:
                    worker.remove()
                self._open.forget(settled)

    def unsettled_remote_jobs(self) -> bool:
        """Whether a moment's patience at the end of the run could bring more of a journal."""
        remote = filter(None, map(self._open.get, self.on_other_host.intersection(list(self.finished))))
        return any(
            attr.CLOSED_BY not in j.attributes and not self._has_whole_journal(j.span_id) for j in remote
        )


def _as_its_worker_saw(end_ns: int, error: str | None, job: Span) -> Span:
    was_stopped = error and job.text(attr.JOB_EXIT_REASON) in (kinds.WITHDRAWN, kinds.RUN_STOPPED)
    return (
        (job if was_stopped else job.without(attr.JOB_EXIT_REASON))
        .without(attr.CLOSED_BY)
        .ended(end_ns, error)
    )
