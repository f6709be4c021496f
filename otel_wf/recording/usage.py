"""What a task or command asked for and used. ``None`` means not measured, and is never shown as 0."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.conventions.attribute_fields import as_attributes, from_attributes

MOST_POINTS = 400  # Of a curve, however long its task runs.


class Usage(NamedTuple):
    """What a task or a command used. docs/reference/usage.md defines each figure."""

    cpu_s: Annotated[float | None, attr.CPU_TIME] = None
    cpu_user_s: Annotated[float | None, attr.CPU_USER] = None
    cpu_system_s: Annotated[float | None, attr.CPU_SYSTEM] = None
    peak_memory_bytes: Annotated[int | None, attr.MEMORY_PEAK] = None  # Shared pages count once.
    mean_memory_bytes: Annotated[int | None, attr.MEMORY_MEAN] = None
    last_memory_bytes: Annotated[int | None, attr.MEMORY_LAST] = None  # If running or killed.
    peak_rss_bytes: Annotated[int | None, attr.RSS_PEAK] = None  # Summed, as schedulers do.
    cgroup_peak_bytes: Annotated[int | None, attr.CGROUP_PEAK] = None
    oom_kills: Annotated[int | None, attr.OOM_KILLS] = None
    peak_disk_bytes: Annotated[int | None, attr.DISK_PEAK] = None
    read_bytes: Annotated[int | None, attr.IO_READ] = None
    written_bytes: Annotated[int | None, attr.IO_WRITTEN] = None
    storage_read_bytes: Annotated[int | None, attr.STORAGE_READ] = None
    storage_written_bytes: Annotated[int | None, attr.STORAGE_WRITTEN] = None
    gpu_peak_memory_bytes: Annotated[int | None, attr.GPU_MEMORY_PEAK] = None
    gpu_percent: Annotated[float | None, attr.GPU_UTILIZATION] = None  # 100 is one whole GPU.
    input_bytes: Annotated[int | None, attr.INPUT_SIZE] = None
    staging_s: Annotated[float | None, attr.STAGING_TIME] = None
    partial: Annotated[bool | None, attr.USAGE_PARTIAL] = None  # The last reading, so lower bounds.
    note: Annotated[str | None, attr.USAGE_NOTE] = None  # Why something is missing or partial.

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> "Usage":
        return from_attributes(Usage, attributes)

    def attributes(self) -> dict[str, Any]:
        return as_attributes(self)


class Request(NamedTuple):
    """What a task asked its engine or scheduler for."""

    cores: Annotated[float | None, attr.REQUEST_CORES] = None
    memory_bytes: Annotated[int | None, attr.REQUEST_MEMORY] = None
    disk_bytes: Annotated[int | None, attr.REQUEST_DISK] = None
    walltime_s: Annotated[float | None, attr.REQUEST_WALLTIME] = None
    accelerators: Annotated[str | None, attr.REQUEST_ACCELERATORS] = None  # Such as "gpu:a100:1".

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> "Request":
        return from_attributes(Request, attributes)

    def attributes(self) -> dict[str, Any]:
        return as_attributes(self)


class CurvePoint(NamedTuple):
    """One point of a task's curve. Levels are the highest since the point before; the rest are totals."""

    elapsed_s: float
    memory_bytes: int | None
    disk_bytes: int | None
    cpu_s: float | None
    read_bytes: int | None
    written_bytes: int | None


def thinned(points: Sequence[CurvePoint], most: int = MOST_POINTS) -> list[CurvePoint]:
    """Keep at most ``most`` points, spread evenly in time, with the peaks and the final totals."""
    ordered = sorted(points, key=lambda point: point.elapsed_s)
    if len(ordered) <= most:
        return ordered
    width_s = (ordered[-1].elapsed_s or 1.0) / most
    buckets: dict[int, CurvePoint] = {}
    for point in ordered:
        index = min(int(point.elapsed_s / width_s), most - 1)
        earlier = buckets.get(index, point)
        memory_bytes = _higher(earlier.memory_bytes, point.memory_bytes)
        disk_bytes = _higher(earlier.disk_bytes, point.disk_bytes)
        buckets[index] = point._replace(memory_bytes=memory_bytes, disk_bytes=disk_bytes)
    return list(buckets.values())


def _higher(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else max(first, second)


def report_interval_s(elapsed_s: float) -> float:
    """Say how often a worker writes a running task's usage."""
    return 1 if elapsed_s < 30 else 5 if elapsed_s < 600 else 15 if elapsed_s < 3600 else 60
