"""The one policy: the largest need seen and a thin margin, unless the evidence for more is strong.

docs/sizing.md explains it.
"""

import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from statistics import StatisticsError, correlation, fmean, linear_regression, median, pstdev
from typing import NamedTuple

import msgspec

from otel_wf.analysis.sizing_curve import Curve

FEW_TASKS = 10
FEWEST_FOR_SLOPE = 3  # Any two points lie on a line.
THIN, SAFE = 1.02, 1.1  # Margins with and without a retry to fall back on.
_MARGIN_OF_ONE_TASK = 0.1  # It fades as more are seen.
# In standard errors: to ask for less on small inputs, and to ask for more past the largest.
_STRONG, _PLAUSIBLE = 6, 2.5
_MOST_WITNESSES = 30  # Tasks share samples and nodes, so thousands are not thousands of witnesses.
_WORTH_IT = 0.85  # A less plain request must hold at most this share of what the plainer one would.
_LEFT_TO_A_RETRY = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_MOST_COMPARED, _MOST_KNOTS = 500, 5


class Point(msgspec.Struct, frozen=True, gc=False):  # Named tuples would add 100 MB for a million tasks.
    """What one task needed: bytes or seconds."""

    input_bytes: int | None
    value: float
    duration_s: float | None = None
    lower_bound: bool = False  # It was not measured to its end, so it may have needed more.
    next_try: float | None = None  # What to give it, if it was killed for needing more.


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
    points: Sequence[Point], margin: float, *, retries: bool = False, declared: float | None = None
) -> Curve:
    """Fit a curve over every point, unless ``retries`` lets a few large tasks fall back on a second try."""
    whole = [point for point in points if not point.lower_bound] or points
    margin += _MARGIN_OF_ONE_TASK / len(whole)
    sample = whole if len(whole) <= _MOST_COMPARED else random.Random(0).sample(whole, _MOST_COMPARED)
    largest = max(point.input_bytes or 0 for point in whole)
    usual_s = median([point.duration_s for point in sample if point.duration_s is not None] or [1.0])
    weights = [max(1.0, usual_s if point.duration_s is None else point.duration_s) for point in sample]

    def held(curve: Curve) -> float:
        rows = zip(curve.at_each(sample, largest), sample, weights, strict=True)
        return sum(w * (a if a >= p.value > 1 else sum(tries(a, p.value, declared))) for a, p, w in rows)

    def level(need: float) -> Curve:
        return Curve(((largest, max(need, 1) * margin),))

    curve = level(max(point.value for point in whole))
    # What was declared makes one retry enough, so fewer tasks will do to trust in it.
    if retries and len(whole) >= (FEW_TASKS // 2 if declared else FEW_TASKS):
        needs = sorted((point.value for point in sample), reverse=True)
        lower = (level(needs[int(share * len(needs))]) for share in _LEFT_TO_A_RETRY)
        curve = _if_worth_it(min(lower, key=held), curve, held)
    sized = [point for point in whole if point.input_bytes is not None]
    if 2 * len(sized) > len(whole):
        compared = sorted((float(p.input_bytes), p.value) for p in sample if p.input_bytes is not None)
        trend = _trend(compared)
        if max(trend.strength, _trend(_ranks(compared)).strength if len(compared) > 4 else 0) >= _STRONG:
            pairs = _upper_edge(sized)
            line = _line_over(pairs, max(0, trend.slope))
            curve = _if_worth_it(line.times(margin), curve, held)
            curve = _closer(_hull_over(pairs).times(margin), curve, compared)
        curve = replace(curve, beyond=margin * _slope_beyond(compared, trend))
    unfitted = [p for p in points if p.lower_bound or (p.input_bytes is None and len(curve.knots) > 1)]
    rows = zip(unfitted, curve.at_each(unfitted, largest), strict=True)
    return curve.times(max([1, *((p.next_try or p.value * margin) / asked for p, asked in rows)]))


def _if_worth_it(other: Curve, plainer: Curve, held: Callable[[Curve], float]) -> Curve:
    return other if held(other) < _WORTH_IT * held(plainer) else plainer


def _closer(hull: Curve, plainer: Curve, pairs: Sequence[tuple[float, float]]) -> Curve:
    """Choose the hull, which follows noise too, only where a line would be far too high for many tasks."""
    excess = fmean(math.log(plainer.at(x) / hull.at(x)) for x, _ in pairs)
    return hull if excess > math.log(1.4) else plainer


def _trend(pairs: Sequence[tuple[float, float]]) -> _Trend:
    sizes, needs = [x for x, _ in pairs], [y for _, y in pairs]
    if len(pairs) < FEWEST_FOR_SLOPE or sizes[-1] <= 1.02 * sizes[0]:
        return _Trend()
    try:
        slope, closeness = linear_regression(sizes, needs).slope, correlation(sizes, needs)
    except StatisticsError:  # They all needed the same.
        return _Trend(0, 0, 0)
    freedom, unexplained = min(len(pairs), _MOST_WITNESSES) - 2, max(1e-12, 1 - closeness**2)
    error = pstdev(needs) / pstdev(sizes) * math.sqrt(unexplained / freedom)
    # Three or four points line up by chance more often than their error says.
    return _Trend(slope, error, slope / error / (2 if freedom <= 2 else 1))


def _ranks(pairs: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    def ranked(values: list[float]) -> list[float]:
        ordered = sorted(values)
        return [bisect_left(ordered, value) + bisect_right(ordered, value) for value in values]

    return list(zip(ranked([x for x, _ in pairs]), ranked([y for _, y in pairs]), strict=True))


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


def _line_over(pairs: Sequence[tuple[float, float]], slope: float) -> Curve:
    base = max(1 - slope * pairs[0][0], *(y - slope * x for x, y in pairs))
    return Curve(tuple((x, base + slope * x) for x in (pairs[0][0], pairs[-1][0])))


def _hull_over(pairs: Sequence[tuple[float, float]]) -> Curve:
    """Make the lowest curve over all the points that never falls and never gets steeper."""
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
