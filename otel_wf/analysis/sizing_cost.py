"""What a request costs, when a task that outgrows it loses the attempt and is retried with double."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

DOUBLE = math.log(2)
# The same task never peaks at quite the same figure twice, so smaller differences mean nothing.
NOISE = 0.01
# How far a new record passes the old is learnt from the largest few tasks. Two imagined records of a
# tenth each are counted with them, so that a few tasks that happen to agree do not look like certainty.
_RECORDS, _IMAGINED_RECORDS, _IMAGINED_EXCESS = 8, 2, 0.1
_MARGINS = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.55)
_LEVELS_TRIED = 64


def retries_needed(request: float, need: float) -> int:
    return max(0, math.ceil(math.log2(need / request))) if need > request else 0


def held(request: float, need: float) -> float:
    """The requests of all attempts, summed. Times the task's duration, this is used plus wasted."""
    return float(request * (2 ** (retries_needed(request, need) + 1) - 1))


class NextNeed:
    """What the next task may need, judged by those seen. Needs and requests are natural logarithms.

    The next task is like one of the n seen, or, one time in n + 1, larger than them all.
    """

    def __init__(self, needs_and_weights: Iterable[tuple[float, float]]) -> None:
        ordered = sorted(needs_and_weights)
        self._needs = [need + NOISE for need, _ in ordered]
        weights = [weight for _, weight in ordered]
        self.largest = self._needs[-1]
        self.weight = sum(weights)
        top = self._needs[-_RECORDS - 1 :]
        self._excess = sum(need - top[0] for need in top) + _IMAGINED_RECORDS * _IMAGINED_EXCESS
        self._records = len(top) - 1 + _IMAGINED_RECORDS
        # Large tasks tend to run longer, so a new record weighs as much as they do.
        record_weight = max(self.weight / len(weights), sum(weights[-len(top) :]) / len(top))
        total = self.weight + record_weight
        self._above = [1 - below / total for below in accumulate(weights, initial=0.0)]

    def chance_above(self, request: float) -> float:
        if request <= self.largest:
            return self._above[bisect_right(self._needs, request)]
        # An exponential tail whose scale is itself uncertain: the Lomax distribution.
        return self._above[-1] * math.pow(1 + (request - self.largest) / self._excess, -self._records)

    def cost(self, request: float) -> float:
        """The expected sum of all attempts' requests, not as a logarithm."""
        total = attempt = math.exp(request)
        last = max(request, self.largest) + DOUBLE
        while request < last:
            attempt *= 2
            total += attempt * self.chance_above(request)
            request += DOUBLE
        return total

    def cheapest(self, at_least: float = -math.inf) -> float:
        stride = len(self._needs) // _LEVELS_TRIED + 1
        levels = {*self._needs[::stride], *self._needs[-_LEVELS_TRIED:]}
        levels.update(self.largest + margin for margin in _MARGINS)
        return min(sorted({max(level, at_least) for level in levels}), key=self.cost)
