"""The chain of jobs that decided when the run ended: each one's last-finishing predecessor."""

from typing import NamedTuple

from otel_wf.analysis.task_table import TaskTable
from otel_wf.base.units import NS_PER_S
from otel_wf.recording.records import TaskRecord

_JOB = "hash(coalesce(job_span_id, id))"  # It takes a quarter of the room of the ID.
_SEEN_NS = "coalesce(end_ns, start_ns + (coalesce(duration_s, 0) * 1e9)::BIGINT)"  # Or its last sign of life.
_JOB_ENDS = f"""
    CREATE OR REPLACE TABLE job_ends AS
    SELECT {_JOB} AS job, max({_SEEN_NS}) AS ended_ns, bool_or(service) AS service, min(place) AS place
    FROM tasks WHERE {_SEEN_NS} IS NOT NULL GROUP BY ALL
"""
# A service ends after its clients because of them, so it decides nothing.
_LAST_JOB = """
    SELECT job, ended_ns, (SELECT min(ended_ns) FROM job_ends) FROM job_ends
    WHERE NOT service AND (EXISTS (FROM waits) OR (SELECT count(*) FROM job_ends) = 1)
    ORDER BY ended_ns DESC, place LIMIT 1
"""
_WAITED_FOR = """
    SELECT hash(job_span_id) AS later, arg_max(job, ended_ns)
    FROM (SELECT job_span_id, unnest(earlier_span_ids) AS earlier FROM waits)
    JOIN job_ends ON job = hash(earlier) GROUP BY later
"""
_ON_PATH = f"""
    JOIN (SELECT unnest(from_json($jobs, '["ubigint"]')) AS job, unnest(range($count)) AS back)
    ON job = {_JOB} WHERE {_SEEN_NS} IS NOT NULL ORDER BY back DESC, {_SEEN_NS}, place
"""


class CriticalPath(NamedTuple):
    tasks: list[TaskRecord]  # First to last.
    length_s: float
    running_s: float
    queued_s: float | None  # None if no task's wait was recorded.
    broken: bool  # Its first job waited for something that has no link, as after a restart.

    @property
    def between_s(self) -> float:
        """Add up the time in which the engine noticed that a job had ended, and issued the next."""
        return max(0.0, self.length_s - self.running_s - (self.queued_s or 0))


def critical_path(table: TaskTable) -> CriticalPath | None:
    """Return None if no task has times, or there are several jobs and no links between them."""
    table.query(_JOB_ENDS)
    job, ended_ns, first_end_ns = next(table.query(_LAST_JOB), (None, 0, 0))
    waited_for = dict(table.query(_WAITED_FOR))
    last_first: dict[int, None] = {}
    while job is not None and job not in last_first:
        last_first[job], job = None, waited_for.get(job)
    path = table.tasks(_ON_PATH, jobs=list(last_first), count=len(last_first))
    if not path:
        return None
    began_ns = path[0].issued_ns or path[0].start_ns or ended_ns
    waits_s = [task.queue_s for task in path if task.queue_s is not None]
    return CriticalPath(
        tasks=path,
        length_s=(ended_ns - began_ns) / NS_PER_S,
        running_s=sum(task.duration_s or 0.0 for task in path),
        queued_s=sum(waits_s) if waits_s else None,
        broken=first_end_ns < began_ns,
    )
