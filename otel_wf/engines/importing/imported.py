"""What a trace file holds, whichever engine wrote it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.rules import diagnose
from otel_wf.recording.span import Value
from otel_wf.recording.usage import Request, Usage

shared_request = lru_cache(maxsize=4096)(Request)  # A step's tasks mostly ask for the same.


class ImportedTask(msgspec.Struct, frozen=True):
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
    if not task.failed or task.cause:
        return task
    facts = Facts(signal=task.signal or signal_in(task.exit_code), exit_code=task.exit_code or None)
    return replace(task, signal=facts.signal, cause=diagnose(facts).cause)
