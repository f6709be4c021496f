"""Sorts the log's events by attempt, and ties each retry to the attempt before it."""

from collections import defaultdict, deque
from dataclasses import dataclass

from otel_wf.engines.nextflow import log as events
from otel_wf.engines.nextflow.names import short_hash, step_and_label

_BATCH_SYSTEMS = {
    **dict.fromkeys(("sge", "uge", "crg"), "grid_engine"),
    **dict.fromkeys(("pbs", "pbspro"), "torque"),
    "condor": "htcondor",
}


@dataclass(eq=False)
class Attempt:
    """What the log has said so far of one attempt at a task."""

    hash: str
    name: str
    retry_of: "Attempt | None" = None
    folder: str | None = None
    batch_system: str | None = None
    batch_id: str | None = None
    begun: events.Begun | None = None
    completed: events.Completed | None = None
    fault: events.Faulted | None = None
    decided: events.Decided | None = None  # None for a failure that ends the run.

    @property
    def number(self) -> int:
        return self.retry_of.number + 1 if self.retry_of else 1

    @property
    def job_id(self) -> str:
        """Give an ID that all attempts at the task share. Two tasks may have one name."""
        return self.retry_of.job_id if self.retry_of else f"{self.hash} {self.name}"

    @property
    def is_cached(self) -> bool:
        return self.begun is not None and self.begun.how == events.CACHED

    @property
    def is_ignored(self) -> bool:
        return self.decided is not None and self.decided.is_ignored

    @property
    def was_refused(self) -> bool:
        """True if its executor would not take it."""
        return self.fault is not None and not (self.begun or self.completed)


class Attempts:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Attempt] = {}  # By hash and name, in the order of the log.
        self._faulted: dict[str, Attempt] = {}
        self._to_retry: dict[str, deque[Attempt]] = defaultdict(deque)  # By step.
        self._batch_system: str | None = None  # Of a job array, only the whole is logged as queued.

    def take(self, event: events.Event) -> Attempt | None:
        """Add an event to its attempt, and return that."""
        if isinstance(event, events.Decided):
            if failed := self._faulted.pop(event.hash, None):
                failed.decided = event
                self._to_retry[step_and_label(failed.name)[0]] += [] if event.is_ignored else [failed]
            return failed
        key = event.hash if isinstance(event, events.Begun) else event.folder and short_hash(event.folder)
        if not key or (isinstance(event, events.Faulted) and "Interrupted" in event.exception):
            return None  # Its script could not be made, or the run was ending.
        is_new = (key, event.name) not in self.all
        if is_new and isinstance(event, events.Faulted) and not event.exception.startswith("Process"):
            return None  # One of its directives raised an error, which is the pipeline's.
        attempt = self.all.setdefault((key, event.name), Attempt(key, event.name))
        if isinstance(event, events.Begun):
            attempt.begun = event
        elif isinstance(event, events.Faulted):
            attempt.folder, attempt.fault, self._faulted[key] = event.folder, event, attempt
        else:
            attempt.folder, attempt.batch_id = event.folder, event.batch_id or attempt.batch_id
            if isinstance(event, events.Queued):
                self._batch_system = _BATCH_SYSTEMS.get(event.executor, event.executor)
            else:
                attempt.completed = event
            attempt.batch_system = attempt.batch_system or (attempt.batch_id and self._batch_system)
        if not attempt.retry_of:
            attempt.retry_of = self._retried_by(attempt, event)
        return attempt

    def _retried_by(self, attempt: Attempt, event: events.Event) -> Attempt | None:
        """Find the failure that an attempt repeats. Its name may differ, since a tag may hold the attempt."""
        is_retry = isinstance(event, events.Begun) and event.how == events.RESUBMITTED
        if not (is_retry or attempt.was_refused):
            return None
        waiting = self._to_retry[step_and_label(attempt.name)[0]]
        others = [each for each in waiting if each is not attempt]
        named = (each for each in others if each.name == attempt.name)
        if found := next(named, others[0] if others and is_retry else None):
            waiting.remove(found)
        return found
