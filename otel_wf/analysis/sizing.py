"""What to request for each step, from the tasks of one or more runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import Annotated, NamedTuple

from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.sizing_fit import FEW_TASKS, FEWEST_FOR_SLOPE, fit, tries
from otel_wf.analysis.sizing_kills import Kill, over_kills
from otel_wf.analysis.sizing_points import FIGURES, OBSERVED_TASKS, PEAK_MEMORY, Needs, Observed, peak_of
from otel_wf.analysis.task_table import BY_START, TaskTable, expressions
from otel_wf.base.engine import Engine, engine_named
from otel_wf.base.text import counted
from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import causes
from otel_wf.diagnosis.phrases import HANG
from otel_wf.recording.usage import Request

FAR_OUTSIDE = 2  # Times the largest input seen, or that fraction of the smallest.
LEAST_MEMORY_OF_ANY = 64 * MIB
# Nothing doubles disk or time on a retry. Disk is sampled seldom, and time depends on the node and its load.
_DISK_MARGIN, _TIME_MARGIN = 1.2, 1.5
_START_UP_S = 300  # A scheduler's clock also runs while the worker starts and ends.
_REAL_WORK_S, _REAL_INPUT_BYTES = 60, 10 * MIB  # Less than these is start-up, which no input lengthens.
_BESIDE_THE_HEAP, _DEFAULT_HEAP_SHARE = 1.25, 0.25
_BESIDE_THE_JVM_BYTES = 256 * MIB  # For the engine's worker.
_ALL_OF_A_NODE = 0.95  # Some engines ask in MB for what the scheduler has in MiB.
_GB_HOUR, _HOUR = 1e9 * 3600, 3600
_MOST_ASKED = ", ".join(
    f"nullif(max(requested_{name}), 0)" for name in ("cores", "memory_bytes", "disk_bytes")
)
_LAST_CWL = """arg_max(row(cwl_step, cwl_tool, coalesce(cwl_inputs, [])), place)
    FILTER (coalesce(cwl_step, cwl_tool) IS NOT NULL)"""


# Given the name of a batch system, it asks that scheduler for the memory of its largest node.
AskLargestNode = Callable[[str], int | None]


class Bounds(NamedTuple):
    least_bytes: int = LEAST_MEMORY_OF_ANY
    most_bytes: float = math.inf  # What the largest node has.
    is_stated: bool = False  # The scheduler or the user said so. Otherwise a larger node may exist.
    beside_bytes: int = 0  # For the engine's own processes, which no task's peak shows.


class StepAdvice(NamedTuple):
    """What a step should ask for, and what that rests on. What was not measured is ``None``."""

    step: str
    tasks: int  # How many attempts it rests on.
    smallest_input_bytes: int | None
    largest_input_bytes: int | None
    memory: Curve | None  # Bytes.
    memory_figure: str | None  # The column of `otel-wf tasks` that it is sized from; a key of FIGURES.
    cores: float | None
    disk: Curve | None  # Bytes.
    walltime: Curve | None  # Seconds.
    asked: Request  # The most that a task asked for.
    failed_first_tries: int  # Of the tasks seen, had they asked for this memory.
    retries: int  # The most doublings that one of them would have needed.
    saved_core_hours: float | None  # Negative when the tasks asked for too little.
    saved_gb_hours: float | None  # Had every task asked for the largest input's memory.
    saved_gb_hours_by_input: float | None  # Had each asked for its own input's.
    notes: tuple[str, ...]

    def request(self, input_bytes: int | None = None) -> Request:
        """Give the request for an input of this size, by default the largest seen."""
        size = (self.largest_input_bytes or 0) if input_bytes is None else input_bytes
        return Request(
            cores=self.cores,
            memory_bytes=math.ceil(self.memory.at(size)) if self.memory else None,
            disk_bytes=math.ceil(self.disk.at(size)) if self.disk else None,
            walltime_s=math.ceil(self.walltime.at(size)) if self.walltime else None,
        )

    def doubts(self, input_bytes: int | None) -> Iterator[str]:
        """Say why ``request`` may be wrong for an input of this size."""
        least, largest = (self.smallest_input_bytes or 0) / FAR_OUTSIDE, self.largest_input_bytes
        if input_bytes is not None and largest is not None and not least <= input_bytes <= largest * 1.1:
            fits = {"memory": self.memory, "disk": self.disk, "time": self.walltime}
            flat = [name for name, each in fits.items() if each and not each.beyond and input_bytes > largest]
            far = "" if largest < input_bytes <= largest * FAR_OUTSIDE else "far "
            yield (
                f"{format_size(input_bytes)} is {far}outside the input sizes seen ({size_range(self)}), so "
                "this is an extrapolation. Try one task of that size first."
                + (f" Not scaled, for want of a slope: {', '.join(flat)}." if flat else "")
            )
        if self.memory and (wanted := self.memory.unbounded(input_bytes or 0)) > self.memory.most:
            yield (
                f"Memory would be {format_size(wanted)}, but no node has over "
                f"{format_size(self.memory.most)}, so it may not fit. --max-memory gives another limit."
            )


class CwlStep(NamedTuple):
    step_uri: str | None  # A lone tool has none.
    tool_uri: str | None
    file_inputs: tuple[str, ...]


class ObservedStep(NamedTuple):
    """What holds for all of a step's tasks that have started."""

    name: Annotated[str, "step"]
    tasks: Annotated[int, "count(*)"]
    asked: Annotated[Request, f"row({_MOST_ASKED}, NULL, NULL)"]
    cwl: Annotated[CwlStep | None, _LAST_CWL]


SIZING_READS = (
    f"{expressions(ObservedStep)} {expressions(Observed)} {OBSERVED_TASKS} internal suspect host_memory_bytes"
)


def observed_steps(table: TaskTable, where: str) -> Iterator[tuple[ObservedStep, list[Observed]]]:
    """Yield each step with those of its tasks that meet a condition in SQL, both in the order they began."""
    wanted = f"WHERE status <> 'queued' AND NOT suspect AND ({where})"
    tasks = f"(FROM tasks {wanted})"
    first = f"min(row({BY_START}))"
    steps = table.select(ObservedStep, f"FROM {tasks} GROUP BY step ORDER BY {first}")
    ranks = f"(SELECT step, row_number() OVER (ORDER BY {first}) AS step_rank FROM {tasks} GROUP BY step)"
    in_order = f"FROM {OBSERVED_TASKS} JOIN {ranks} USING (step) {wanted} ORDER BY step_rank, {BY_START}"
    rows = map(Observed._make, table.query(f"SELECT {expressions(Observed)} {in_order}"))
    return ((step, list(islice(rows, step.tasks))) for step in steps)


def bounds_of(table: TaskTable, ask: AskLargestNode | None, target: Engine = Engine()) -> Bounds:  # noqa: B008
    """Find the least and the most memory to ask for. A scheduler knows of nodes that no task has run on."""
    placed = "FROM tasks WHERE host_memory_bytes > 0 AND NOT internal GROUP BY batch_system"
    hosts = dict(table.query(f"SELECT batch_system, max(host_memory_bytes) {placed}"))
    engines = [engine_named(run.engine) for run in table.runs]
    least_bytes = max(LEAST_MEMORY_OF_ANY, *(engine.least_memory_bytes for engine in (*engines, target)))
    nodes = [size for system in hosts if system and ask and (size := ask(system))]
    most_bytes = max(nodes or hosts.values(), default=0) // MIB * MIB or math.inf
    beside_bytes = max((engine.beside_task_bytes for engine in engines), default=0)
    return Bounds(least_bytes, most_bytes, bool(nodes), beside_bytes)


def size_range(advice: StepAdvice) -> str:
    smallest, largest = format_size(advice.smallest_input_bytes), format_size(advice.largest_input_bytes)
    return smallest if smallest == largest else f"{smallest} to {largest}"


def advise_step(
    step: ObservedStep,
    tasks: list[Observed],
    bounds: Bounds,
    kills: Sequence[Kill] = (),
    retries: bool = True,
) -> StepAdvice:
    """Work out what a step should ask for. Without ``retries``, memory covers every task seen."""
    needs, cores = Needs.of(tasks, bounds.beside_bytes), _cores(tasks)
    largest = needs.largest_input_bytes or 0
    memory, notes = _memory(needs, kills, step.asked.memory_bytes, bounds, retries)
    firsts = zip(memory.at_each(needs.memory, largest), needs.memory, strict=True) if memory else ()
    retried = [len(tries(first, point.value)) - 1 for first, point in firsts if point.value > first]
    return StepAdvice(
        step=step.name,
        tasks=len(needs.memory or needs.time or needs.disk),
        smallest_input_bytes=needs.smallest_input_bytes,
        largest_input_bytes=needs.largest_input_bytes,
        memory=memory,
        memory_figure=needs.figure if memory else None,
        cores=cores,
        disk=_disk(needs) if needs.disk else None,
        walltime=_walltime(needs) if needs.time else None,
        asked=step.asked,
        failed_first_tries=len(retried),
        retries=max(retried, default=0),
        saved_core_hours=_saved_core_hours(tasks, cores),
        saved_gb_hours=_saved_gb_hours(needs, memory.level_at(largest), bounds) if memory else None,
        saved_gb_hours_by_input=_saved_gb_hours(needs, memory, bounds) if memory else None,
        notes=(
            *(_memory_notes(needs, memory, len(retried)) if memory else ()),
            *notes,
            *_other_notes(needs, cores, step.asked.cores),
        ),
    )


def _memory(
    needs: Needs, kills: Sequence[Kill], asked: int | None, bounds: Bounds, retries: bool
) -> tuple[Curve | None, list[str]]:
    """Fit the memory within its bounds, and say which of those bore on it."""
    tasks, peaks, largest = needs.tasks, needs.memory, needs.largest_input_bytes or 0
    if not peaks:
        unmeasured = "No peak memory was measured, so there is no advice on memory."
        return None, [unmeasured] if any(task.passed for task in tasks) else []
    fitted = fit(peaks, retries=retries)
    if retries and any(kill.repeats(fitted, largest) for kill in kills):
        fitted = fit(peaks)
    heap_bytes, notes = _room_for_heap(tasks, asked, fitted.at(largest))
    fitted = replace(fitted, least=max(bounds.least_bytes, heap_bytes))
    memory, heeded = over_kills(fitted, kills, tasks, largest)
    if heeded:
        killed = f"A task was killed at {format_size(heeded.limit_bytes)} in run {heeded.run}"
        notes.append(f"{killed}, which no peak explains, so the request stays above that.")
    peak_bytes = 0 if bounds.is_stated else math.ceil(max(map(attrgetter("value"), peaks)) / MIB) * MIB
    capped = replace(memory, most=max(bounds.most_bytes, peak_bytes))
    too_little = [kill.limit_bytes for kill in kills if kill.repeats(capped, largest)]
    if max([0, *too_little, *(p.value for p in peaks if p.next_try)]) < _ALL_OF_A_NODE * capped.most:
        return capped, notes
    if not bounds.is_stated:
        return memory, [*notes, f"It needs a larger node than any seen ({format_size(bounds.most_bytes)})."]
    return None, [
        f"A task was killed with all that the largest node has ({format_size(bounds.most_bytes)}), so no "
        "request is enough. Split its input. --max-memory gives another limit."
    ]


def _room_for_heap(tasks: Sequence[Observed], asked: int | None, fitted: float) -> tuple[float, list[str]]:
    """Leave room for a JVM's heap. A task that has passed with its request needs no more than that."""
    heaps = [task.heap_bytes for task in tasks if task.heap_bytes is not None]
    if not heaps:
        return 0, []
    if heap := max(heaps):
        room = min(_BESIDE_THE_HEAP * heap + _BESIDE_THE_JVM_BYTES, max(asked or math.inf, heap))
        return room, [f"Java may fill its heap of {format_size(heap)}. Lower -Xmx before you ask for less."]
    room = min(fitted / _DEFAULT_HEAP_SHARE, asked or math.inf)
    return room, ["Java without -Xmx takes a quarter of its limit as heap. Set -Xmx before you ask for less."]


def _disk(needs: Needs) -> Curve:
    """Fit the disk. An engine may stage a copy, so past the largest input it grows by at least the input."""
    curve = fit(needs.disk, margin=_DISK_MARGIN).times(1, MIB)
    return replace(curve, beyond=max(curve.beyond, 1)) if needs.largest_input_bytes else curve


def _walltime(needs: Needs) -> Curve:
    """Fit the time. Where inputs were too alike to tell it grows in proportion, since too little kills."""
    curve, largest = fit(needs.time, margin=_TIME_MARGIN), needs.largest_input_bytes
    if largest and not curve.beyond and largest >= _REAL_INPUT_BYTES and curve.at(largest) >= _REAL_WORK_S:
        were_unlike = largest >= FAR_OUTSIDE * (needs.smallest_input_bytes or 0)
        is_known_level = were_unlike and len(needs.time) >= FEWEST_FOR_SLOPE
        curve = replace(curve, beyond=0 if is_known_level else curve.at(largest) / largest)
    return curve.times(1, _START_UP_S)


def _cores(tasks: Sequence[Observed]) -> float | None:
    """Enough for nine tenths of the step's running time. Too few cores slow a task, but do not kill it."""
    measured = [task for task in tasks if task.passed and task.cores_used is not None]
    if not measured:
        return None
    left_s = 0.9 * sum(task.duration_s or 0 for task in measured)
    for task in sorted(measured, key=attrgetter("cores_used")):
        left_s -= task.duration_s or 0
        if left_s <= 0:
            break
    used, asked = task.cores_used or 0, task.requested_cores
    if asked and used <= asked < 1:
        return asked
    return max(1, math.ceil(used - 0.1))  # A helper thread's tenth does not earn a core.


def _saved_core_hours(tasks: Sequence[Observed], cores: float | None) -> float | None:
    saved = [
        (task.requested_cores - cores) * task.duration_s
        for task in tasks
        if cores is not None and task.requested_cores is not None and task.duration_s is not None
    ]
    return sum(saved) / _HOUR if saved else None


def _saved_gb_hours(needs: Needs, memory: Curve, bounds: Bounds) -> float | None:
    """Give what the finished tasks held, with their killed attempts, less what they would have held."""
    saved, firsts = [], memory.at_each(needs.tasks, needs.largest_input_bytes or 0)
    for task, first in zip(needs.tasks, firsts, strict=True):
        if task.requested_memory_bytes is None or task.duration_s is None or task.outgrown:
            continue
        if task.cause == causes.OUT_OF_MEMORY and task.job in needs.made_good:
            saved.append(task.requested_memory_bytes * task.duration_s)
        elif task.passed and (need := peak_of(task, needs.figure, bounds.beside_bytes)):
            instead = first if first >= need else sum(tries(first, need))
            saved.append((task.requested_memory_bytes - instead) * task.duration_s)
    return sum(saved) / _GB_HOUR if saved else None


def _memory_notes(needs: Needs, memory: Curve, failed: int) -> Iterator[str]:
    """Say what a reader must know to judge the advice on memory."""
    tasks, peaks = needs.tasks, needs.memory
    count, sizes = len(peaks), [point.input_bytes for point in peaks if point.input_bytes is not None]
    if count < FEW_TASKS:
        yield f"Too few tasks to be sure: only {count}."
    if not sizes:
        yield "No input size was recorded, so the request is the same for every input."
    elif not memory.is_level:
        if len(sizes) < count:
            yield f"The slope leaves out {counted(count - len(sizes), 'task')} with no input size."
    elif 2 * len(sizes) <= count:
        yield "No slope: too few of the tasks have an input size."
    elif count >= FEWEST_FOR_SLOPE:
        alike = max(sizes) <= 1.1 * min(sizes)
        yield "No slope: " + (
            "the inputs were all about the same size." if alike else "memory did not clearly grow with input."
        )
    if killed := sum(bool(point.next_try) for point in peaks):
        yield (
            f"{counted(killed, 'task')} ran out of memory and never finished. A killed task's peak is only "
            "a lower bound, so the request may still be too low."
        )
    elif all(point.lower_bound for point in peaks):
        yield "No task was measured whole and to its end, so the peaks are only lower bounds."
    if not killed and any(task.cause == causes.KILLED and task.job not in needs.made_good for task in tasks):
        yield "A task was killed for no known reason. If that was memory, the request is too low."
    if failed:
        yield (
            f"{failed:,} of {counted(count, 'task')} would run out of memory at first. Retrying with double "
            "wastes less than giving every task that much; --no-retries covers them all."
        )
    if needs.figure == PEAK_MEMORY:
        rss = max(task.peak_rss_bytes or 0 for task in tasks)
        if rss > max(memory.at(max(sizes, default=0)), *(point.value for point in peaks)):
            yield f"A scheduler that polls would count up to {format_size(rss)}: {FIGURES['peak_rss_bytes']}."


def _other_notes(needs: Needs, cores: float | None, asked_cores: float | None) -> Iterator[str]:
    if cores is not None and 1 < cores < (asked_cores or 0):
        yield "Cores follow mean use. A tool that uses all it has in bursts will run longer on fewer."
    if hung := sum(task.reason == HANG for task in needs.tasks):
        yield f"Time leaves out {counted(hung, 'task')} that hung."
    for name, points in (("disk", needs.disk), ("time", needs.time)):
        if killed := sum(bool(point.next_try) for point in points):
            yield f"{counted(killed, 'task')} ran out of {name}, so that request rests on a lower bound."
    if not any(task.passed for task in needs.tasks):
        yield "No task finished, so there is advice only on what one ran out of."
