"""What a request costs, when a task that outgrows it loses the attempt and is retried with double."""

import math
from collections.abc import Iterable
from itertools import accumulate
from statistics import median

# Advice is for the next run, whose nodes and samples differ a little: on average by this share.
DRIFT = 0.02
# How far a new record passes the old is learnt from the largest few tasks. Two imagined records of a
# tenth each are counted with them, so that a few tasks that happen to agree do not look like certainty.
_RECORDS, _IMAGINED_RECORDS, _IMAGINED_EXCESS = 8, 2, 0.1
_RUNGS = 64  # Requests tried in each doubling, so about 1% apart.
_RUNG = math.log(2) / _RUNGS


def retries_needed(request: float, need: float) -> int:
    return max(0, math.ceil(math.log2(need / request))) if need > request else 0


def held(request: float, need: float) -> float:
    """The requests of all attempts, summed. Times the task's duration, this is used plus wasted."""
    return request if need <= request else float(request * (2 ** (retries_needed(request, need) + 1) - 1))


class NextNeed:
    """What the next task may need, judged by those seen. Needs and requests are natural logarithms.

    The next task is like one of the n seen, or, one time in n + 1, larger than them all.
    """

    def __init__(self, needs_and_weights: Iterable[tuple[float, float]]) -> None:
        ordered = sorted(needs_and_weights)
        self.largest = ordered[-1][0]
        self.weight = sum(weight for _, weight in ordered)
        # A ladder of requests, from two doublings above the largest need down to the smallest.
        self._top = self.largest + 2 * _RUNGS * _RUNG
        self._costs: list[float] = []
        retries: list[float] = []
        blur = _blur([need for need, _ in ordered])
        for rung, chance in enumerate(_blurred(self._chances_above(ordered), blur)):
            request = math.exp(self._top - rung * _RUNG)
            retries.append(2 * request * chance + (retries[rung - _RUNGS] if rung >= _RUNGS else 0))
            self._costs.append(request + retries[-1])

    def cost(self, request: float) -> float:
        """The expected sum of all attempts' requests, not as a logarithm."""
        rung = round((self._top - request) / _RUNG)
        if rung < 0:
            return math.exp(request)
        if rung >= len(self._costs):
            return math.exp(request) + self.cost(request + _RUNGS * _RUNG)
        return self._costs[rung]

    def cheapest(self, at_least: float = -math.inf) -> float:
        allowed = self._costs[: int(min(len(self._costs), (self._top - at_least) / _RUNG + 1))]
        return self._top - allowed.index(min(allowed)) * _RUNG

    def _chances_above(self, ordered: list[tuple[float, float]]) -> list[float]:
        top = ordered[-_RECORDS - 1 :]
        excess = sum(need - top[0][0] for need, _ in top) + _IMAGINED_RECORDS * _IMAGINED_EXCESS
        records = len(top) - 1 + _IMAGINED_RECORDS
        # Large tasks tend to run longer, so a new record weighs as much as they do.
        record = max(self.weight / len(ordered), sum(weight for _, weight in top) / len(top))
        # An exponential tail whose scale is itself uncertain: the Lomax distribution.
        tail = [record * (1 + rung * _RUNG / excess) ** -records for rung in range(2 * _RUNGS, 0, -1)]
        seen = [0.0] * (round((self.largest - ordered[0][0]) / _RUNG) + _RUNGS // 2)
        for need, weight in ordered:
            rung = round((self.largest - need) / _RUNG)
            seen[rung] += weight / 2  # A need on a rung is half above it.
            seen[rung + 1] += weight / 2
        seen[0] += record
        return [weight / (self.weight + record) for weight in (*tail, *accumulate(seen))]


def _blur(needs: list[float]) -> float:
    """How near the next need is to one seen: Silverman's rule for a Laplace kernel, and drift."""
    middle = median(needs)
    deviation = 1.48 * median(abs(need - middle) for need in needs)  # A standard deviation, robustly.
    return math.hypot(DRIFT, 0.9 * deviation * len(needs) ** -0.2 / math.sqrt(2))


def _blurred(chances: list[float], blur: float) -> list[float]:
    """Smoothed once in each direction, which adds a Laplace error of this size to every need."""
    keep = math.exp(-_RUNG / blur)
    for _ in range(2):
        chances = list(accumulate(chances, lambda last, chance: keep * last + (1 - keep) * chance))[::-1]
    return chances
