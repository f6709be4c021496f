"""A task attempt as one flat record, which is also a row of the task table."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.conventions.attribute_fields import attribute_names
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Request, Usage

Cell = str | int | float | bool | None


class TaskRecord(NamedTuple):
    """One attempt at a task. A job that has run no task, or failed outside one, counts as one too."""

    # These are worked out from the span.
    id: str = ""
    trace_id: str = ""
    job_span_id: str | None = None
    name: Annotated[str, attr.TASK_NAME] = ""
    step: Annotated[str, attr.STEP] = ""
    status: str = kinds.SUCCEEDED
    host: Annotated[str | None, attr.HOST] = None
    start_ns: int | None = None  # None if it never started.
    end_ns: int | None = None
    issued_ns: int | None = None
    start_time: float | None = None
    duration_s: float | None = None  # So far, if it is running.
    queue_s: Annotated[float | None, attr.QUEUE_DURATION] = None  # Only on the first task of a job.
    cores_used: float | None = None
    cause: Annotated[str | None, attr.CAUSE] = None
    program: Annotated[str | None, attr.FAILED_PROGRAM] = None
    signal: Annotated[str | None, attr.SIGNAL] = None
    incident: str | None = None
    reason: Annotated[str | None, attr.REASON] = None
    # The rest are its attributes as they stand.
    cpu_s: Annotated[float | None, attr.CPU_TIME] = None
    cpu_user_s: Annotated[float | None, attr.CPU_USER] = None
    cpu_system_s: Annotated[float | None, attr.CPU_SYSTEM] = None
    peak_memory_bytes: Annotated[int | None, attr.MEMORY_PEAK] = None
    mean_memory_bytes: Annotated[int | None, attr.MEMORY_MEAN] = None
    last_memory_bytes: Annotated[int | None, attr.MEMORY_LAST] = None
    peak_rss_bytes: Annotated[int | None, attr.RSS_PEAK] = None
    cgroup_peak_bytes: Annotated[int | None, attr.CGROUP_PEAK] = None
    oom_kills: Annotated[int | None, attr.OOM_KILLS] = None
    peak_disk_bytes: Annotated[int | None, attr.DISK_PEAK] = None
    read_bytes: Annotated[int | None, attr.IO_READ] = None
    written_bytes: Annotated[int | None, attr.IO_WRITTEN] = None
    storage_read_bytes: Annotated[int | None, attr.STORAGE_READ] = None
    storage_written_bytes: Annotated[int | None, attr.STORAGE_WRITTEN] = None
    gpu_peak_memory_bytes: Annotated[int | None, attr.GPU_MEMORY_PEAK] = None
    gpu_percent: Annotated[float | None, attr.GPU_UTILIZATION] = None
    input_bytes: Annotated[int | None, attr.INPUT_SIZE] = None
    output_bytes: Annotated[int | None, attr.OUTPUT_SIZE] = None
    empty_outputs: Annotated[tuple[str, ...] | None, attr.TASK_OUTPUTS_EMPTY] = None
    cut_outputs: Annotated[tuple[str, ...] | None, attr.TASK_OUTPUTS_CUT] = None
    staging_s: Annotated[float | None, attr.STAGING_TIME] = None
    requested_cores: Annotated[float | None, attr.REQUEST_CORES] = None
    requested_memory_bytes: Annotated[int | None, attr.REQUEST_MEMORY] = None
    requested_disk_bytes: Annotated[int | None, attr.REQUEST_DISK] = None
    requested_walltime_s: Annotated[float | None, attr.REQUEST_WALLTIME] = None
    requested_accelerators: Annotated[str | None, attr.REQUEST_ACCELERATORS] = None
    usage_partial: Annotated[bool, attr.USAGE_PARTIAL] = False
    usage_note: Annotated[str | None, attr.USAGE_NOTE] = None
    job_id: Annotated[str | None, attr.JOB_ID] = None  # The engine's own, the same for all attempts.
    attempt: Annotated[int, attr.JOB_ATTEMPT] = 1
    label: Annotated[str | None, attr.LABEL] = None
    internal: Annotated[bool, attr.INTERNAL] = False  # The engine's own work, such as a scatter's gather.
    service: Annotated[bool, attr.IS_SERVICE] = False
    cached: Annotated[bool, attr.TASK_CACHED] = False  # It ran in an earlier run.
    suspect: Annotated[bool, attr.SUSPECT] = False  # It passed, though a program in it failed.
    secondary: Annotated[bool, attr.SECONDARY] = False  # It failed only because something else did.
    handled: Annotated[bool | None, attr.HANDLED] = None  # It failed, and the workflow was told to go on.
    evidence: Annotated[tuple[str, ...] | None, attr.EVIDENCE] = None
    advice: Annotated[str | None, attr.ADVICE] = None
    work_folder: Annotated[str | None, attr.WORKING_DIRECTORY] = None
    exit_code: Annotated[int | None, attr.EXIT_CODE] = None
    batch_system: Annotated[str | None, attr.BATCH_SYSTEM] = None
    batch_id: Annotated[str | None, attr.BATCH_JOB_ID] = None
    partition: Annotated[str | None, attr.BATCH_PARTITION] = None
    route: Annotated[str | None, attr.BATCH_ROUTE] = None
    batch_state: Annotated[str | None, attr.BATCH_STATE] = None
    allocated_cores: Annotated[float | None, attr.ALLOCATED_CORES] = None
    allocated_accelerators: Annotated[str | None, attr.BATCH_ACCELERATORS] = None
    worker: Annotated[str | None, attr.WORKER_NAME] = None  # Where a worker runs many jobs.
    imported_row: Annotated[int | None, attr.TASK_ROW] = None
    quiet_s: Annotated[float | None, attr.QUIET] = None  # For how long it had done nothing.
    reserved_memory_bytes: Annotated[int | None, attr.RESERVED_MEMORY] = None  # By automatic sizing.
    outgrown: Annotated[bool | None, attr.OUTGROWN] = None
    next_memory_bytes: Annotated[int | None, attr.NEXT_MEMORY] = None
    memory_ceiling_bytes: Annotated[int | None, attr.MEMORY_CEILING] = None
    worker_peak_bytes: Annotated[int | None, attr.WORKER_PEAK] = None
    batch_peak_bytes: Annotated[int | None, attr.BATCH_MEMORY_PEAK] = None  # Of its whole job.
    heap_bytes: Annotated[int | None, attr.HEAP] = None
    host_memory_bytes: Annotated[int | None, attr.HOST_MEMORY] = None
    cpu_model: Annotated[str | None, attr.HOST_CPU] = None
    container_image: Annotated[str | None, attr.CONTAINER_IMAGE] = None
    programs: Annotated[tuple[str, ...] | None, attr.TASK_PROGRAMS] = None
    cwl_step: Annotated[str | None, attr.CWL_STEP] = None
    cwl_tool: Annotated[str | None, attr.CWL_TOOL] = None
    cwl_inputs: Annotated[tuple[str, ...] | None, attr.CWL_INPUTS] = None

    @property
    def failed(self) -> bool:
        return self.status == kinds.FAILED

    @property
    def usage(self) -> Usage:
        return Usage._make((*_usage_cells(self), self.usage_partial or None, self.usage_note))

    @property
    def request(self) -> Request:
        return Request._make(_request_cells(self))

    @property
    def memory_limit_bytes(self) -> int | None:
        """Give the memory that it really had, which automatic sizing may have set below its request."""
        return self.reserved_memory_bytes or self.requested_memory_bytes

    @property
    def order(self) -> tuple[int, int]:
        """Give a key that sorts tasks by start. Imported tasks that have none keep their file's order."""
        return self.start_ns or self.issued_ns or 0, self.imported_row or 0

    @property
    def title(self) -> str:
        return titled(self.name, self.label)

    def row(self) -> dict[str, Cell]:
        """Return the public columns of ``otel-wf tasks``."""
        return {column: getattr(self, column) for column in COLUMNS}

    @staticmethod
    def of(span: Span) -> "TaskRecord":
        """Make the record of a task's span, or of the span of a job that stands in for one."""
        get: Callable[..., Any] = span.attributes.get
        start_ns: int | None = span.start_ns
        end_ns, duration_s, queue_s = span.end_ns, span.duration_s, get(attr.QUEUE_DURATION)
        job_span_id, issued_ns = get(attr.JOB_SPAN_ID), None
        if get(attr.SPAN_TYPE) != kinds.TASK:
            job_span_id, issued_ns, start_ns, duration_s = span.span_id, start_ns, None, None
            queue_s = None if get(attr.JOB_TASKS) else queue_s
        elif get(attr.UNTIMED):
            start_ns, end_ns, duration_s = None, None, get(attr.TASK_DURATION)
        else:
            issued_ns = None if queue_s is None else span.start_ns - round(queue_s * NS_PER_S)
            if end_ns is None and (last_seen := get(attr.LAST_SEEN)) is not None:
                duration_s = max(0.0, last_seen - span.start_ns / NS_PER_S)
        cpu_s = get(attr.CPU_TIME)
        return TaskRecord._make(  # By position, since keywords would double the time of a million.
            (
                span.span_id,
                span.trace_id,
                job_span_id,
                get(attr.TASK_NAME) or span.name,
                get(attr.STEP) or span.name,
                status_of(span),
                get(attr.HOST) or get(attr.BATCH_NODE),
                start_ns,
                end_ns,
                issued_ns,
                start_ns and start_ns / NS_PER_S,
                duration_s,
                queue_s,
                cpu_s / duration_s if cpu_s is not None and duration_s else None,
                *(_NO_FAILURE if span.error is None else map(get, _FAILURE, _UNEXPLAINED)),
                *map(get, _ATTRIBUTES, _DEFAULTS),
            )
        )


@cache
def field_types(kind: type) -> dict[str, type]:
    """Return the plain type of each of a record's fields: ``int`` for ``int | None``."""
    hints = get_type_hints(kind).items()
    plain = {name: get_args(hint)[0] if type(None) in get_args(hint) else hint for name, hint in hints}
    return {name: get_origin(hint) or hint for name, hint in plain.items()}


def titled(name: str, label: str | None) -> str:
    """Return a task's name as people read it. Some engines' names hold their label already."""
    is_in_name = label in (None, name) or name.endswith(("]", f".{label}", f" {label}", f" ({label})"))
    return name if is_in_name else f"{name} ({label})"


def title_of(span: Span) -> str:
    return titled(span.text(attr.TASK_NAME) or span.name, span.text(attr.LABEL))


def status_of(span: Span) -> str:
    if span.end_ns is not None:
        return kinds.SUCCEEDED if span.error is None else kinds.FAILED
    waiting = span.type == kinds.JOB and attr.QUEUE_DURATION not in span.attributes
    return kinds.QUEUED if waiting else kinds.RUNNING


_FAILURE = (attr.CAUSE, attr.FAILED_PROGRAM, attr.SIGNAL, attr.INCIDENT_ID, attr.REASON)
_NO_FAILURE, _UNEXPLAINED = (None,) * len(_FAILURE), (causes.UNKNOWN, None, None, None, None)
_FIRST_COPIED = TaskRecord._fields.index("cpu_s")
_ATTRIBUTES, _DEFAULTS = attribute_names(TaskRecord)[_FIRST_COPIED:], tuple(TaskRecord())[_FIRST_COPIED:]
_USAGE = tuple(name for name in Usage._fields if name not in ("partial", "note"))
_REQUEST = tuple(f"requested_{name}" for name in Request._fields)
_usage_cells, _request_cells = attrgetter(*_USAGE), attrgetter(*_REQUEST)
COLUMNS = (
    "name", "step", "attempt", "status", "host", "batch_id", "partition", "duration_s", "queue_s",
    "cores_used", *_USAGE, *_REQUEST, "usage_partial", "usage_note", "start_time", "cause",
    "program", "signal", "exit_code", "incident", "batch_system", "internal", "job_id", "trace_id", "id",
    "label", "reason", "worker", "reserved_memory_bytes", "cached", "suspect", "output_bytes",
)  # fmt: skip
