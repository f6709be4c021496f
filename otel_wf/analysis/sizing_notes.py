"""What a reader must know to judge a step's advice."""

from collections.abc import Iterable, Sequence

from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.sizing_fit import FEW_TASKS, FEWEST_FOR_SLOPE, Point
from otel_wf.analysis.sizing_points import FIGURES, PEAK_MEMORY, Observed
from otel_wf.base.text import counted
from otel_wf.base.units import format_size
from otel_wf.conventions import causes
from otel_wf.diagnosis.phrases import HANG
from otel_wf.recording.usage import Request


def memory_notes(
    tasks: Sequence[Observed],
    made_good: set[int],
    peaks: Sequence[Point],
    memory: Curve,
    figure: str,
    failed: int,
) -> Iterable[str]:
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
    if not killed and any(task.cause == causes.KILLED and task.job not in made_good for task in tasks):
        yield "A task was killed for no known reason. If that was memory, the request is too low."
    if failed:
        yield (
            f"{failed:,} of {counted(count, 'task')} would run out of memory at first. Retrying with double "
            "wastes less than giving every task that much; --no-retries covers them all."
        )
    if figure == PEAK_MEMORY:
        rss = max(task.peak_rss_bytes or 0 for task in tasks)
        if rss > max(memory.at(max(sizes, default=0)), *(point.value for point in peaks)):
            yield f"A scheduler that polls would count up to {format_size(rss)}: {FIGURES['peak_rss_bytes']}."


def other_notes(
    tasks: Sequence[Observed],
    asked: Request,
    cores: float | None,
    disks: Sequence[Point],
    times: Sequence[Point],
) -> Iterable[str]:
    if cores is not None and 1 < cores < (asked.cores or 0):
        yield "Cores follow mean use. A tool that uses all it has in bursts will run longer on fewer."
    if hung := sum(task.reason == HANG for task in tasks):
        yield f"Time leaves out {counted(hung, 'task')} that hung."
    for name, points in (("disk", disks), ("time", times)):
        if killed := sum(bool(point.next_try) for point in points):
            yield f"{counted(killed, 'task')} ran out of {name}, so that request rests on a lower bound."
    if not any(task.passed for task in tasks):
        yield "No task finished, so there is advice only on what one ran out of."
