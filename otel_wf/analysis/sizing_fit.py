"""The request, as base + slope x input size, that is expected to waste least. docs/sizing.md explains it."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import fmean, median

import msgspec

from otel_wf.analysis.sizing_cost import DRIFT, NextNeed

FEWEST_FOR_SLOPE = 3  # Any two points lie on a line.
FEW_TASKS = 10  # Among fewer, a rare large task cannot be told from a usual one, so none is left to fail.
# A slope must explain the needs this many times better than none: "substantial" on Jeffreys' scale.
_ODDS_FOR_SLOPE = 3
# Tasks share samples and nodes, so thousands are not thousands of independent witnesses.
_MOST_WITNESSES = 30
# A line is also used on inputs larger than any seen. They get this share of the say in its slope.
_SHARE_BEYOND = 0.25
_GROWTHS = (0.0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.999)
_MOST_POINTS = 200  # Enough to choose a slope. The height is then set from more.
_MOST_FOR_HEIGHT = 1000


class Point(msgspec.Struct, frozen=True, gc=False):
    """What one task needed: bytes or seconds."""

    input_bytes: int | None
    value: float
    duration_s: float | None = None
    lower_bound: bool = False  # It was not measured to its end, so it may have needed more.
    exceeded: bool = False  # It was killed for needing more than this.


@dataclass(frozen=True, slots=True)
class Line:
    base: float
    per_input_byte: float = 0.0

    def at(self, input_bytes: float) -> float:
        return self.base + self.per_input_byte * input_bytes

    def times(self, factor: float) -> Line:
        return Line(self.base * factor, self.per_input_byte * factor)


_FLAT = Line(1.0)


class _Task(msgspec.Struct, frozen=True, gc=False):
    size: int
    log_need: float
    seconds: float


def fit_line(points: Sequence[Point], headroom: float | None = None) -> Line:
    """With ``headroom``, the line is at least that many times every need seen; without, some may retry."""
    whole = [point for point in points if not point.lower_bound]
    basis = whole or points
    if headroom is None and (len(whole) < FEW_TASKS):
        headroom = 1.0
    # With headroom the line is raised over every need below, so fewer will do.
    if len(basis) > (most := _MOST_POINTS if headroom else _MOST_FOR_HEIGHT):
        basis = [*random.Random(0).sample(basis, most), max(basis, key=lambda point: point.input_bytes or 0)]
    sized = _tasks([point for point in basis if point.input_bytes is not None])
    shape = _best_shape(_sample(sized), headroom) if 2 * len(sized) > len(basis) else _FLAT
    line = _raised(shape, _needs(sized if shape.per_input_byte else _tasks(basis), shape), headroom)

    largest = max(point.input_bytes or 0 for point in points)
    lift = 1.0
    for point in (point for point in points if point.lower_bound or point.exceeded or headroom):
        request = line.base + line.per_input_byte * (
            largest if point.input_bytes is None else point.input_bytes
        )
        # Only a slope can say how much more a killed task needed. Otherwise double, as a retry would.
        if point.exceeded and not (whole and line.per_input_byte and request > point.value):
            lift = max(lift, 2 * point.value / request)
        elif point.lower_bound or headroom:
            lift = max(lift, max(headroom or 1, 1 + DRIFT) * point.value / request)
    return line.times(lift)


def _tasks(points: Sequence[Point]) -> list[_Task]:
    usual_s = median([point.duration_s for point in points if point.duration_s is not None] or [1.0])
    return [
        _Task(
            point.input_bytes or 0,
            math.log(max(point.value, 1.0)),
            max(usual_s if point.duration_s is None else point.duration_s, 1.0),  # No job is shorter.
        )
        for point in points
    ]


def _sample(tasks: list[_Task]) -> list[_Task]:
    """Always with the largest inputs, which say most about a slope."""
    if len(tasks) <= _MOST_POINTS:
        return tasks
    tasks = sorted(tasks, key=attrgetter("size", "log_need", "seconds"))
    return [*random.Random(0).sample(tasks[:-10], _MOST_POINTS - 10), *tasks[-10:]]


def _needs(tasks: Sequence[_Task], shape: Line) -> NextNeed:
    """Needs as multiples of the shape, each weighed by what raising the whole line costs on that task."""
    heights = [shape.base + shape.per_input_byte * task.size for task in tasks]
    return NextNeed(
        (task.log_need - math.log(height), task.seconds * height)
        for task, height in zip(tasks, heights, strict=True)
    )


def _level(needs: NextNeed, headroom: float | None) -> float:
    return needs.cheapest(needs.largest + math.log(headroom)) if headroom else needs.cheapest()


def _raised(shape: Line, needs: NextNeed, headroom: float | None) -> Line:
    return shape.times(math.exp(_level(needs, headroom)))


def _best_shape(tasks: list[_Task], headroom: float | None) -> Line:
    """The line that wastes least, but for its height. It is flat unless the tasks support a slope."""
    sizes = [task.size for task in tasks]
    if len(tasks) < FEWEST_FOR_SLOPE or min(sizes) == max(sizes):
        return _FLAT
    odds = _odds_of_shapes(tasks)
    if sum(odds.values()) < _ODDS_FOR_SLOPE:
        return _FLAT

    # Many tools level off at a buffer's or a heap's limit, so only the larger inputs say what comes next.
    middle, beyond = median(sizes), 2 * max(sizes)
    larger = [task for task in tasks if task.size >= middle]
    larger = larger if len(larger) > FEWEST_FOR_SLOPE else tasks
    later = _odds_of_shapes(larger)
    later[_FLAT] += 1  # Growth and no growth start out equally likely.
    futures = {shape: _needs(larger, shape) for shape, odd in later.items() if odd > sum(later.values()) / 30}

    def costs(shape: Line) -> tuple[float, float]:
        needs = _needs(tasks, shape)
        level = _level(needs, headroom)
        request = level + math.log(shape.at(beyond))
        return needs.cost(level) * needs.weight, sum(
            later[truth] * truth.at(beyond) * future.cost(request - math.log(truth.at(beyond)))
            for truth, future in futures.items()
        )

    # The least waste lies near the likeliest line. Farther away, a coarse look is enough.
    near = sorted(odds, key=odds.__getitem__)[-5:]
    options = {shape: costs(shape) for shape in dict.fromkeys((*near, *list(odds)[::4], *futures))}
    least_seen, least_beyond = (min(column) for column in zip(*options.values(), strict=True))
    blended = {
        shape: (1 - _SHARE_BEYOND) * seen / least_seen + _SHARE_BEYOND * past / least_beyond
        for shape, (seen, past) in options.items()
    }
    return min(blended, key=blended.__getitem__)


def _odds_of_shapes(tasks: Sequence[_Task]) -> dict[Line, float]:
    """How much better than a flat line each explains the needs. The sum is the Bayes factor for a slope.

    A shape is 1 high at the mean input size, and its growth is the share of that which the slope gives.
    Neither base nor slope is negative, so an input ten times larger never gets more than ten times as much.
    """
    mean_size = fmean(task.size for task in tasks)

    def shape(growth: float) -> Line:
        return Line(1 - growth, growth / mean_size)

    def scatter(growth: float) -> float:
        # Absolute, not squared, so that one odd task neither makes nor hides a slope.
        line = shape(growth)
        errors = [task.log_need - math.log(line.at(task.size)) for task in tasks]
        middle = median(errors)
        return DRIFT + sum(abs(error - middle) for error in errors) / len(errors)

    scatters = {growth: scatter(growth) for growth in _GROWTHS}
    for _ in range(4):  # Look closer around the best.
        grid = sorted(scatters)
        best = grid.index(min(grid, key=scatters.__getitem__))
        for neighbour in grid[max(best - 1, 0) : best + 2]:
            if (between := (neighbour + grid[best]) / 2) not in scatters:
                scatters[between] = scatter(between)
    grid = sorted(scatters)
    edges = [0.0, *((low + high) / 2 for low, high in pairwise(grid)), 1.0]
    witnesses = min(len(tasks), _MOST_WITNESSES) - 1
    return {
        shape(growth): (high - low) * (scatters[0.0] / scatters[growth]) ** witnesses
        for growth, (low, high) in zip(grid, pairwise(edges), strict=True)
    }
