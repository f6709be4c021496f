"""What each task says about its step's needs: an exact figure, a lower bound, or nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from otel_wf.analysis.sizing_fit import Point
from otel_wf.conventions import causes
from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord

PEAK_MEMORY, PEAK_RSS = "peak_memory_bytes", "peak_rss_bytes"
FIGURES = {
    PEAK_MEMORY: "the peak of all a task's processes together, which a cgroup limit kills on",
    PEAK_RSS: "the summed RSS of a task's processes, with shared pages counted in each",
}
_MAY_POLL = ("slurm", "lsf", "grid_engine", "gridengine", "torque", "htcondor")


def memory_figure(tasks: Sequence[TaskRecord]) -> str:
    """The figure that the scheduler enforces. Never the cgroup's peak: its page cache is given back."""
    polled = any(
        task.usage.peak_rss_bytes
        and task.usage.cgroup_peak_bytes is None
        and (task.batch_system in _MAY_POLL if task.batch_system else task.partition)
        for task in tasks
    )
    only_rss = any(task.usage.peak_rss_bytes for task in tasks) and not any(
        task.usage.peak_memory_bytes for task in tasks
    )
    return PEAK_RSS if polled or only_rss else PEAK_MEMORY


def memory_points(tasks: Sequence[TaskRecord], figure: str) -> list[Point]:
    def peak(task: TaskRecord) -> int | None:
        # The summed RSS is only sampled, so it can miss a spike that the other figure caught.
        rss = task.usage.peak_rss_bytes if figure == PEAK_RSS else None
        return max(task.usage.peak_memory_bytes or 0, rss or 0) or None  # No process runs in 0 bytes.

    return _points(tasks, peak, causes.OUT_OF_MEMORY, lambda task: task.request.memory_bytes)


def disk_points(tasks: Sequence[TaskRecord]) -> list[Point]:
    # A disk fills whatever was asked for, so the request says nothing about the need.
    return _points(tasks, lambda task: task.usage.peak_disk_bytes, causes.DISK_FULL, lambda task: None)


def time_points(tasks: Sequence[TaskRecord]) -> list[Point]:
    return _points(tasks, lambda task: task.duration_s, causes.TIME_LIMIT, lambda task: None)


def _points(
    tasks: Sequence[TaskRecord],
    used: Callable[[TaskRecord], float | None],
    cause: str,
    limit: Callable[[TaskRecord], float | None],
) -> list[Point]:
    """An attempt that did not finish counts only until another shows what that task needs."""
    finished_jobs = set()
    most_by_input: dict[tuple[str, int | None], float] = {}
    if any(task.status != kinds.SUCCEEDED for task in tasks):
        for task in tasks:
            if task.status == kinds.SUCCEEDED and (value := used(task)) is not None:
                finished_jobs.add((task.job_id, task.name))
                key = (task.name, task.usage.input_bytes)
                most_by_input[key] = max(value, most_by_input.get(key, 0))
    points = []
    for task in tasks:
        value, exceeded = used(task), task.cause == cause and task.status != kinds.SUCCEEDED
        if exceeded:
            value = max(value or 0, limit(task) or 0) or None
        if value is None:
            continue
        unfinished = task.status != kinds.SUCCEEDED
        if unfinished and (
            (task.job_id and (task.job_id, task.name) in finished_jobs)
            or most_by_input.get((task.name, task.usage.input_bytes), -1) > value
        ):
            continue
        lower_bound = unfinished or bool(task.usage.partial)
        points.append(Point(task.usage.input_bytes, value, task.duration_s, lower_bound, exceeded))
    return points
