"""What a trace file holds, whichever engine wrote it."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.rules import diagnose
from otel_wf.recording.span import Value
from otel_wf.recording.usage import Request, Usage


@dataclass(frozen=True, slots=True)
class ImportedTask:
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
    attributes: Mapping[str, Value | None] = field(default_factory=dict)  # The rest, as on its span.


@dataclass(frozen=True)
class ImportedRun:
    engine: str
    tasks: Sequence[ImportedTask]
    notes: tuple[str, ...]


def with_jobs(tasks: Sequence[ImportedTask], *, infer_attempts: bool) -> list[ImportedTask]:
    """Give a retry the job of the failed attempt of the same name before it."""
    waiting: dict[tuple[str, str, int | None], deque[ImportedTask]] = defaultdict(deque)
    joined = list(tasks)
    for index in sorted(range(len(tasks)), key=lambda index: tasks[index].attempt or 1):
        task = tasks[index]
        failures = waiting[task.step, task.name, task.attempt]
        retried = failures.popleft() if failures and (task.attempt or infer_attempts) else None
        joined[index] = replace(
            task,
            attempt=task.attempt or ((retried.attempt or 1) + 1 if retried else 1),
            job_id=task.job_id or (retried.job_id if retried else f"row-{index + 1}"),
        )
        if task.failed:
            waiting[task.step, task.name, task.attempt and task.attempt + 1].append(joined[index])
    return joined


def with_cause(task: ImportedTask) -> ImportedTask:
    """What a failure's exit status says by itself."""
    if not task.failed or task.cause:
        return task
    facts = Facts(signal=task.signal or signal_in(task.exit_code), exit_code=task.exit_code or None)
    return replace(task, signal=facts.signal, cause=diagnose(facts).cause)
