"""Running tasks that need a look: idle, silent or ended ones, stragglers, and those that near a limit."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from otel_wf.analysis.activity import ENDED, IDLE, SILENT, WORKING, OpenTask
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import format_duration, format_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.phrases import SHORTEST_HANG_S
from otel_wf.recording.step_digest import StepFigures
from otel_wf.recording.usage import CurvePoint

STRAGGLER, MEMORY_LIMIT, TIME_LIMIT = "straggler", "memory_limit", "time_limit"
_FEWEST_PEERS = 3
_MOST_NOTICES = 5
_TIMES_LONGER = 3
_LEAST_EXCESS_S = 60
# Short tasks finish first. While many others still run as long, the finished ones are no measure.
_MOST_STRAGGLERS = 0.25
_LEAST_GROWTH_S = 300  # Loading an index also grows steadily, but not for as long.
_NEAR_THE_END = 0.1
_TIME_TO_NOTICE_S = 300  # An engine may pause for three minutes between its questions to a scheduler.


class Concern(NamedTuple):
    item: OpenTask
    kind: str
    text: str


def concerns(
    running: Sequence[OpenTask], steps: Mapping[str, StepFigures], curves: Mapping[str, Sequence[CurvePoint]]
) -> list[Concern]:
    found = [concern for item in running for concern in _inactive(item)]
    working = [each for each in running if each.activity == WORKING and not each.task.service]
    found += _stragglers(working, steps)
    for item in working:
        figures = steps.get(item.task.step)
        found += _near_memory_limit(item, figures, curves.get(item.task.id, ()))
        found += _near_time_limit(item, figures)
    return found


def idle_notices(unfinished: Sequence[OpenTask]) -> Iterator[str]:
    """Describe the tasks on which a run hangs. Where no task at all works, a short quiet counts too."""
    running = [each for each in unfinished if each.task.status != kinds.QUEUED and not each.task.service]
    is_all_quiet = all(each.waits_on and (each.task.quiet_s or 0) >= SHORTEST_HANG_S for each in running)
    idle = [each for each in running if each.activity == IDLE or is_all_quiet]
    for item in sorted(idle, key=lambda each: -(each.task.quiet_s or 0))[:_MOST_NOTICES]:
        notice = f"{item.task.title} is still running, and has done nothing for {_quiet(item)}."
        command = shlex.join(item.span.texts(attr.WAITING_ARGS)) or item.command()
        yield f"{notice}\n  $ {one_line(command, 400)}" if command else notice
    if more := len(idle[_MOST_NOTICES:]):
        yield f"`otel-wf status` shows {counted(more, 'more such task')}."


def _quiet(item: OpenTask) -> str:
    return format_duration(item.task.quiet_s) + (f", waiting on {item.waits_on}" if item.waits_on else "")


def _inactive(item: OpenTask) -> Iterator[Concern]:
    if item.activity == IDLE:
        yield Concern(item, IDLE, f"idle for {_quiet(item)}")
    elif item.activity == SILENT:
        why = "its node is down or cut off, the job is suspended, or its own code holds Python's lock"
        yield Concern(item, SILENT, f"silent for {format_duration(item.silent_s)}: {why}")
    elif item.activity == ENDED and (item.silent_s or 0) > _TIME_TO_NOTICE_S:
        why = f"the scheduler has its job as {item.task.batch_state or 'ended'}, and the engine still waits"
        yield Concern(item, ENDED, f"gone for {format_duration(item.silent_s)}: {why}")


def _stragglers(working: Sequence[OpenTask], steps: Mapping[str, StepFigures]) -> list[Concern]:
    found = []
    for item in working:
        figures, ran_s, size = (
            steps.get(item.task.step),
            item.task.duration_s or 0,
            item.task.input_bytes or 0,
        )
        if figures is None or figures.internal or len(figures.sample) < _FEWEST_PEERS:
            continue
        if ran_s <= figures.longest_s + min(_LEAST_EXCESS_S, item.stall_after_s):
            continue
        # A finished task's time is lengthened if its input was smaller.
        like = sorted(t.duration_s * max(1, size / (t.input_bytes or math.inf)) for t in figures.sample)
        if ran_s > _TIMES_LONGER * like[round(0.9 * (len(like) - 1))]:
            peers = f"the step's {counted(figures.count, 'finished task')}"
            took = f"{peers} took {format_duration(figures.longest_s)} at most"
            found.append(Concern(item, STRAGGLER, f"straggler: it has run {format_duration(ran_s)}; {took}"))
    slow = Counter(each.item.task.step for each in found)
    few = {step for step, n in slow.items() if n <= _MOST_STRAGGLERS * (n + steps[step].count)}
    return [each for each in found if each.item.task.step in few]


def _near_memory_limit(
    item: OpenTask, figures: StepFigures | None, curve: Sequence[CurvePoint]
) -> Iterator[Concern]:
    """Warn of memory that has grown through a task's later half, past what finished tasks needed."""
    limit, held = item.task.memory_limit_bytes, item.task.last_memory_bytes
    ran_s = curve[-1].elapsed_s if curve else 0
    if not limit or not held or ran_s < min(_LEAST_GROWTH_S, item.stall_after_s):
        return
    if held >= limit or (figures and held <= figures.most_memory_bytes):
        return
    marks = [
        max((point.memory_bytes or 0 for point in curve if point.elapsed_s <= ran_s * eighths / 8), default=0)
        for eighths in range(4, 9)
    ]
    rises = [later - earlier for earlier, later in pairwise(marks)]
    if min(rises) > 0 and min(rises) >= max(rises) / 4:
        per_s = sum(rises[2:]) / (ran_s / 4)
        if (left_s := (limit - held) / per_s) <= min(3 * ran_s, item.time_left_s or 3 * ran_s):
            rate = f"its memory grows by {format_size(60 * per_s)} a minute"
            text = f"{rate}, and at that rate reaches its {format_size(limit)} in {format_duration(left_s)}"
            yield Concern(item, MEMORY_LIMIT, text)


def _near_time_limit(item: OpenTask, figures: StepFigures | None) -> Iterator[Concern]:
    left_s, ran_s = item.time_left_s, item.elapsed_s
    if left_s is None or ran_s is None:
        return
    ends = f"its time limit ends in {format_duration(max(0, left_s))}"
    is_timed = figures and len(figures.sample) >= _FEWEST_PEERS
    usual_s = _usual_s(figures, item.task.input_bytes) if figures and is_timed else 0
    if usual_s > ran_s + left_s:
        pace = f"at its step's pace, its input takes {format_duration(usual_s)}"
        yield Concern(item, TIME_LIMIT, f"{ends}; {pace}")
    elif left_s <= _NEAR_THE_END * (ran_s + left_s) and ran_s > (figures.longest_s if figures else 0):
        yield Concern(item, TIME_LIMIT, ends)


def _usual_s(figures: StepFigures, input_bytes: int | None) -> float:
    """Give a step's usual time, lengthened for a larger input only where it has followed its input."""
    sized = sorted((each.input_bytes, each.duration_s) for each in figures.sample if each.input_bytes)
    if input_bytes and sized and sized[-1][0] > 1.2 * sized[0][0]:
        (small, small_s), (large, large_s) = sized[0], sized[-1]
        if all(earlier[1] <= 1.2 * later[1] for earlier, later in pairwise(sized)):
            return large_s + max(0, large_s - small_s) / (large - small) * (input_bytes - large)
    return median(each.duration_s for each in figures.sample)
