"""Follows each attempt at a task through the log's entries, and ties each retry to the attempt before it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

_BEGUN = re.compile(r"\[(\w\w/\w{6})\] (Submitted|Re-submitted|Cached) process > (.*)")
_QUEUED = re.compile(r"\[(\w+)\] submitted process (.*) > jobId: (.*?); workDir: (.*)")
_COMPLETED = re.compile(
    r"Task completed > TaskHandler\[(?:jobId: (?:null|(.*?)); )?id: \d+; name: (.*?); status: \w+; "
    r"exit: (?:-|(-?\d+)); error: (?:-|(.*)); workDir: (.*?)(?: started: .*; exited: .*)?\]",
    re.DOTALL,
)
_FAULTED = re.compile(
    r"Handling unexpected condition for\n  task: name=(.*); work-dir=(.*)\n  error \[(?:\w+\.)*(.*?)\]: (.*)"
)
_DECIDED = re.compile(
    r"\[(\w\w/\w{6})\] NOTE: .* -- (?:(Error is ignored)|Execution is retried.*)", re.DOTALL
)
_BATCH_SYSTEMS = {
    **dict.fromkeys(("sge", "uge", "crg"), "grid_engine"),
    **dict.fromkeys(("pbs", "pbspro"), "torque"),
    "condor": "htcondor",
}


@dataclass(eq=False)
class Attempt:
    """What the log has said so far of one attempt at a task. Its times are the log's stamps."""

    hash: str  # The start of its work folder's name, as "ab/cdef12".
    name: str
    retry_of: "Attempt | None" = None
    folder: str | None = None  # A path, or a URL.
    batch_system: str | None = None
    batch_id: str | None = None
    begun: str | None = None  # When it was submitted, or found in the cache.
    ended: str | None = None
    is_cached: bool = False
    is_completed: bool = False  # Its executor has seen it end. Nextflow then looks for its outputs.
    exit_code: int | None = None
    error: str = ""  # Its executor's, such as the local one's time limit.
    exception: str | None = None  # Nextflow counts it as failed, even if it exited well or never ran.
    message: str = ""  # That exception's.
    is_ignored: bool = False
    is_decided: bool = False  # The run goes on after its failure, which is either ignored or retried.
    row: dict[str, Any] = field(default_factory=dict)  # From Nextflow's cache or trace, if that was read.

    @property
    def number(self) -> int:
        return self.retry_of.number + 1 if self.retry_of else 1

    @property
    def job_id(self) -> str:
        """Give an ID that all attempts at the task share. Two tasks may have one name."""
        return self.retry_of.job_id if self.retry_of else f"{self.hash} {self.name}"

    @property
    def has_failed(self) -> bool:
        return bool(self.exception or self.error or self.exit_code)

    @property
    def is_over_time(self) -> bool:
        """True if the local executor stopped it. That may fail in asking the dying process for its status."""
        return bool(re.search("exceeded running time limit|process hasn't exited", self.error))

    @property
    def was_refused(self) -> bool:
        """True if its executor would not take it."""
        return self.exception is not None and not (self.begun or self.is_completed)


class Attempts:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Attempt] = {}  # By hash and name, in the order of the log.
        self.by_folder: dict[str, Attempt] = {}  # Filled by whoever finds their folders.
        self._faulted: dict[str, Attempt] = {}
        self._to_retry: dict[str, list[Attempt]] = defaultdict(list)  # By step.
        self._batch_system: str | None = None  # Of a job array, only the whole is logged as queued.

    def take(self, stamp: str, entry: str) -> Attempt | None:
        """Add an entry of the log to its attempt, and return that if it has begun, ended or been judged."""
        attempt = None
        if found := _BEGUN.fullmatch(entry):
            start, how, name = found.groups()
            attempt = self.all.setdefault((start, name), Attempt(start, name))
            attempt.begun = stamp
            if how == "Cached":
                attempt.is_cached, attempt.ended = True, stamp
            elif how == "Re-submitted":
                self._tie_to_its_failure(attempt)
        elif found := _QUEUED.fullmatch(entry):  # This comes just before it is logged as submitted.
            executor, name, batch_id, folder = found.groups()
            self._batch_system = _BATCH_SYSTEMS.get(executor.lower(), executor.lower())
            self._in_folder(folder, name, batch_id)
        elif found := _COMPLETED.fullmatch(entry):
            batch_id, name, code, error, folder = found.groups()
            attempt = self._in_folder(folder, name, batch_id)
            attempt.is_completed, attempt.ended = True, stamp
            attempt.exit_code, attempt.error = int(code) if code else None, error or ""
        elif found := _FAULTED.fullmatch(entry):
            attempt = self._take_fault(stamp, *found.groups())
        elif (found := _DECIDED.fullmatch(entry)) and (attempt := self._faulted.pop(found[1], None)):
            attempt.is_decided, attempt.is_ignored = True, bool(found[2])
            if not attempt.is_ignored:
                self._to_retry[step_and_label(attempt.name)[0]].append(attempt)
        return attempt

    def _take_fault(self, stamp: str, name: str, folder: str, exception: str, message: str) -> Attempt | None:
        if folder == "null" or "Interrupted" in exception:
            return None  # Its script could not be made, or the run was ending.
        if (_hash_of(folder), name) not in self.all and not exception.startswith("Process"):
            return None  # One of its directives raised an error, which is the pipeline's.
        attempt = self._faulted[_hash_of(folder)] = self._in_folder(folder, name, None)
        attempt.exception, attempt.message, attempt.ended = exception, message, attempt.ended or stamp
        if attempt.was_refused:
            self._tie_to_its_failure(attempt)
        return attempt

    def _in_folder(self, folder: str, name: str, batch_id: str | None) -> Attempt:
        attempt = self.all.setdefault((start := _hash_of(folder), name), Attempt(start, name))
        attempt.folder, attempt.batch_id = folder, batch_id or attempt.batch_id
        attempt.batch_system = attempt.batch_system or (attempt.batch_id and self._batch_system)
        return attempt

    def _tie_to_its_failure(self, attempt: Attempt) -> None:
        """Find the failure that an attempt repeats. Its name may differ, since a tag may hold the attempt."""
        waiting = self._to_retry[step_and_label(attempt.name)[0]]
        others = [each for each in waiting if each is not attempt]
        # The log does not say whether a refused attempt is a retry, so only its name can.
        fitting = [each for each in others if each.name == attempt.name] or (others if attempt.begun else [])
        if fitting and not attempt.retry_of:
            attempt.retry_of = fitting[0]
            waiting.remove(fitting[0])


def step_and_label(name: str) -> tuple[str, str | None]:
    """Split a name such as "ALIGN (s1)". A number is no label, since Nextflow numbers tasks without a tag."""
    step, _, rest = name.partition(" (")
    tag = rest.removesuffix(")")
    return step, None if tag.isdecimal() else tag or None


def _hash_of(folder: str) -> str:
    path = PurePosixPath(folder)
    return f"{path.parent.name}/{path.name[:6]}"
