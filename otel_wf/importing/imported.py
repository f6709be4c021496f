"""What an imported file holds, whichever engine wrote it, and what its readers share."""

import re
import shlex
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_wf.base.text import counted
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import memory_evidence, sentences
from otel_wf.diagnosis.rules import diagnose
from otel_wf.importing.cells import Cells, Layout
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Value

if TYPE_CHECKING:  # A table needs none of what examines a work folder.
    from otel_wf.importing.work_folders import Remains

_ATTEMPT, _JOB_ID = map(TaskRecord._fields.index, ("attempt", "job_id"))
_MEANINGS = {126: "a command could not be run", 127: "a command was not found"}
_ADVICE = {
    causes.KILLED: "A scheduler kills for memory or time. Look the job up there.",
    causes.CRASH: "Run its command again by hand, under gdb.",
    causes.COMMAND_NOT_FOUND: "Install the tool, or add it to the step's container or PATH.",
    causes.OUT_OF_MEMORY: "Ask for twice the memory; it died before reaching its peak.",
    causes.TIME_LIMIT: "Ask for more time, unless it hung.",
    causes.CANCELLED: "Run it again.",
    causes.NODE_LOST: "The step is not at fault. Run it again.",
}


class RunEnd(NamedTuple):
    """What an engine says of a whole run, which a table of its tasks does not."""

    failed: bool
    start_ns: int | None = None
    end_ns: int | None = None
    attributes: Mapping[str, Value | None] = {}  # With an exception's, the workflow itself has failed.


class ImportedRun(NamedTuple):
    engine: str
    tasks: Iterator[TaskRecord]  # Read as they are taken, in no order. A bad cell raises ``UserError``.
    notes: list[str]  # Whole once all tasks are taken.
    workflow: str | None = None
    end: RunEnd | None = None
    remains: Mapping[int | None, Callable[[], "Remains"]] = {}  # Of failed tasks, by their ``imported_row``.


class TableKind(NamedTuple):
    """One kind of table that can be imported."""

    engine: str
    layout: Layout
    tasks: Callable[[Cells, list[str]], Iterator[TaskRecord]]  # It adds its notes to the list.
    mark: Set[str]  # A table with all of these columns is of this kind.
    needs: Set[str]  # One with none of these gets the refusal.
    refusal: str


def seconds_between(first_ns: int | None, last_ns: int | None) -> float | None:
    return (last_ns - first_ns) / NS_PER_S if first_ns and last_ns and last_ns >= first_ns else None


def gpus(count: float | None, model: object) -> str | None:
    """Name a task's GPUs as in "gpu:nvidia-a100:4", or give None if it had none."""
    kind = re.sub("[,:]", "-", str(model)) + ":" if model else ""
    return f"gpu:{kind}{count:g}" if count else None


def notes_on_tasks(cached: int, unfinished: int) -> Iterator[str]:
    if cached:
        yield f"{counted(cached, 'cached task')}: ran in an earlier run, so not timed or charged."
    if unfinished:
        yield f"{counted(unfinished, 'unfinished task')} left out."


def as_stopped(task: TaskRecord, advice: str, *, secondary: bool) -> TaskRecord:
    """Give its cause to a task that its engine stopped. That is ``secondary`` if the run had failed."""
    evidence = ("The run was stopped before this task had finished.",)
    task = task._replace(status=kinds.FAILED, cause=causes.CANCELLED, secondary=secondary)
    return task._replace(evidence=evidence, advice=advice)


def with_jobs(tasks: Iterable[TaskRecord], failed: Set[tuple[str, str]] | None) -> Iterator[TaskRecord]:
    """Give a retry the job of the failed attempt of the same name before it. Only those are held back.

    A task whose attempt is 0, for not known, may be a retry if it has the job of a failure, or its step and
    name are among ``failed``. Without ``failed``, it is a first attempt.
    """
    held, failed_jobs = [], set()
    for task in tasks:
        may_be_retry = task.attempt > 1 or (not task.attempt and (task.step, task.name) in (failed or ()))
        if task.failed or may_be_retry or task.job_id in failed_jobs:
            held.append(task)
            failed_jobs.update([task.job_id] if task.failed and task.job_id else [])
        else:
            cells: list[Any] = list(task)  # As _replace does, in a quarter of its time.
            cells[_ATTEMPT], cells[_JOB_ID] = 1, task.job_id or f"row-{task.imported_row}"
            yield TaskRecord._make(cells)
    waiting: dict[tuple[str, str, int], deque[TaskRecord]] = defaultdict(deque)
    for task in sorted(held, key=lambda task: (task.attempt or 1, task.imported_row)):
        failures = waiting[task.step, task.name, task.attempt]
        retried = failures.popleft() if failures and (task.attempt or failed is not None) else None
        joined = task._replace(
            attempt=task.attempt or (retried.attempt + 1 if retried else 1),
            job_id=task.job_id or (retried.job_id if retried else f"row-{task.imported_row}"),
        )
        if task.failed:
            waiting[task.step, task.name, task.attempt and task.attempt + 1].append(joined)
        yield joined


def with_cause(task: TaskRecord) -> TaskRecord:
    """Give a failed task the cause, evidence and advice that its exit status or its state supports."""
    if not task.failed or task.evidence:
        return task
    signal, code = task.signal or signal_in(task.exit_code), task.exit_code
    cause = task.cause or diagnose(Facts(signal=signal, exit_code=code or None)).cause
    meaning = f"it got {signal}" if signal else _MEANINGS.get(code or 0, "the tool's own sign of failure")
    status = f"It ended with exit status {code}: {meaning}." if code else ""
    ending = status or "The file has no exit status for it."
    if state := task.batch_state:
        ending = sentences(f"Slurm has it as {state}.", status or (f"It got {signal}." if signal else ""))
    advice = _ADVICE.get(cause, "Read its log for the tool's own words.")
    if cause == causes.KILLED and task.batch_system == "slurm" and task.batch_id:
        advice = advice.removesuffix(".") + f": {shlex.join(['sacct', '-j', task.batch_id])}"
    evidence = [ending]
    peak, memory, limit_s = task.peak_memory_bytes, task.requested_memory_bytes, task.requested_walltime_s
    if peak and (memory or cause in (causes.KILLED, causes.OUT_OF_MEMORY)):
        evidence += filter(None, [memory_evidence(Facts(peak_rss_bytes=peak, requested_memory_bytes=memory))])
    if task.duration_s and limit_s and task.duration_s >= 0.9 * limit_s:
        evidence.append(f"It had run {format_duration(task.duration_s)} of its {format_duration(limit_s)}.")
    return task._replace(signal=signal, cause=cause, evidence=tuple(evidence), advice=advice)
