"""What a trace file holds, whichever engine wrote it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from otel_wf.base.units import format_duration, format_size
from otel_wf.conventions import attributes as attr, causes
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.rules import diagnose
from otel_wf.recording.span import Value
from otel_wf.recording.usage import Request, Usage

_MEANINGS = {126: "a command could not be run", 127: "a command was not found"}
_ADVICE = {
    causes.KILLED: "A scheduler kills for memory or time. Look the job up there, as with sacct -j.",
    causes.CRASH: "Run its command again by hand, under gdb.",
    causes.COMMAND_NOT_FOUND: "Install the tool, or add it to the step's container or PATH.",
    causes.OUT_OF_MEMORY: "Ask for twice the memory; it died before reaching its peak.",
    causes.TIME_LIMIT: "Ask for more time, unless it hung.",
    causes.CANCELLED: "Run it again.",
    causes.NODE_LOST: "The step is not at fault. Run it again.",
}
shared_request = lru_cache(maxsize=4096)(Request)  # A step's tasks mostly ask for the same.


class ImportedTask(msgspec.Struct, frozen=True, gc=False):
    row: int  # Its place in the order of the file, or of its engine's IDs.
    name: str
    step: str
    failed: bool
    attempt: int | None
    job_id: str | None  # The same for all attempts.
    start_ns: int | None
    duration_s: float | None
    request: Request
    usage: Usage
    exit_code: int | None = None
    signal: str | None = None
    cause: str | None = None
    attributes: Mapping[str, Value | None] = {}  # The rest, as on its span.


@dataclass(frozen=True)
class ImportedRun:
    engine: str
    tasks: Iterator[ImportedTask]  # Read as they are taken, in no order. A bad cell raises ``UserError``.
    notes: list[str]  # Whole once all tasks are taken.


def with_jobs(
    tasks: Iterable[ImportedTask], may_be_retry: Callable[[ImportedTask], bool] | None
) -> Iterator[ImportedTask]:
    """Give a retry the job of the failed attempt of the same name before it. Only those are held back.

    ``may_be_retry`` is for tasks without an attempt's number. Without it, they are first attempts.
    """
    held, failed_jobs = [], set()
    for task in tasks:
        if (
            task.failed
            or (task.attempt or 1) > 1
            or task.job_id in failed_jobs
            or (not task.attempt and may_be_retry and may_be_retry(task))
        ):
            held.append(task)
            failed_jobs.update([task.job_id] if task.failed and task.job_id else [])
        else:
            yield replace(task, attempt=1, job_id=task.job_id or f"row-{task.row}")
    waiting: dict[tuple[str, str, int | None], deque[ImportedTask]] = defaultdict(deque)
    for task in sorted(held, key=lambda task: (task.attempt or 1, task.row)):
        failures = waiting[task.step, task.name, task.attempt]
        retried = failures.popleft() if failures and (task.attempt or may_be_retry) else None
        joined = replace(
            task,
            attempt=task.attempt or ((retried.attempt or 1) + 1 if retried else 1),
            job_id=task.job_id or (retried.job_id if retried else f"row-{task.row}"),
        )
        if task.failed:
            waiting[task.step, task.name, task.attempt and task.attempt + 1].append(joined)
        yield joined


def with_cause(task: ImportedTask) -> ImportedTask:
    """What a failure's exit status says by itself."""
    if not task.failed or attr.EVIDENCE in task.attributes:
        return task
    facts = Facts(signal=task.signal or signal_in(task.exit_code), exit_code=task.exit_code or None)
    cause, code = task.cause or diagnose(facts).cause, task.exit_code
    meaning = (
        f"it got {facts.signal}"
        if facts.signal
        else _MEANINGS.get(code or 0, "the tool's own sign of failure")
    )
    ending = (
        f"It ended with exit status {code}: {meaning}." if code else "The file has no exit status for it."
    )
    if state := task.attributes.get(attr.BATCH_STATE):
        ending = f"Slurm has it as {state}." + (
            f" {ending}" if code else f" It got {facts.signal}." if facts.signal else ""
        )
    limits = _near_limits(task)
    advice = _ADVICE.get(cause, "Read its log for the tool's own words.")
    said = {attr.EVIDENCE: (ending, *limits, *work_folder(task)), attr.ADVICE: advice}
    return replace(task, signal=facts.signal, cause=cause, attributes={**task.attributes, **said})


def work_folder(task: ImportedTask) -> list[str]:
    folder = task.attributes.get(attr.WORKING_DIRECTORY)
    return [f"Its work folder, with .command.err and .command.sh, is {folder}"] if folder else []


def _near_limits(task: ImportedTask) -> Iterator[str]:
    peak, request = task.usage.peak_memory_bytes, task.request
    if peak and request.memory_bytes:
        yield f"Highest memory reading: {format_size(peak)} of {format_size(request.memory_bytes)} requested."
    if task.duration_s and request.walltime_s and task.duration_s >= 0.9 * request.walltime_s:
        yield f"It had run {format_duration(task.duration_s)} of its {format_duration(request.walltime_s)}."
