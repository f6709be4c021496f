"""What sizing needs of a task, in few enough bytes to hold a million."""

import sys

import msgspec

from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Request


class Observed(msgspec.Struct, frozen=True, gc=False):
    order: int
    status: str
    cause: str | None
    job: int | None  # A hash of its job's ID, as the next is of its name.
    name: int
    batch_system: str | None
    has_partition: bool
    has_cgroup: bool
    request: Request
    duration_s: float | None
    cores_used: float | None
    peak_memory_bytes: int | None
    peak_rss_bytes: int | None
    peak_disk_bytes: int | None
    input_bytes: int | None
    partial: bool | None
    reason: str | None
    outgrown: bool
    next_memory_bytes: int | None
    heap_bytes: int | None

    @staticmethod
    def of(task: TaskRecord, run: str = "") -> "Observed":
        """Two runs may use one job ID, and a success in one does not explain a failure in the other."""
        usage = task.usage
        return Observed(
            task.order,
            task.status,
            task.cause and sys.intern(task.cause),
            hash((run, task.job_id)) if task.job_id else None,
            hash(task.name),
            task.batch_system and sys.intern(task.batch_system),
            bool(task.partition),
            usage.cgroup_peak_bytes is not None,
            task.request,
            # The time for which a task hung is no need of its step's.
            task.duration_s and max(0, task.duration_s - (task.quiet_s or 0)),
            task.cores_used,
            usage.peak_memory_bytes and max(usage.peak_memory_bytes, task.worker_peak_bytes or 0),
            usage.peak_rss_bytes,
            usage.peak_disk_bytes,
            usage.input_bytes,
            usage.partial,
            task.reason,
            task.outgrown,
            task.next_memory_bytes,
            task.heap_bytes,
        )
