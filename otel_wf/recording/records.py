"""A task attempt as the commands and the report see it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.conventions.attribute_fields import attribute_names
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Request, Usage

_request = lru_cache(maxsize=1024)(Request)  # A step's tasks mostly ask for the same.
_REQUESTED = attribute_names(Request)
Cell = str | int | float | bool | None


class TaskRecord(msgspec.Struct, frozen=True, gc=False):
    """One attempt at a task. A job that has run no task, or failed outside one, counts as one too."""

    id: str  # Its span's ID.
    trace_id: str
    job_span_id: str | None
    job_id: str | None  # The engine's own, the same for all attempts.
    name: str
    step: str
    attempt: int
    status: str
    internal: bool  # The engine's own work, such as gathering a scatter's results.
    service: bool
    start_ns: int | None  # None if it never started.
    end_ns: int | None
    issued_ns: int | None
    duration_s: float | None  # So far, if it is running.
    queue_s: float | None  # Only on the first task of a job.
    host: str | None
    batch_system: str | None
    batch_id: str | None
    partition: str | None
    route: str | None
    request: Request
    usage: Usage
    cause: str | None
    program: str | None
    signal: str | None
    exit_code: int | None
    incident: str | None
    label: str | None = None
    reason: str | None = None
    row_number: int = 0  # In the table that it was imported from.
    quiet_s: float | None = None  # For how long it had done nothing, if it is running or has failed.
    reserved_bytes: int | None = None  # Where automatic sizing reserved less than was declared.
    outgrown: bool = False
    next_memory_bytes: int | None = None
    worker_peak_bytes: int | None = None
    heap_bytes: int | None = None
    host_memory_bytes: int | None = None
    worker: str | None = None  # Where a worker runs many jobs.

    @property
    def order(self) -> int:
        """By start. Imported tasks that have none keep their table's order."""
        return (self.start_ns or self.issued_ns or 0) << 60 | self.row_number

    @property
    def title(self) -> str:
        return titled(self.name, self.label)

    @property
    def cores_used(self) -> float | None:
        cpu_s = self.usage.cpu_s
        return cpu_s / self.duration_s if cpu_s is not None and self.duration_s else None

    def __getitem__(self, column: str) -> Cell:
        """One of the public columns of ``otel-wf tasks``."""
        return COLUMNS[column](self)

    def row(self) -> dict[str, Cell]:
        return {column: cell_of(self) for column, cell_of in COLUMNS.items()}

    @staticmethod
    def of(span: Span) -> TaskRecord:
        """From a task span, or from the span of a job that stands in for one."""
        get: Callable[..., Any] = span.attributes.get  # Spelled out and by position, for a million tasks.
        is_task, failure = (
            get(attr.SPAN_TYPE) == kinds.TASK,
            Failure.of(span.attributes) if span.failed else None,
        )
        queue_s, duration_s = get(attr.QUEUE_DURATION), span.duration_s
        if duration_s is None and (last_seen := get(attr.LAST_SEEN)) is not None:
            duration_s = max(0.0, last_seen - span.start_ns / NS_PER_S)
        timed = is_task and not get(attr.UNTIMED)
        issued_ns = None if queue_s is None or not timed else span.start_ns - round(queue_s * NS_PER_S)
        return TaskRecord(
            span.span_id,
            span.trace_id,
            get(attr.JOB_SPAN_ID) if is_task else span.span_id,
            get(attr.JOB_ID),
            get(attr.TASK_NAME) or span.name,
            get(attr.STEP) or span.name,
            get(attr.JOB_ATTEMPT) or 1,
            status_of(span),
            get(attr.INTERNAL, False),
            get(attr.IS_SERVICE, False),
            span.start_ns if timed else None,
            span.end_ns if timed or not is_task else None,
            issued_ns if is_task else span.start_ns,
            duration_s if timed else get(attr.TASK_DURATION),
            queue_s if is_task or not get(attr.JOB_TASKS) else None,
            get(attr.HOST) or get(attr.BATCH_NODE),
            get(attr.BATCH_SYSTEM),
            get(attr.BATCH_JOB_ID),
            get(attr.BATCH_PARTITION),
            get(attr.BATCH_ROUTE),
            _request(*map(get, _REQUESTED)),
            Usage.of(span.attributes),
            failure.cause if failure else None,
            failure.program if failure else None,
            failure.signal if failure else None,
            get(attr.EXIT_CODE),
            failure.incident if failure else None,
            get(attr.LABEL),
            failure.reason if failure else None,
            get(attr.TASK_ROW, 0),
            get(attr.QUIET),
            get(attr.RESERVED_MEMORY),
            get(attr.OUTGROWN, False),
            get(attr.NEXT_MEMORY),
            get(attr.WORKER_PEAK),
            get(attr.HEAP),
            get(attr.HOST_MEMORY),
            get(attr.WORKER_NAME),
        )


def titled(name: str, label: str | None) -> str:
    """A task's name as people read it. Snakemake's and exec's names hold their label already."""
    is_in_name = label in (None, name) or name.endswith(("]", f".{label}"))
    return name if is_in_name else f"{name} ({label})"


def title_of(span: Span) -> str:
    return titled(span.text(attr.TASK_NAME) or span.name, span.text(attr.LABEL))


def status_of(span: Span) -> str:
    if span.end_ns is not None:
        return kinds.FAILED if span.failed else kinds.SUCCEEDED
    waiting = span.type == kinds.JOB and attr.QUEUE_DURATION not in span.attributes
    return kinds.QUEUED if waiting else kinds.RUNNING


_FIRST_COLUMNS = (
    "name", "step", "attempt", "status", "host", "batch_id", "partition", "duration_s", "queue_s",
    "cores_used",
)  # fmt: skip
_USAGE_COLUMNS = tuple(name for name in Usage._fields if name not in ("partial", "note"))
_REQUEST_COLUMNS = Request._fields
_LAST_COLUMNS = (
    "cause", "program", "signal", "exit_code", "incident", "batch_system", "internal", "job_id", "trace_id",
    "id", "label", "reason", "worker",
)  # fmt: skip
COLUMNS: dict[str, Callable[[TaskRecord], Cell]] = {
    **{name: attrgetter(name) for name in _FIRST_COLUMNS},
    **{name: attrgetter(f"usage.{name}") for name in _USAGE_COLUMNS},
    **{f"requested_{name}": attrgetter(f"request.{name}") for name in _REQUEST_COLUMNS},
    "usage_partial": lambda task: bool(task.usage.partial),
    "usage_note": attrgetter("usage.note"),
    "start_time": lambda task: None if task.start_ns is None else task.start_ns / NS_PER_S,
    **{name: attrgetter(name) for name in _LAST_COLUMNS},
    "reserved_memory_bytes": attrgetter("reserved_bytes"),
}
