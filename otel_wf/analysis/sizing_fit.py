"""The one policy: the largest need seen and a margin, unless the step's own tasks earn something finer.

docs/reference/sizing.md explains it.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from statistics import correlation, linear_regression, median, pstdev
from typing import NamedTuple

import msgspec

from otel_wf.analysis.sizing_curve import Curve

FEW_TASKS = 10
FEWEST_FOR_SLOPE = 3  # Any two points lie on a line.
THIN, SAFE = 1.02, 1.1  # The least margin that a step can earn, and the plain one.
_PLAUSIBLE = 2.5  # Standard errors, to ask for more past the largest input.
_MOST_WITNESSES = 30  # Tasks share samples and nodes, so thousands are not thousands of witnesses.
_WORTH_IT = 0.9  # A request that is not level over every task must hold at most this share of what one would.
_LEFT_TO_A_RETRY = (0.01, 0.025)
_MOST_PROJECTED = 1.5  # Times the largest input's request, for a first try. Many tools level off.
_CLEARLY_SMALLER = 1.5  # The largest input is this many times such an input, or more.
_MOST_COMPARED, _MOST_FOLDS, _MOST_KNOTS = 500, 10, 5


class Point(msgspec.Struct, frozen=True, gc=False):  # Named tuples would add 100 MB for a million tasks.
    """What one task needed: bytes or seconds."""

    input_bytes: int | None
    value: float
    duration_s: float | None = None
    lower_bound: bool = False  # It was not measured to its end, so it may have needed more.
    next_try: float | None = None  # What to give it, if it was killed for needing more.


_Shape = Callable[[Sequence[Point]], Curve]  # It makes a curve that no point is over.


class _Trend(NamedTuple):
    slope: float = 0.0
    error: float = math.inf
    strength: float = 0.0


def tries(request: float, need: float, declared: float | None = None) -> list[float]:
    """List each attempt's request. After a failure comes double, or the declared amount if that is more."""
    requests = [max(request, 1)]
    while requests[-1] < need:
        requests.append(max(2 * requests[-1], declared or 0))
    return requests


def fit(
    points: Sequence[Point], *, margin: float = SAFE, retries: bool = False, declared: float | None = None
) -> Curve:
    """Fit a curve that is nowhere over the largest need times ``margin``, up to the largest input.

    With ``retries`` the margin may be thinner, and a few large tasks may be left to a second try.
    """
    whole = [point for point in points if not point.lower_bound] or points
    sample = whole if len(whole) <= _MOST_COMPARED else random.Random(0).sample(whole, _MOST_COMPARED)
    largest = max(point.input_bytes or 0 for point in whole)
    usual_s = median([point.duration_s for point in sample if point.duration_s is not None] or [1.0])
    weights = [max(1.0, usual_s if point.duration_s is None else point.duration_s) for point in sample]
    # One task in n + 1 is the neediest so far, so the fewer there are, the less their extremes say.
    least_margin = max(THIN + 1 / len(whole), 0 if retries else margin)
    plain = _level_over(whole).times(margin)

    def held(curve: Curve) -> float:
        rows = zip(curve.at_each(sample, largest), sample, weights, strict=True)
        return sum(w * (a if a >= p.value > 1 else sum(tries(a, p.value, declared))) for a, p, w in rows)

    def earned(shape: _Shape, over: Sequence[Point], tested: Sequence[Point]) -> Curve:
        return shape(over).times(least_margin * _worst_miss(shape, tested)).no_higher_than(plain.at(0))

    curve = earned(_level_over, whole, sample) if least_margin < margin else plain
    needs = sorted((point.value for point in sample), reverse=True)
    left = (int(share * len(needs)) for share in _LEFT_TO_A_RETRY if retries)
    finer = [Curve(((largest, max(1, needs[count]) * least_margin),)) for count in left if count]
    sized, beyond = [point for point in whole if point.input_bytes is not None], 0.0
    if 2 * len(sized) > len(whole):
        tested = [point for point in sample if point.input_bytes is not None]
        pairs = _pairs(tested)
        beyond = margin * _slope_beyond(pairs, _trend(pairs))
        if len(pairs) > FEWEST_FOR_SLOPE and _grows(pairs):
            finer += [earned(shape, sized, tested) for shape in (_line_over, _hull_over)]
    for other in finer:  # From the plainest on.
        curve = other if held(other) < _WORTH_IT * held(curve) else curve
    # If the smaller inputs' plain request covers the larger ones too, the need has levelled off.
    smaller = [point for point in sized if (point.input_bytes or 0) <= largest / _CLEARLY_SMALLER]
    has_levelled = bool(smaller) and margin * _level_over(smaller).at(0) >= _level_over(whole).at(0)
    reach = 1 if has_levelled or len(sized) <= FEWEST_FOR_SLOPE else _MOST_PROJECTED
    curve = replace(curve, beyond=beyond, reach=reach if retries else math.inf)
    unfitted = [p for p in points if p.lower_bound or (p.input_bytes is None and len(curve.knots) > 1)]
    rows = zip(unfitted, curve.at_each(unfitted, largest), strict=True)
    return curve.times(max([1, *((p.next_try or p.value * margin) / asked for p, asked in rows)]))


def most_at_first(curve: Curve) -> float:
    """Give the most to ask for past the largest input, where a retry costs less than a long projection."""
    return curve.reach * curve.at(curve.knots[-1][0])


def _worst_miss(shape: _Shape, points: Sequence[Point]) -> float:
    """Leave each task out in turn, and give the most by which one needed more than the others' curve."""
    folds, worst = min(len(points), _MOST_FOLDS), 1.0
    for fold in range(folds):
        curve = shape([point for number, point in enumerate(points) if number % folds != fold])
        # Past its last knot, a sloping curve is replaced by the projection.
        end = math.inf if shape is _level_over else curve.knots[-1][0]
        inside = [point for point in points[fold::folds] if (point.input_bytes or 0) <= end]
        worst = max([worst, *(point.value / curve.at(point.input_bytes or 0) for point in inside)])
    return worst


def _grows(pairs: Sequence[tuple[float, float]]) -> bool:
    """True if need plausibly rises with input, evenly or ever more slowly."""
    by_doublings = [(math.log2(x + 1), y) for x, y in pairs]
    return max(_trend(pairs).strength, _trend(by_doublings).strength) >= _PLAUSIBLE


def _pairs(sized: Sequence[Point]) -> list[tuple[float, float]]:
    return sorted((float(point.input_bytes or 0), point.value) for point in sized)


def _trend(pairs: Sequence[tuple[float, float]]) -> _Trend:
    sizes, needs = [x for x, _ in pairs], [y for _, y in pairs]
    if len(pairs) < FEWEST_FOR_SLOPE or sizes[-1] <= 1.02 * sizes[0]:
        return _Trend()
    if max(needs) - min(needs) < 1e-9:
        return _Trend(0, 0, 0)
    slope, closeness = linear_regression(sizes, needs).slope, correlation(sizes, needs)
    freedom, unexplained = min(len(pairs), _MOST_WITNESSES) - 2, max(1e-12, 1 - closeness**2)
    error = pstdev(needs) / pstdev(sizes) * math.sqrt(unexplained / freedom)
    # Three or four points line up by chance more often than their error says.
    return _Trend(slope, error, slope / error / (2 if freedom <= 2 else 1))


def _slope_beyond(pairs: Sequence[tuple[float, float]], overall: _Trend) -> float:
    """Many tools level off at a buffer's or a heap's limit, so the larger inputs say what comes next."""
    if len(pairs) == 2:  # No evidence, but safety comes first.
        (small, low), (large, high) = pairs
        is_clear = large > 1.2 * small and high > 1.2 * low
        return min((high - low) / (large - small), high / large) if is_clear else 0
    later = _trend(pairs[len(pairs) // 2 :])
    has_levelled = later.slope + 2 * later.error < 0.8 * overall.slope
    growing = [
        each for each in ([later] if has_levelled else [later, overall]) if each.strength >= _PLAUSIBLE
    ]
    return max((each.slope + each.error for each in growing), default=0)


def _upper_edge(sized: Sequence[Point]) -> list[tuple[float, float]]:
    """List the points that needed more than every smaller input, and the last. They bound a rising curve."""
    edge, most = {}, -math.inf
    for point in sorted(sized, key=attrgetter("input_bytes")):
        if point.value > most:
            edge[point.input_bytes] = most = point.value
    edge[point.input_bytes] = most
    return [(float(size or 0), need) for size, need in edge.items()]


def _level_over(points: Sequence[Point]) -> Curve:
    largest = max(point.input_bytes or 0 for point in points)
    return Curve(((largest, max(1, *(point.value for point in points))),))


def _line_over(sized: Sequence[Point]) -> Curve:
    """Make the lowest line over all the points that has their slope."""
    pairs, slope = _upper_edge(sized), max(0, _trend(_pairs(sized)).slope)
    base = max(1 - slope * pairs[0][0], *(y - slope * x for x, y in pairs))
    return Curve(tuple((x, base + slope * x) for x in sorted({pairs[0][0], pairs[-1][0]})))


def _hull_over(sized: Sequence[Point]) -> Curve:
    """Make the lowest curve over all the points that never falls and never gets steeper."""
    pairs = _upper_edge(sized)
    knots: list[tuple[float, float]] = []
    for x, y in pairs:
        y = max(y, 1)
        while len(knots) > 1 and _slope(*knots[-2:]) <= _slope(knots[-1], (x, y)):
            knots.pop()
        knots.append((x, y))
    while len(knots) > _MOST_KNOTS:
        options = (Curve((*knots[:n], *knots[n + 1 :])) for n in range(1, len(knots) - 1))
        knots = list(min(options, key=lambda curve: _shortfall(curve, knots)).knots)
    return (hull := Curve(tuple(knots))).times(_shortfall(hull, pairs))


def _slope(one: tuple[float, float], other: tuple[float, float]) -> float:
    return (other[1] - one[1]) / (other[0] - one[0])


def _shortfall(curve: Curve, pairs: Sequence[tuple[float, float]]) -> float:
    return max(1, *(y / curve.at(x) for x, y in pairs))
