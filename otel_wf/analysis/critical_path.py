"""The chain of jobs that decided when the run ended: each one's last-finishing predecessor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span


@dataclass(frozen=True)
class CriticalPath:
    tasks: tuple[TaskRecord, ...]  # First to last.
    length_s: float
    running_s: float
    queued_s: float
    broken: bool  # Its first job waited for something that has no link, as after a restart.

    @property
    def between_s(self) -> float:
        """Neither queued nor running: the engine noticing that a job ended, and issuing the next."""
        return max(0.0, self.length_s - self.running_s - self.queued_s)


class JobEnds:
    """Takes tasks one at a time. Jobs are known by their ID's hash, which is half the size."""

    def __init__(self) -> None:
        self._ended_ns: dict[int, int] = {}
        self._services: set[int] = set()

    def add(self, task: TaskRecord) -> None:
        if (seen_ns := last_seen_ns(task)) is not None:
            job = job_of(task)
            self._ended_ns[job] = max(seen_ns, self._ended_ns.get(job, seen_ns))
            if task.service:
                self._services.add(job)

    def chain(self, jobs: Iterable[Span]) -> list[int]:
        """First to last. Empty if no task has times, or there are several jobs and no links between them."""
        ended_ns, has_links = self._ended_ns, False
        waited_for: dict[int, int] = {}
        for job in jobs:
            earlier = [hash(link.span_id) for link in job.links if link.type in _WAITS]
            has_links |= bool(earlier)
            if known := [each for each in earlier if each in ended_ns]:
                waited_for[hash(job.span_id)] = max(known, key=ended_ns.__getitem__)
        # A service ends after its clients because of them, so it decides nothing.
        last = max(
            (job for job in ended_ns if job not in self._services), key=ended_ns.__getitem__, default=None
        )
        chain: dict[int, None] = {}
        while last is not None and last not in chain and (has_links or len(ended_ns) == 1):
            chain[last], last = None, waited_for.get(last)
        return list(reversed(chain))

    def path(self, chain: Sequence[int], tasks: Iterable[TaskRecord]) -> CriticalPath | None:
        """``tasks`` must include those of the chain's jobs."""
        place = {job: number for number, job in enumerate(chain)}
        members = (task for task in tasks if job_of(task) in place and last_seen_ns(task) is not None)
        path = sorted(members, key=lambda task: (place[job_of(task)], last_seen_ns(task)))
        if not path:
            return None
        began_ns = path[0].issued_ns or path[0].start_ns or self._ended_ns[chain[0]]
        return CriticalPath(
            tasks=tuple(path),
            length_s=(self._ended_ns[chain[-1]] - began_ns) / NS_PER_S,
            running_s=sum(task.duration_s or 0.0 for task in path),
            queued_s=sum(task.queue_s or 0.0 for task in path),
            broken=min(self._ended_ns.values()) < began_ns,
        )


def job_of(task: TaskRecord) -> int:
    return hash(task.job_span_id or task.id)


def last_seen_ns(task: TaskRecord) -> int | None:
    """Its end or, if it has none, its last sign of life."""
    if task.end_ns is not None or task.start_ns is None:
        return task.end_ns
    return task.start_ns + round((task.duration_s or 0.0) * NS_PER_S)


_WAITS = (kinds.DEPENDS_ON, kinds.RETRY_OF)
