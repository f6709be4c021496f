"""Follows the journals of a leader's own jobs as the run goes on, and hands each ended job to the fold."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from otel_wf.base.guard import guard, warn_once
from otel_wf.conventions import attributes as attr, causes, journal_only, spans as kinds
from otel_wf.leader.fold import Fold
from otel_wf.leader.jobs import Jobs
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.resolve import clock
from otel_wf.recording.resolve.jobs import (
    facts_for_tasks,
    final_before_its_job,
    resolve_job,
    with_worker_facts,
)
from otel_wf.recording.resolve.runs import GRACE_S, LeaderFacts, RunFacts
from otel_wf.recording.span import Span

_MOST_UNWRITTEN_SPANS = 20_000
_SPANS_A_WRITE = 1000
_MAY_CHANGE = (causes.KILLED, causes.UNKNOWN, causes.CANCELLED)  # With the scheduler's word.


@dataclass
class _Followed:
    workers: dict[str, JournalState] = field(default_factory=dict)  # By the journal's name.
    early: dict[str, Span] = field(default_factory=dict)  # Recorded crashes, which still explain tasks.
    foreseen: set[bool] = field(default_factory=set)  # Whether it had ended, each time that it was told of.

    @property
    def is_whole(self) -> bool:
        return any(worker.complete for worker in self.workers.values())


class JobFollower:
    def __init__(self, fold: Fold, jobs: Jobs, scheduler_patience_s: float) -> None:
        self._patience_s = scheduler_patience_s  # After that, a job is recorded without the scheduler's word.
        self.relayed_until_s = math.inf  # What workers sent through the engine's store before then is here.
        self.strays: list[str] = []  # The journals that belong to no open job.
        self.dropped_spans = 0
        self._fold, self._folder, self._jobs = fold, fold.writer.folder, jobs
        self._followed: dict[str, _Followed] = {}
        self._places_heard_from: set[str | None] = set()
        self._folded: set[str] = set()  # Not written yet, and so still among the open spans.

    def step(self, *, last: bool = False) -> None:
        # Before reading, so that these jobs' journals are as whole as can be.
        finished, relayed_until_s = dict(self._jobs.finished), self.relayed_until_s
        journals: dict[str, list[str]] = {}
        for name in self._folder.journal_names():
            if name != self._jobs.path.name:
                journals.setdefault(owner_of(name), []).append(name)
        self.strays = [name for owner in journals if not self._jobs.get(owner) for name in journals[owner]]
        for span_id in dict.fromkeys([*finished, *journals]):
            span = self._jobs.get(span_id)
            if span is None or span_id in self._folded:
                continue
            with guard("folding a journal"):
                job = self._followed.setdefault(span_id, _Followed())
                for name in journals.get(span_id, ()):
                    self._read(span, job, name)
                if span_id in self._jobs.end_themselves and self._end_with_journal(span_id, job):
                    finished[span_id] = self._jobs.finished.setdefault(span_id, time.monotonic())
                if span_id in finished:
                    waited_s = time.monotonic() - finished[span_id]
                    # The engine learns of a job's end and reads its store in different threads.
                    is_read = job.is_whole or finished[span_id] <= relayed_until_s or waited_s >= GRACE_S
                    is_held = span_id in self._jobs.awaiting_scheduler and waited_s < self._patience_s
                    if last or (is_read and not is_held):
                        self._offer(span_id, job, math.inf if last else waited_s)
            if len(self._fold.spans) >= _SPANS_A_WRITE:
                self._write()
        self._write()

    def unrecorded(self) -> Iterator[Span]:
        """Yield the open jobs, and their tasks with the latest readings."""
        yield from (span for span in self._jobs.all() if span.type == kinds.JOB)
        for job_id, followed in self._followed.items():
            facts = facts_for_tasks(job) if (job := self._jobs.get(job_id)) else {}
            for worker in followed.workers.values():
                for span in (*worker.finals.values(), *worker.drafts()):
                    if span.type == kinds.TASK:
                        yield clock.shifted(span, worker.clock_offset_ns).with_attributes(facts)

    def failures_ahead(self) -> Iterator[Span]:
        """Yield failed tasks whose cause is known, though they wait for their job's end or a late journal."""
        for job_id, followed in self._followed.items():
            job, workers = self._jobs.get(job_id), list(followed.workers.values())
            if job is None or not workers:
                continue
            has_ended = job.failed and job.flag(journal_only.END_IS_KNOWN)
            is_its_own = attr.RESERVED_MEMORY not in job.attributes  # Otherwise we may yet make it good.
            finals = (span for worker in workers for span in worker.finals.values())
            has_failure = has_ended or (is_its_own and any(s.failed and s.type == kinds.TASK for s in finals))
            if has_failure and has_ended not in followed.foreseen:
                followed.foreseen.add(has_ended)
                for span in resolve_job(job, workers, running=not has_ended).spans:
                    may_change = span.text(attr.CAUSE) in _MAY_CHANGE or span.integer(attr.OOM_KILLS)
                    if span.failed and span.type != kinds.SUBPROCESS and (has_ended or not may_change):
                        yield span

    def expects_late_journals(self) -> bool:
        """Return whether a moment's patience at the end of the run could bring more of a journal."""
        ended = filter(None, map(self._jobs.get, list(self._jobs.finished)))
        return any(
            job.flag(journal_only.ON_OTHER_HOST) and attr.CLOSED_BY not in job.attributes for job in ended
        )

    def _read(self, span: Span, job: _Followed, name: str) -> None:
        worker = job.workers.get(name) or JournalState(self._folder.journals / name, span.text(attr.ENGINE))
        worker.read()
        if name not in job.workers:
            if worker.started_ns is None and span.end_ns is None:
                return
            job.workers[name], worker.clock_offset_ns = worker, clock.offset_ns(span, worker)
            if span.end_ns is None:
                self._jobs.change(span.span_id, lambda now: with_worker_facts(now, [*job.workers.values()]))
        if worker.relayed:
            self._fold.keeper.collect_relayed(worker)
        for final in final_before_its_job(worker):
            if final.span_id not in job.early:
                self._fold.spans.append(final)
            if final.type == kinds.SUBPROCESS and final.failed and not final.flag(attr.HANDLED):
                job.early[final.span_id] = final
            else:
                del worker.finals[final.span_id]

    def _end_with_journal(self, job_id: str, job: _Followed) -> bool:
        """End a job as its worker saw it, also if the engine has said otherwise meanwhile."""
        if worker := next((each for each in job.workers.values() if each.complete), None):
            span = self._jobs.get(job_id)
            if span and span.end_ns is None and any(map(_has_died, worker.finals.values())):
                self._jobs.on_death(span)
            self._jobs.change(job_id, partial(_as_its_worker_saw, worker))
        return worker is not None

    def _offer(self, span_id: str, job: _Followed, waited_s: float) -> None:
        """Fold a job of which the leader knows all that it will, unless its journal may yet grow."""
        if (span := self._jobs.get(span_id)) is None:
            return
        known = {journal_only.END_IS_KNOWN: True}
        leader = LeaderFacts([span.with_attributes(known)], is_alive=True)
        if self._fold.add(RunFacts([leader], dict.fromkeys(job.workers.values(), True), job.early, waited_s)):
            self._warn_if_silent(span, bool(job.workers))
            self._folded.add(span_id)
            del self._jobs.finished[span_id], self._followed[span_id]
            self._jobs.awaiting_scheduler.discard(span_id)
            self._jobs.end_themselves.discard(span_id)
        elif span.failed:  # Readers may now show its cause.
            self._jobs.annotate(span_id, known)

    def _warn_if_silent(self, job: Span, has_journal: bool) -> None:
        """NFS may hide one journal for a while, but not all that a partition's jobs have written."""
        place = job.text(attr.BATCH_PARTITION) or job.text(attr.BATCH_SYSTEM)
        has_passed = job.type == kinds.JOB and not job.failed and attr.CLOSED_BY not in job.attributes
        if has_journal:
            self._places_heard_from.add(place)
        elif has_passed and place not in self._places_heard_from:
            warn_once(
                "silent worker",
                f"{job.name} passed on {job.text(attr.BATCH_NODE) or place}, but its worker recorded "
                "nothing. Unless the recording's disk was full, the scheduler's log of that job says why.",
            )

    def _write(self) -> None:
        """Record what has ended. If the disk is full, the fold keeps it for the next try."""
        with guard("writing the recording"):
            self._fold.write()
        if len(self._fold.spans) > _MOST_UNWRITTEN_SPANS:
            self.dropped_spans += len(self._fold.spans)
            self._fold.discard()
        if self._fold.is_empty:
            folded, self._folded = self._folded, set()
            with guard("removing folded journals"):
                self._jobs.forget(folded)


def _has_died(task: Span) -> bool:
    return attr.SIGNAL in task.attributes or task.text(attr.JOB_EXIT_REASON) == kinds.VANISHED


def _as_its_worker_saw(worker: JournalState, job: Span) -> Span:
    error = None if worker.job_facts.get(attr.JOB_EXIT_CODE) == 0 else "failed"
    was_stopped = error and job.text(attr.JOB_EXIT_REASON) in (kinds.WITHDRAWN, kinds.RUN_STOPPED)
    job = job if was_stopped else job.without(attr.JOB_EXIT_REASON)
    return job.without(attr.CLOSED_BY).ended(worker.last_ns + worker.clock_offset_ns, error)
