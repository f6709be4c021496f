"""What each task says about its step's needs: an exact figure, a lower bound, or nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, NamedTuple

from otel_wf.analysis.sizing_fit import FEWEST_FOR_SLOPE, Point
from otel_wf.conventions import causes
from otel_wf.diagnosis.phrases import HANG, after_a_kill

PEAK_MEMORY, PEAK_RSS = "peak_memory_bytes", "peak_rss_bytes"
FIGURES = {
    PEAK_MEMORY: "the peak of all a task's processes together, which a cgroup limit kills on",
    PEAK_RSS: "the summed RSS of a task's processes, with shared pages counted in each",
}
_AT_LIMIT = 0.9
_RUNAWAY = 10
_MAY_POLL = ("slurm", "lsf", "grid_engine", "gridengine", "torque", "htcondor")
# A task that shares its job's cgroup has no peak from it, but still has its count of kills.
_NO_CGROUP = "cgroup_peak_bytes IS NULL AND oom_kills IS NULL"
_IS_POLLED = f"""coalesce(peak_rss_bytes > 0 AND {_NO_CGROUP}
    AND coalesce(batch_system IN {_MAY_POLL}, "partition" <> ''), false)"""
# Some engines' traces have nothing else.
_ONLY_RSS = """peak_memory_bytes IS NULL
    OR coalesce(batch_system IS NULL AND peak_memory_bytes = peak_rss_bytes, false)"""
_PEAK = """if(peak_memory_bytes > 0, greatest(peak_memory_bytes, worker_peak_bytes, memory_ceiling_bytes),
    peak_memory_bytes)"""
# Where a scheduler polls, its peak for a job is what it kills on. What that has over the tasks that ran at
# once is the engine's own processes. A cgroup's figure holds page cache, and a killed task's is short.
_POLLED_TASKS = f"""SELECT run_number, batch_id, place, start_ns, end_ns, status, batch_peak_bytes,
    greatest(peak_rss_bytes, {_PEAK}) AS own FROM tasks
    WHERE batch_peak_bytes > 0 AND {_NO_CGROUP} AND start_ns IS NOT NULL"""
OBSERVED_TASKS = f"""tasks LEFT JOIN (
    WITH polled AS ({_POLLED_TASKS})
    SELECT run_number, batch_id, greatest(0, max(whole) - max(together))::BIGINT AS unseen_bytes FROM (
        SELECT run_number, batch_id, a.place, a.status, a.batch_peak_bytes AS whole, sum(b.own) AS together
        FROM polled a JOIN polled b USING (run_number, batch_id)
        WHERE a.place = b.place OR (b.start_ns <= a.start_ns AND a.start_ns < b.end_ns) GROUP BY ALL
    ) GROUP BY ALL HAVING count(together) = count(*) AND (count(*) = 1 OR bool_and(status = 'succeeded'))
) USING (run_number, batch_id)"""
# Only these are looked up, and the others would take room.
_IF_EVER_UNFINISHED = "if({0} IN (SELECT {0} FROM tasks WHERE status <> 'succeeded'), {1}, NULL)"


class Observed(NamedTuple):
    """The columns of ``OBSERVED_TASKS`` that sizing reads: few enough that a million tasks fit in memory."""

    passed: Annotated[bool, "status = 'succeeded'"]
    cause: str | None
    reason: str | None
    # Two runs may use one job ID, and a success in one does not explain a failure in the other.
    job: Annotated[int | None, _IF_EVER_UNFINISHED.format("job_id", "hash(run_number, job_id)")]
    name: Annotated[int | None, _IF_EVER_UNFINISHED.format("name", "hash(name)")]
    is_polled: Annotated[bool, _IS_POLLED]
    has_only_rss: Annotated[bool, _ONLY_RSS]
    requested_cores: float | None
    requested_memory_bytes: int | None
    # The time for which a task hung is no need of its step's.
    duration_s: Annotated[float | None, "duration_s - least(duration_s, coalesce(quiet_s, 0))"]
    cores_used: float | None
    peak_memory_bytes: Annotated[int | None, _PEAK]
    peak_rss_bytes: int | None
    unseen_bytes: int | None
    peak_disk_bytes: int | None
    input_bytes: int | None
    usage_partial: bool
    outgrown: bool | None
    next_memory_bytes: int | None
    heap_bytes: int | None


class Needs(NamedTuple):
    """What a step's tasks show it to need."""

    tasks: Sequence[Observed]
    figure: str  # That memory is sized from; a key of FIGURES.
    memory: list[Point]
    disk: list[Point]
    time: list[Point]
    smallest_input_bytes: int | None
    largest_input_bytes: int | None
    made_good: set[int]  # The jobs that were killed in one attempt and finished in another.

    @staticmethod
    def of(tasks: Sequence[Observed], beside_bytes: int) -> "Needs":
        figure = memory_figure(tasks)
        found = [memory_points(tasks, figure, beside_bytes), _disk_points(tasks), _time_points(tasks)]
        if not any(task.passed for task in tasks):
            # A request from an early failure would kill the task that gets further.
            found = [each if any(point.next_try for point in each) else [] for each in found]
        sizes = [point.input_bytes for each in found for point in each if point.input_bytes is not None]
        killed = {task.job for task in tasks if task.cause in (causes.OUT_OF_MEMORY, causes.KILLED)}
        made_good = {task.job for task in tasks if task.job and task.passed and task.job in killed}
        (memory, disk, time), extent = found, (min(sizes, default=None), max(sizes, default=None))
        return Needs(tasks, figure, memory, disk, time, *extent, made_good)


def memory_figure(tasks: Sequence[Observed]) -> str:
    """Name the figure that the scheduler enforces. It is never the cgroup's peak, which holds page cache."""
    is_rss = any(task.is_polled for task in tasks) or all(task.has_only_rss for task in tasks)
    return PEAK_RSS if is_rss else PEAK_MEMORY


def peak_of(task: Observed, figure: str, beside_bytes: int = 0) -> int | None:
    """Give what a task's job held. The engine's own processes take at least ``beside_bytes``."""
    # The summed RSS is only sampled, so it can miss a spike that the other figure caught.
    rss = task.peak_rss_bytes if figure == PEAK_RSS else None
    own = max(task.peak_memory_bytes or 0, rss or 0)
    return own + max(task.unseen_bytes or 0, beside_bytes) if own else None  # No process runs in 0 bytes.


def memory_points(tasks: Sequence[Observed], figure: str, beside_bytes: int = 0) -> list[Point]:
    def next_try(task: Observed) -> float | None:
        """Give the memory that `why` advises, or None if that is about a heap, a GPU or a ulimit."""
        if task.outgrown or task.next_memory_bytes or task.reason:
            return None if task.outgrown else task.next_memory_bytes
        used, limit = peak_of(task, figure) or 0, task.requested_memory_bytes or 0
        # A trace from another engine seldom says why a task died. Dying at the limit is reason enough here.
        at_limit = task.cause in (causes.KILLED, causes.UNKNOWN) and used >= _AT_LIMIT * limit > 0
        return after_a_kill(max(used, limit)) if at_limit or task.cause == causes.OUT_OF_MEMORY else None

    return _points(tasks, partial(peak_of, figure=figure, beside_bytes=beside_bytes), next_try)


def _disk_points(tasks: Sequence[Observed]) -> list[Point]:
    return _points(
        tasks,
        lambda task: task.peak_disk_bytes,
        lambda task: 2 * (task.peak_disk_bytes or 0) if task.cause == causes.DISK_FULL else None,
    )


def _time_points(tasks: Sequence[Observed]) -> list[Point]:
    """List the times needed. A task that hung, or spun far past all finished ones, shows no need."""
    own = [task for task in tasks if task.reason != HANG]
    finished = [task for task in own if task.passed and task.duration_s is not None]
    if len(finished) >= FEWEST_FOR_SLOPE:
        longest_s = _RUNAWAY * max(task.duration_s or 0 for task in finished)
        largest = max(task.input_bytes or 0 for task in finished)
        own = [t for t in own if (t.duration_s or 0) <= longest_s or (t.input_bytes or 0) > largest]
    return _points(
        own,
        lambda task: task.duration_s,
        lambda task: 2 * (task.duration_s or 0) if task.cause == causes.TIME_LIMIT else None,
    )


def _points(
    tasks: Sequence[Observed],
    used: Callable[[Observed], float | None],
    next_try: Callable[[Observed], float | None],  # What to give one that was killed for needing more.
) -> list[Point]:
    """List the needs. An attempt that did not finish counts only until another shows the task's need."""
    finished_jobs = set()
    most_by_input: dict[tuple[int | None, int | None], float] = {}
    if in_doubt := {task.name for task in tasks if not task.passed}:
        for task in tasks:
            if task.name in in_doubt and task.passed and (value := used(task)) is not None:
                finished_jobs.add((task.job, task.name))
                key = (task.name, task.input_bytes)
                most_by_input[key] = max(value, most_by_input.get(key, 0))
    points = []
    for task in tasks:
        unfinished = not task.passed
        more = next_try(task) if unfinished else None
        if (value := more / 2 if more else used(task)) is None:
            continue
        if unfinished and (
            (task.job and (task.job, task.name) in finished_jobs)
            or most_by_input.get((task.name, task.input_bytes), -1) > (used(task) or value)
        ):
            continue
        lower_bound = unfinished or task.usage_partial
        points.append(Point(task.input_bytes, value, task.duration_s, lower_bound, more or None))
    return points
