"""What one span held and used. ``cost``, the report and the metrics all add up these."""

from collections.abc import Callable
from typing import Any, NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Span

OVERHEAD = "(engine overhead)"
ON_LEADERS_HOST, CACHED = "on_leaders_host", "cached"
_Get = Callable[..., Any]  # It reads one of a span's attributes.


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
    get: _Get = span.attributes.get  # A span's typed readers would double the time of a million.
    if is_task := get(attr.SPAN_TYPE) == kinds.TASK:
        ran_s, cpu_s = _task_s(span), get(attr.CPU_TIME)
        # A task with no job is an import of a scheduler's own account.
        held_s = get(attr.BATCH_ELAPSED, ran_s) if get(attr.JOB_SPAN_ID) is None else ran_s
    else:
        held_s, cpu_s = _beside_tasks(span, get)
    if held_s is not None and (share := get(attr.BATCH_SHARE)) is not None:
        held_s = _of_shared_job(get, held_s, share, is_task)
    used_s, allocated = ran_s if is_task else held_s, get(attr.ALLOCATED_CORES)
    peak, busy = (get(attr.MEMORY_PEAK), get(attr.GPU_UTILIZATION)) if is_task else (None, None)
    memory = get(attr.ALLOCATED_MEMORY) or get(attr.RESERVED_MEMORY) or get(attr.REQUEST_MEMORY)
    devices = get(attr.BATCH_ACCELERATORS) or (get(attr.REQUEST_ACCELERATORS) if allocated is None else None)
    is_overhead = not is_task or get(attr.INTERNAL)
    return Charge(
        OVERHEAD if is_overhead else get(attr.STEP) or span.name,
        OVERHEAD if is_overhead else get(attr.LABEL),
        get(attr.BATCH_PARTITION),
        is_task,
        span.error is not None,
        get(attr.USAGE_PARTIAL, False),
        _times(allocated or get(attr.REQUEST_CORES), held_s),
        cpu_s,
        _times(memory, held_s),
        _times(peak, used_s),
        _times(_gpus_in(devices), held_s) if devices else 0,
        _times(busy and busy / 100, used_s) if devices else 0,
        get(attr.QUEUE_DURATION) if is_task or not get(attr.JOB_TASKS) else None,
        ON_LEADERS_HOST if get(attr.BATCH_LOCAL) else CACHED if get(attr.TASK_CACHED) else None,
    )


def _of_shared_job(get: _Get, held_s: float, share: float, is_task: bool) -> float:
    """Charge a task that shares a batch job its own time as far as its share goes, and its job the rest."""
    if get(attr.BATCH_ELAPSED) is None:
        return held_s * share
    share_s: float = get(attr.BATCH_ELAPSED) * share
    return min(held_s, share_s) if is_task else max(0, share_s - float(get(attr.JOB_TASKS_DURATION, 0)))


def _task_s(task: Span) -> float | None:
    if task.flag(attr.UNTIMED):
        return task.number(attr.TASK_DURATION)
    if task.end_ns is None and (last_seen_s := task.number(attr.LAST_SEEN)):
        return max(0, last_seen_s - task.start_ns / NS_PER_S)
    return task.duration_s


def _beside_tasks(job: Span, get: _Get) -> tuple[float | None, float | None]:
    """Give the time and CPU time of a worker's start and end. Whole seconds may put the first below 0."""
    queue_s, elapsed_s = get(attr.QUEUE_DURATION), get(attr.BATCH_ELAPSED)
    if elapsed_s is None and queue_s is None:
        # No worker was heard from. A failed job that never had a node has held nothing.
        return (0, 0) if job.failed and get(attr.BATCH_NODE) is None else (None, None)
    if (tasks_s := get(attr.JOB_TASKS_DURATION)) is None and get(attr.JOB_TASKS):
        return None, None  # Format 1.
    if elapsed_s is None:
        held_s = max(0, (job.duration_s or 0) - queue_s - (tasks_s or 0))
    else:
        held_s = elapsed_s - (tasks_s or 0)
    if cpu_s := max(get(attr.BATCH_CPU_TIME, 0), get(attr.JOB_CPU_TIME, 0)):
        return held_s, max(0, cpu_s - get(attr.JOB_TASKS_CPU, 0)) if get(attr.BATCH_SHARE) is None else None
    return held_s, 0 if get(attr.BATCH_JOB_ID) is None and not job.failed else None  # It had no process.


def _gpus_in(devices: str) -> int:
    """Count the GPUs in a text such as "gpu:a100:2,fpga:1"."""
    counts = (each.rpartition(":")[2] for each in devices.split(",") if each.partition(":")[0] == "gpu")
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


def _times(level: float | None, seconds: float | None) -> float | None:
    return 0 if seconds == 0 else None if level is None or seconds is None else level * seconds
