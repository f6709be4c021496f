"""What one span held and used. ``cost``, the report and the metrics all add up these."""

from collections.abc import Callable
from typing import Any, NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Span

OVERHEAD = "(engine overhead)"
ON_LEADERS_HOST, CACHED = "on_leaders_host", "cached"


class Charge(NamedTuple):
    """What a task or its job held and used, in core-, byte- and GPU-seconds. None is not known."""

    step: str
    label: str | None
    partition: str | None
    is_task: bool
    failed: bool
    is_partial: bool  # What it used is a lower bound.
    cores: float | None
    used_cores: float | None
    memory: float | None
    used_memory: float | None  # Its peak, for as long as it ran: the least request that would do.
    gpus: float | None
    used_gpus: float | None
    queue_s: float | None
    left_out: str | None  # Why it is not to be added up.


def charge_of(span: Span) -> Charge:
    """Charge a task its job's allocation for as long as it ran, and an ended job the rest of its time."""
    get: Callable[..., Any] = span.attributes.get
    is_task, cpu_s, peak = span.type == kinds.TASK, get(attr.CPU_TIME), get(attr.MEMORY_PEAK)
    seconds = _task_s(span) if is_task else None
    held_s = seconds
    if not is_task:
        held_s, cpu_s = _beside_tasks(span)
    elif attr.JOB_SPAN_ID not in span.attributes:  # An import of a scheduler's own account.
        held_s = get(attr.BATCH_ELAPSED, seconds)
    if held_s is not None and attr.BATCH_SHARE in span.attributes:
        held_s = _of_shared_job(span, held_s, is_task)
    cores = get(attr.ALLOCATED_CORES) or get(attr.REQUEST_CORES)
    memory = get(attr.ALLOCATED_MEMORY) or get(attr.RESERVED_MEMORY) or get(attr.REQUEST_MEMORY)
    is_scheduled = attr.ALLOCATED_CORES in span.attributes
    devices = get(attr.BATCH_ACCELERATORS) or (None if is_scheduled else get(attr.REQUEST_ACCELERATORS))
    is_overhead = not is_task or get(attr.INTERNAL)
    busy = get(attr.GPU_UTILIZATION) if is_task else None
    return Charge(
        OVERHEAD if is_overhead else get(attr.STEP) or span.name,
        OVERHEAD if is_overhead else get(attr.LABEL),
        get(attr.BATCH_PARTITION),
        is_task,
        span.failed,
        bool(get(attr.USAGE_PARTIAL)),
        _times(cores, held_s),
        cpu_s,
        _times(memory, held_s),
        _times(peak, seconds) if is_task else _times(None, held_s),
        _times(_gpus_in(devices), held_s) if devices else 0,
        _times(busy and busy / 100, seconds if is_task else held_s) if devices else 0,
        get(attr.QUEUE_DURATION) if is_task or not get(attr.JOB_TASKS) else None,
        ON_LEADERS_HOST if get(attr.BATCH_LOCAL) else CACHED if get(attr.TASK_CACHED) else None,
    )


def _of_shared_job(span: Span, held_s: float, is_task: bool) -> float:
    """Charge a task that shares a batch job its own time as far as its share goes, and its job the rest."""
    share, elapsed_s = span.number(attr.BATCH_SHARE) or 0, span.number(attr.BATCH_ELAPSED)
    if elapsed_s is None:
        return held_s * share
    if is_task:
        return min(held_s, elapsed_s * share)
    return max(0, elapsed_s * share - (span.number(attr.JOB_TASKS_DURATION) or 0))


def _task_s(task: Span) -> float | None:
    if task.flag(attr.UNTIMED):
        return task.number(attr.TASK_DURATION)
    if task.end_ns is None and (last_seen_s := task.number(attr.LAST_SEEN)):
        return max(0, last_seen_s - task.start_ns / NS_PER_S)
    return task.duration_s


def _beside_tasks(job: Span) -> tuple[float | None, float | None]:
    """The time and CPU time of a worker's start and end. A scheduler's whole seconds may put one below 0."""
    queue_s, elapsed_s = job.number(attr.QUEUE_DURATION), job.number(attr.BATCH_ELAPSED)
    if elapsed_s is None and queue_s is None:
        # No worker was heard from. A failed job that never had a node has held nothing.
        return (0, 0) if job.failed and attr.BATCH_NODE not in job.attributes else (None, None)
    if job.integer(attr.JOB_TASKS) and attr.JOB_TASKS_DURATION not in job.attributes:
        return None, None  # Format 1.
    whole_s = (job.duration_s or 0) - (queue_s or 0) if elapsed_s is None else elapsed_s
    whole_s -= job.number(attr.JOB_TASKS_DURATION) or 0
    cpu_s = max(job.number(attr.BATCH_CPU_TIME) or 0, job.number(attr.JOB_CPU_TIME) or 0)
    is_shared = attr.BATCH_SHARE in job.attributes
    beside_s = max(0, cpu_s - (job.number(attr.JOB_TASKS_CPU) or 0)) if cpu_s and not is_shared else None
    if not cpu_s and attr.BATCH_JOB_ID not in job.attributes and not job.failed:
        beside_s = 0  # It had no process of its own.
    return max(0, whole_s) if elapsed_s is None else whole_s, beside_s


def _gpus_in(devices: str) -> int:
    """Count the GPUs in a text such as "gpu:a100:2,fpga:1"."""
    counts = (each.rpartition(":")[2] for each in devices.split(",") if each.partition(":")[0] == "gpu")
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


def _times(level: float | None, seconds: float | None) -> float | None:
    return 0 if seconds == 0 else None if level is None or seconds is None else level * seconds
