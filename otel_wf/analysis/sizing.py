"""What to request for each step, from the tasks of one or more runs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from otel_wf.analysis.observed import Observed
from otel_wf.analysis.sizing_cost import held, retries_needed
from otel_wf.analysis.sizing_fit import FEW_TASKS, FEWEST_FOR_SLOPE, Line, Point, fit_line
from otel_wf.analysis.sizing_points import (
    FIGURES,
    PEAK_MEMORY,
    disk_points,
    memory_figure,
    memory_points,
    peak_of,
    time_points,
)
from otel_wf.conventions import causes, spans as kinds
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Request
from otel_wf.text import counted
from otel_wf.units import MIB, format_size

FAR_OUTSIDE = 2  # Times the largest input seen, or that fraction of the smallest.
_MEMORY_HEADROOM = 1.1  # Only when no task may be left to a retry.
# Nothing doubles disk or time on a retry. Disk is sampled seldom, and time depends on the node and its load.
_DISK_HEADROOM, _TIME_HEADROOM = 1.2, 1.5
_START_UP_S = 300  # A scheduler's clock also runs while the worker starts and ends.
_GB_HOUR, _HOUR = 1e9 * 3600, 3600


@dataclass(frozen=True)
class Fit:
    """A request as a line over input size, and the tasks that it rests on."""

    line: Line
    points: tuple[Point, ...]


@dataclass(frozen=True)
class StepAdvice:
    """What was not measured is ``None``."""

    step: str
    tasks: int  # How many attempts it rests on.
    smallest_input_bytes: int | None
    largest_input_bytes: int | None
    memory: Fit | None  # Bytes.
    memory_figure: str | None  # The column of `otel-wf tasks` that it is sized from; a key of FIGURES.
    cores: float | None
    disk: Fit | None  # Bytes.
    walltime: Fit | None  # Seconds.
    asked: Request  # The most that a task asked for.
    failed_first_tries: int  # Of the tasks seen, had they asked for this memory.
    retries: int  # The most doublings that one of them would have needed.
    saved_core_hours: float | None  # Negative when the tasks asked for too little.
    saved_gb_hours: float | None
    notes: tuple[str, ...]

    def request(self, input_bytes: int | None = None) -> Request:
        """For an input of this size; by default, for the largest seen."""
        size = (self.largest_input_bytes or 0) if input_bytes is None else input_bytes
        return Request(
            cores=self.cores,
            memory_bytes=math.ceil(self.memory.line.at(size)) if self.memory else None,
            disk_bytes=math.ceil(self.disk.line.at(size)) if self.disk else None,
            walltime_s=math.ceil(self.walltime.line.at(size)) if self.walltime else None,
        )

    def doubts(self, input_bytes: int | None) -> tuple[str, ...]:
        """Why ``request`` may be wrong for an input of this size."""
        smallest, largest = self.smallest_input_bytes, self.largest_input_bytes
        if input_bytes is None or smallest is None or largest is None:
            return ()
        if smallest / FAR_OUTSIDE <= input_bytes <= largest * FAR_OUTSIDE:
            return ()
        fits = {"memory": self.memory, "disk": self.disk, "time": self.walltime}
        flat = [name for name, fit in fits.items() if fit and not fit.line.per_input_byte]
        return (
            f"{format_size(input_bytes)} is far outside the input sizes seen ({size_range(self)}), so this "
            "is an extrapolation. Try one task of that size first."
            + (f" Not scaled, for want of a slope: {', '.join(flat)}." if flat else ""),
        )


class Observations:
    """Tasks by step. With ``internal``, the engine's own too."""

    def __init__(self, *, internal: bool = False) -> None:
        self.steps: dict[str, list[Observed]] = defaultdict(list)
        self._internal = internal

    def add(self, task: TaskRecord, run: str = "") -> None:
        if task.status != kinds.QUEUED and (self._internal or not task.internal):
            self.steps[task.step].append(Observed.of(task, run))

    def advice(self, steps: Iterable[str], *, retries: bool = True) -> list[StepAdvice]:
        """In the order of each step's first task. Without ``retries``, memory covers every task seen."""
        for members in self.steps.values():
            members.sort(key=attrgetter("order"))
        ordered = sorted(filter(self.steps.get, steps), key=lambda step: self.steps[step][0].order)
        return [_advise_step(step, self.steps[step], retries) for step in ordered]


def advise(tasks: Iterable[TaskRecord], *, retries: bool = True, internal: bool = False) -> list[StepAdvice]:
    observations = Observations(internal=internal)
    for task in tasks:
        observations.add(task)
    return observations.advice(observations.steps, retries=retries)


def size_range(advice: StepAdvice) -> str:
    smallest, largest = format_size(advice.smallest_input_bytes), format_size(advice.largest_input_bytes)
    return smallest if smallest == largest else f"{smallest} to {largest}"


def _advise_step(step: str, tasks: list[Observed], retries: bool) -> StepAdvice:
    figure = memory_figure(tasks)
    memory = _fit(memory_points(tasks, figure), None if retries else _MEMORY_HEADROOM)
    disk = _fit(disk_points(tasks), _DISK_HEADROOM, MIB)
    walltime = _fit(time_points(tasks), _TIME_HEADROOM, _START_UP_S)
    cores = _cores(tasks)
    basis = next((fit.points for fit in (memory, walltime, disk) if fit), ())
    fits = filter(None, (memory, walltime, disk))
    sizes = [size for fit in fits for point in fit.points if (size := point.input_bytes) is not None]
    largest = max(sizes, default=None)
    doublings = (
        [retries_needed(_at(memory.line, point, largest), point.value) for point in memory.points]
        if memory
        else []
    )
    return StepAdvice(
        step=step,
        tasks=len(basis),
        smallest_input_bytes=min(sizes, default=None),
        largest_input_bytes=largest,
        memory=memory,
        memory_figure=figure if memory else None,
        cores=cores,
        disk=disk,
        walltime=walltime,
        asked=Request(
            cores=max(task.request.cores or 0 for task in tasks) or None,
            memory_bytes=max(task.request.memory_bytes or 0 for task in tasks) or None,
            disk_bytes=max(task.request.disk_bytes or 0 for task in tasks) or None,
        ),
        failed_first_tries=sum(map(bool, doublings)),
        retries=max(doublings, default=0),
        saved_core_hours=_saved_core_hours(tasks, cores),
        saved_gb_hours=_saved_gb_hours(tasks, figure, memory.line, largest) if memory else None,
        notes=(*_memory_notes(tasks, memory, figure, doublings), *_other_notes(tasks, cores, disk, walltime)),
    )


def _fit(points: Sequence[Point], headroom: float | None, extra: float = 0) -> Fit | None:
    if not points:
        return None
    line = fit_line(points, headroom)
    return Fit(Line(math.ceil(line.base + extra), line.per_input_byte), tuple(points))


def _at(line: Line, point: Point, largest: int | None) -> float:
    return line.at((largest or 0) if point.input_bytes is None else point.input_bytes)


def _cores(tasks: Sequence[Observed]) -> float | None:
    """Enough for nine tenths of the step's running time. Too few cores slow a task, but do not kill it."""
    measured = [task for task in tasks if task.cores_used is not None]
    measured = [task for task in measured if task.status == kinds.SUCCEEDED] or measured
    if not measured:
        return None
    left_s = 0.9 * sum(task.duration_s or 0 for task in measured)
    for task in sorted(measured, key=lambda task: task.cores_used or 0):
        left_s -= task.duration_s or 0
        if left_s <= 0:
            break
    used, asked = task.cores_used or 0, task.request.cores
    if asked and used <= asked < 1:
        return asked
    return max(1, math.ceil(used - 0.1))  # A helper thread's tenth does not earn a core.


def _saved_core_hours(tasks: Sequence[Observed], cores: float | None) -> float | None:
    saved = [
        (task.request.cores - cores) * task.duration_s
        for task in tasks
        if cores is not None and task.request.cores is not None and task.duration_s is not None
    ]
    return sum(saved) / _HOUR if saved else None


def _saved_gb_hours(tasks: Sequence[Observed], figure: str, line: Line, largest: int | None) -> float | None:
    """What the finished tasks held, with their attempts that ran out of memory, less what they would have."""
    finished = {task.job for task in tasks if task.job and task.status == kinds.SUCCEEDED}
    saved = []
    for task in tasks:
        if task.request.memory_bytes is None or task.duration_s is None:
            continue
        if task.cause == causes.OUT_OF_MEMORY and task.job in finished:
            saved.append(task.request.memory_bytes * task.duration_s)
        elif task.status == kinds.SUCCEEDED and (need := peak_of(task, figure)):
            instead = held(line.at((largest or 0) if task.input_bytes is None else task.input_bytes), need)
            saved.append((task.request.memory_bytes - instead) * task.duration_s)
    return sum(saved) / _GB_HOUR if saved else None


def _memory_notes(
    tasks: Sequence[Observed], memory: Fit | None, figure: str, doublings: Sequence[int]
) -> Iterable[str]:
    if memory is None:
        yield "No peak memory was measured, so there is no advice on memory."
        return
    count = len(memory.points)
    sizes = [point.input_bytes for point in memory.points if point.input_bytes is not None]
    if count < FEW_TASKS:
        yield f"Too few tasks to be sure: only {count}."
    if not sizes:
        yield "No input size was recorded, so the request is the same for every input."
    elif memory.line.per_input_byte:
        if len(sizes) < count:
            yield f"The slope leaves out {counted(count - len(sizes), 'task')} with no input size."
    elif 2 * len(sizes) <= count:
        yield "No slope: too few of the tasks have an input size."
    elif count >= FEWEST_FOR_SLOPE:
        alike = max(sizes) <= 1.1 * min(sizes)
        yield "No slope: " + (
            "the inputs were all about the same size." if alike else "memory did not clearly grow with input."
        )
    if killed := sum(point.exceeded for point in memory.points):
        yield (
            f"{counted(killed, 'task')} ran out of memory and never finished. A killed task's peak is only "
            "a lower bound, so the request may still be too low."
        )
    elif all(point.lower_bound for point in memory.points):
        yield "No task was measured to its end, so the peaks are only lower bounds."
    finished = {task.job for task in tasks if task.job and task.status == kinds.SUCCEEDED}
    if not killed and any(task.cause == causes.KILLED and task.job not in finished for task in tasks):
        yield "A task was killed for no known reason. If that was memory, the request is too low."
    if failed := sum(map(bool, doublings)):
        yield (
            f"{failed:,} of {counted(count, 'task')} would run out of memory at first. Retrying with double "
            "wastes less than giving every task that much; --no-retries covers them all."
        )
    if figure == PEAK_MEMORY:
        rss = max(task.peak_rss_bytes or 0 for task in tasks)
        if rss > max(memory.line.at(max(sizes, default=0)), *(point.value for point in memory.points)):
            yield f"A scheduler that polls would count up to {format_size(rss)}: {FIGURES['peak_rss_bytes']}."


def _other_notes(
    tasks: Sequence[Observed], cores: float | None, disk: Fit | None, walltime: Fit | None
) -> Iterable[str]:
    asked = max(task.request.cores or 0 for task in tasks)
    if cores is not None and cores < asked and cores > 1:
        yield "Cores follow mean use. A tool that uses all it has in bursts will run longer on fewer."
    for name, fit in (("disk", disk), ("time", walltime)):
        if fit and (killed := sum(point.exceeded for point in fit.points)):
            yield f"{counted(killed, 'task')} ran out of {name}, so that request rests on a lower bound."
    if walltime and all(task.status != kinds.SUCCEEDED for task in tasks):
        yield "No task finished, so disk and time are only lower bounds."
