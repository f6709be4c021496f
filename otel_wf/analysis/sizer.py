"""The policy as a run meets it: learning from each task that ends, and asked before each that starts."""

import math
import random
from dataclasses import dataclass, field

from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.sizing_fit import THIN, Point, fit, most_at_first
from otel_wf.base.engine import engine_named

_MOST_KEPT = 1000
_REFIT_AFTER = 1.1  # Times as many tasks as at the last fit.
_WORTH_IT = 0.9  # Of what was declared. A smaller saving is not worth the risk of a retry.


@dataclass
class _Group:
    """The tasks that learn from each other: one step's, declaring between the same powers of two."""

    neediest: Point
    largest: Point
    sample: list[Point] = field(default_factory=list)
    count: int = 0
    curve: Curve | None = None
    fitted_count: int = 0
    most_declared_bytes: int = 0


class Sizer:
    """Learns requests from finished tasks, in bounded memory. A table's tasks have no least request."""

    def __init__(self, engine: str) -> None:
        self._least_bytes = engine_named(engine).least_memory_bytes
        self._groups: dict[tuple[str, int], _Group] = {}
        self._dice = random.Random(0)

    def learn_need(self, step: str, declared_bytes: int | None, point: Point) -> None:
        if point.lower_bound and not point.next_try:
            return  # A task that failed early says little, and must not make a step look small.
        key = step, (declared_bytes or 0).bit_length()
        known = self._groups.get(key) or self._groups.setdefault(key, _Group(point, point))
        known.most_declared_bytes = max(known.most_declared_bytes, declared_bytes or 0)
        known.count += 1
        if len(known.sample) < _MOST_KEPT:
            known.sample.append(point)
        elif (place := self._dice.randrange(known.count)) < _MOST_KEPT:
            known.sample[place] = point
        if _need(point) > _need(known.neediest):
            known.neediest = point
            if known.curve and THIN * _need(point) > known.curve.at(point.input_bytes or 0):
                known.curve = None
        if (point.input_bytes or 0) > (known.largest.input_bytes or 0):
            known.largest = point

    def first_request(self, step: str, declared_bytes: int | None, input_bytes: int | None) -> int | None:
        """Give a job's first request, which is what it declared unless clearly less will do."""
        known = self._groups.get((step, (declared_bytes or 0).bit_length()))
        if known is None:
            return declared_bytes
        if known.curve is None or known.count > _REFIT_AFTER * known.fitted_count:
            extremes = [each for each in {known.neediest, known.largest} if each not in known.sample]
            known.curve = fit([*known.sample, *extremes], retries=True, declared=declared_bytes)
            known.fitted_count = known.count
        size = (known.largest.input_bytes or 0) if input_bytes is None else input_bytes
        request = max(self._least_bytes, min(known.curve.at(size), most_at_first(known.curve)))
        if not declared_bytes:
            return math.ceil(request)
        request *= max(1, declared_bytes / known.most_declared_bytes)
        return math.ceil(request) if request <= _WORTH_IT * declared_bytes else declared_bytes


def _need(point: Point) -> float:
    return point.next_try or point.value
