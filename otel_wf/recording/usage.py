"""What a task or command asked for and used. ``None`` means not measured, and is never shown as 0."""

from typing import NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.conventions.fields import FromAttributes, attribute


class Usage(FromAttributes):
    """What was used. docs/resources.md defines each figure."""

    cpu_s: float | None = attribute(attr.CPU_TIME)
    cpu_user_s: float | None = attribute(attr.CPU_USER)
    cpu_system_s: float | None = attribute(attr.CPU_SYSTEM)
    peak_memory_bytes: int | None = attribute(attr.MEMORY_PEAK)  # The whole tree, shared pages once.
    mean_memory_bytes: int | None = attribute(attr.MEMORY_MEAN)
    last_memory_bytes: int | None = attribute(attr.MEMORY_LAST)  # While it runs, or if it was killed.
    peak_rss_bytes: int | None = attribute(attr.RSS_PEAK)  # Summed, as a polling scheduler kills on.
    cgroup_peak_bytes: int | None = attribute(attr.CGROUP_PEAK)
    oom_kills: int | None = attribute(attr.OOM_KILLS)
    peak_disk_bytes: int | None = attribute(attr.DISK_PEAK)
    read_bytes: int | None = attribute(attr.IO_READ)
    written_bytes: int | None = attribute(attr.IO_WRITTEN)
    storage_read_bytes: int | None = attribute(attr.STORAGE_READ)
    storage_written_bytes: int | None = attribute(attr.STORAGE_WRITTEN)
    gpu_peak_memory_bytes: int | None = attribute(attr.GPU_MEMORY_PEAK)
    gpu_percent: float | None = attribute(attr.GPU_UTILIZATION)  # The mean, where 100 is one whole GPU.
    input_bytes: int | None = attribute(attr.INPUT_SIZE)
    staging_s: float | None = attribute(attr.STAGING_TIME)
    partial: bool | None = attribute(attr.USAGE_PARTIAL)  # The last reading, so lower bounds.
    note: str | None = attribute(attr.USAGE_NOTE)  # Why something is missing or partial.


class Request(FromAttributes):
    """What was asked for."""

    cores: float | None = attribute(attr.REQUEST_CORES)
    memory_bytes: int | None = attribute(attr.REQUEST_MEMORY)
    disk_bytes: int | None = attribute(attr.REQUEST_DISK)
    walltime_s: float | None = attribute(attr.REQUEST_WALLTIME)
    accelerators: str | None = attribute(attr.REQUEST_ACCELERATORS)  # Such as "gpu:a100:1,fpga:1".


class CurvePoint(NamedTuple):
    """One point of a task's curve. Levels are the highest since the point before; the rest are totals."""

    elapsed_s: float
    memory_bytes: int | None
    disk_bytes: int | None
    cpu_s: float | None
    read_bytes: int | None
    written_bytes: int | None


def report_interval_s(elapsed_s: float) -> float:
    """How often a worker writes a running task's usage."""
    return 1 if elapsed_s < 30 else 5 if elapsed_s < 600 else 15 if elapsed_s < 3600 else 60
