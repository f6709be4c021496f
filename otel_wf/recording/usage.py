"""What a task or command asked for and used. ``None`` means not measured, and is never shown as 0."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span, Value, known


@dataclass(frozen=True, slots=True)
class Usage:
    """What was used. docs/resources.md defines each figure."""

    cpu_s: float | None = None
    cpu_user_s: float | None = None
    cpu_system_s: float | None = None
    peak_memory_bytes: int | None = None  # The whole process tree at one time, shared pages once.
    mean_memory_bytes: int | None = None
    last_memory_bytes: int | None = None  # Only while it runs, or if it was killed.
    peak_rss_bytes: int | None = None  # The summed RSS, which a polling scheduler kills on.
    cgroup_peak_bytes: int | None = None
    oom_kills: int | None = None
    peak_disk_bytes: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    storage_read_bytes: int | None = None
    storage_written_bytes: int | None = None
    gpu_peak_memory_bytes: int | None = None
    gpu_percent: float | None = None  # The mean, where 100 is one whole GPU.
    input_bytes: int | None = None
    staging_s: float | None = None
    partial: bool | None = None  # The figures are the last reading, so lower bounds.
    note: str | None = None  # Why something is missing or partial.

    def attributes(self) -> dict[str, Value]:
        return known({name: getattr(self, field) for field, name in _USAGE.items()})

    @staticmethod
    def of(span: Span) -> "Usage":
        return Usage(**_pick(span, _USAGE))


@dataclass(frozen=True, slots=True)
class Request:
    """What was asked for."""

    cores: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    walltime_s: float | None = None
    accelerators: str | None = None  # Such as "gpu:2" or "gpu:a100:1,fpga:1".

    def attributes(self) -> dict[str, Value]:
        return known({name: getattr(self, field) for field, name in _REQUEST.items()})

    @staticmethod
    def of(span: Span) -> "Request":
        return Request(**_pick(span, _REQUEST))


class CurvePoint(NamedTuple):
    """One point of a task's curve. Levels are the highest since the point before; the rest are totals."""

    elapsed_s: float
    memory_bytes: int | None
    disk_bytes: int | None
    cpu_s: float | None
    read_bytes: int | None
    written_bytes: int | None


def _pick(span: Span, names: dict[str, str]) -> dict[str, Any]:
    return {field: span.attributes[name] for field, name in names.items() if name in span.attributes}


_USAGE = {
    "cpu_s": attr.CPU_TIME,
    "cpu_user_s": attr.CPU_USER,
    "cpu_system_s": attr.CPU_SYSTEM,
    "peak_memory_bytes": attr.MEMORY_PEAK,
    "mean_memory_bytes": attr.MEMORY_MEAN,
    "last_memory_bytes": attr.MEMORY_LAST,
    "peak_rss_bytes": attr.RSS_PEAK,
    "cgroup_peak_bytes": attr.CGROUP_PEAK,
    "oom_kills": attr.OOM_KILLS,
    "peak_disk_bytes": attr.DISK_PEAK,
    "read_bytes": attr.IO_READ,
    "written_bytes": attr.IO_WRITTEN,
    "storage_read_bytes": attr.STORAGE_READ,
    "storage_written_bytes": attr.STORAGE_WRITTEN,
    "gpu_peak_memory_bytes": attr.GPU_MEMORY_PEAK,
    "gpu_percent": attr.GPU_UTILIZATION,
    "input_bytes": attr.INPUT_SIZE,
    "staging_s": attr.STAGING_TIME,
    "partial": attr.USAGE_PARTIAL,
    "note": attr.USAGE_NOTE,
}
_REQUEST = {
    "cores": attr.REQUEST_CORES,
    "memory_bytes": attr.REQUEST_MEMORY,
    "disk_bytes": attr.REQUEST_DISK,
    "walltime_s": attr.REQUEST_WALLTIME,
    "accelerators": attr.REQUEST_ACCELERATORS,
}
