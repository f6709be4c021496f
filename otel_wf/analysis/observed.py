"""What sizing needs of a task, in few enough bytes to hold a million."""

import math
import pickle
import sys
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

import msgspec

from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Request

_CHUNK_TASKS = 200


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


class PackedTasks:
    """One step's, in a quarter of the room. Unpacked, they lie side by side, which the CPU's cache needs."""

    def __init__(self) -> None:
        self.first_order: float = math.inf
        self._chunks: list[bytes] = []
        self._latest: list[Observed] = []

    def append(self, task: Observed) -> None:
        if task.order < self.first_order:
            self.first_order = task.order
        self._latest.append(task)
        if len(self._latest) == _CHUNK_TASKS:
            self._chunks.append(pickle.dumps(self._latest))
            self._latest = []

    def __iter__(self) -> Iterator[Observed]:
        return chain(chain.from_iterable(map(pickle.loads, self._chunks)), self._latest)

    def in_order(self) -> list[Observed]:
        return sorted(self, key=attrgetter("order"))
