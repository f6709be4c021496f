"""The chain of jobs that decided when the run ended: each one's last-finishing predecessor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span
from otel_wf.units import NS_PER_S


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


def critical_path(tasks: Sequence[TaskRecord], jobs: Iterable[Span]) -> CriticalPath | None:
    """None if it is unknown: no task has times, or there are several jobs and no links between them."""
    tasks_of: dict[str, list[TaskRecord]] = {}
    ended_ns: dict[str, int] = {}
    for task in tasks:
        if (seen_ns := last_seen_ns(task)) is not None:
            job_id = task.job_span_id or task.id
            tasks_of.setdefault(job_id, []).append(task)
            ended_ns[job_id] = max(seen_ns, ended_ns.get(job_id, seen_ns))
    waited_for = {
        job.span_id: earlier
        for job in jobs
        if (earlier := [link.span_id for link in job.links if link.type in _WAITS])
    }
    # A service ends after its clients because of them, so it decides nothing.
    ends = [job_id for job_id, members in tasks_of.items() if not members[0].service]
    if not ends or (len(tasks_of) > 1 and not waited_for):
        return None

    chain: dict[str, None] = {}
    while ends:
        last = max(ends, key=ended_ns.__getitem__)
        chain[last] = None
        ends = [job_id for job_id in waited_for.get(last, ()) if job_id in ended_ns and job_id not in chain]
    path = [
        task
        for job_id in reversed(chain)
        for task in sorted(tasks_of[job_id], key=lambda task: last_seen_ns(task) or 0)
    ]
    began_ns = path[0].issued_ns or path[0].start_ns or ended_ns[last]
    return CriticalPath(
        tasks=tuple(path),
        length_s=(ended_ns[next(iter(chain))] - began_ns) / NS_PER_S,
        running_s=sum(task.duration_s or 0.0 for task in path),
        queued_s=sum(task.queue_s or 0.0 for task in path),
        broken=min(ended_ns.values()) < began_ns,
    )


def last_seen_ns(task: TaskRecord) -> int | None:
    """Its end or, if it has none, its last sign of life."""
    if task.end_ns is not None or task.start_ns is None:
        return task.end_ns
    return task.start_ns + round((task.duration_s or 0.0) * NS_PER_S)


_WAITS = (kinds.DEPENDS_ON, kinds.RETRY_OF)
