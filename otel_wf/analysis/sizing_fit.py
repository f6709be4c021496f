"""The request, as base + slope x input size, that is expected to waste least. docs/sizing.md explains it."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from otel_wf.analysis.sizing_cost import NOISE, NextNeed

FEWEST_FOR_SLOPE = 3  # Any two points lie on a line.
# A slope must explain the needs this many times better than none: "substantial" on Jeffreys' scale.
_ODDS_FOR_SLOPE = 3
# Tasks share samples and nodes, so thousands are not thousands of independent witnesses.
_MOST_WITNESSES = 30
# A line is also used on inputs larger than any seen. They get this share of the say in its slope.
_SHARE_BEYOND = 0.25
_CHANCE_OF_PLATEAU = 0.25  # Many tools stop growing at a buffer's or a heap's limit.
_GROWTHS = (0.0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.999)
_MOST_POINTS = 1000  # Enough to choose a slope. The level is then set from all.


@dataclass(frozen=True, slots=True)
class Point:
    """What one task needed: bytes or seconds."""

    input_bytes: int | None
    value: float
    duration_s: float | None = None
    lower_bound: bool = False  # It did not finish, so it may have needed more.
    exceeded: bool = False  # It was killed for needing more than this.


@dataclass(frozen=True, slots=True)
class Line:
    base: float
    per_input_byte: float = 0.0

    def at(self, input_bytes: float) -> float:
        return self.base + self.per_input_byte * input_bytes

    def times(self, factor: float) -> Line:
        return Line(self.base * factor, self.per_input_byte * factor)


def fit_line(points: Sequence[Point], headroom: float | None = None) -> Line:
    """With ``headroom``, the line is at least that many times every need seen; without, some may retry."""
    whole = [point for point in points if not point.lower_bound]
    tasks = _tasks(whole or points)
    sized = [task for task in tasks if task.size is not None]
    shape = _best_shape(sized, headroom) if 2 * len(sized) > len(tasks) else _FLAT
    needs = _needs(sized if shape.per_input_byte else tasks, shape)
    line = shape.times(math.exp(_level(needs, headroom)))

    largest = max(point.input_bytes or 0 for point in points)
    lift = 1.0
    for point in points:
        request = line.at(largest if point.input_bytes is None else point.input_bytes)
        # Only a slope can say how much more a killed task needed. Otherwise double, as a retry would.
        if point.exceeded and not (whole and line.per_input_byte and request > point.value):
            lift = max(lift, 2 * point.value / request)
        elif point.lower_bound or headroom:
            lift = max(lift, (headroom or 1 + NOISE) * point.value / request)
    return line.times(lift)


_FLAT = Line(1.0)


@dataclass(frozen=True, slots=True)
class _Task:
    size: int | None
    log_need: float
    seconds: float


def _tasks(points: Sequence[Point]) -> list[_Task]:
    usual_s = median([point.duration_s for point in points if point.duration_s is not None] or [1.0])
    return [
        _Task(
            point.input_bytes,
            math.log(max(point.value, 1.0)),
            max(usual_s if point.duration_s is None else point.duration_s, 1.0),  # No job is shorter.
        )
        for point in points
    ]


def _needs(tasks: Sequence[_Task], shape: Line) -> NextNeed:
    """Needs as multiples of the shape, each weighed by what raising the whole line costs on that task."""
    heights = (shape.at(task.size or 0) for task in tasks)
    return NextNeed(
        (task.log_need - math.log(height), task.seconds * height)
        for task, height in zip(tasks, heights, strict=True)
    )


def _level(needs: NextNeed, headroom: float | None) -> float:
    return needs.cheapest(needs.largest + math.log(headroom)) if headroom else needs.cheapest()


def _best_shape(tasks: list[_Task], headroom: float | None) -> Line:
    """A line of height 1 at the mean input size. Its growth is the share of that height due to the slope."""
    if len(tasks) > _MOST_POINTS:
        tasks = sorted(tasks, key=lambda task: (task.size, task.log_need, task.seconds))
        tasks = [*random.Random(0).sample(tasks[:-10], _MOST_POINTS - 10), *tasks[-10:]]
    sizes = [task.size or 0 for task in tasks]
    if len(tasks) < FEWEST_FOR_SLOPE or min(sizes) == max(sizes):
        return _FLAT
    mean_size, largest = fmean(sizes), max(sizes)
    odds = _odds_of_growths(tasks, mean_size)
    total_odds = sum(odds.values())
    if total_odds < _ODDS_FOR_SLOPE:
        return _FLAT

    shapes = {growth: _shape(growth, mean_size) for growth in odds}
    needs = {growth: _needs(tasks, shape) for growth, shape in shapes.items()}
    odds[0.0] += 1  # Growth and no growth start out equally likely.
    chances = {growth: odd / (total_odds + 1) for growth, odd in odds.items() if odd > total_odds / 200}
    beyond = 2 * largest
    levels = {growth: _level(need, headroom) for growth, need in needs.items()}

    def cost_seen(growth: float) -> float:
        return needs[growth].cost(levels[growth]) * needs[growth].weight

    def cost_beyond(growth: float) -> float:
        request = levels[growth] + math.log(shapes[growth].at(beyond))
        return sum(
            chance * share * height * needs[truth].cost(request - math.log(height))
            for truth, chance in chances.items()
            for share, height in (
                (1 - _CHANCE_OF_PLATEAU, shapes[truth].at(beyond)),
                (_CHANCE_OF_PLATEAU, shapes[truth].at(largest)),
            )
        )

    costs = {growth: (cost_seen(growth), cost_beyond(growth)) for growth in sorted(shapes)}
    least_seen, least_beyond = (min(column) for column in zip(*costs.values(), strict=True))
    best = min(
        costs,
        key=lambda growth: (
            (1 - _SHARE_BEYOND) * costs[growth][0] / least_seen
            + _SHARE_BEYOND * costs[growth][1] / least_beyond
        ),
    )
    return shapes[best]


def _shape(growth: float, mean_size: float) -> Line:
    return Line(1 - growth, growth / mean_size)


def _odds_of_growths(tasks: Sequence[_Task], mean_size: float) -> dict[float, float]:
    """How much better than no growth each explains the needs. The sum is the Bayes factor for a slope."""

    def scatter(growth: float) -> float:
        # Absolute, not squared, so that one odd task neither makes nor hides a slope.
        shape = _shape(growth, mean_size)
        errors = [task.log_need - math.log(shape.at(task.size or 0)) for task in tasks]
        middle = median(errors)
        return NOISE + sum(abs(error - middle) for error in errors) / len(errors)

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
        growth: (edges[index + 1] - edges[index]) * (scatters[0.0] / scatters[growth]) ** witnesses
        for index, growth in enumerate(grid)
    }
