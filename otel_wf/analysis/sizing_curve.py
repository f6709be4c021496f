"""A request as a function of input size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Protocol


class HasInput(Protocol):
    @property
    def input_bytes(self) -> int | None: ...


@dataclass(frozen=True)
class Curve:
    """Level before its first knot, straight between knots, and rising by ``beyond`` after the last."""

    knots: tuple[tuple[float, float], ...]  # Input bytes and the request, both rising.
    beyond: float = 0.0
    least: float = 0.0
    most: float = math.inf
    reach: float = math.inf  # Times the last knot's request: as far as a first try follows ``beyond``.

    @property
    def is_level(self) -> bool:
        return not self.rises

    @cached_property
    def rises(self) -> list[tuple[float, float, float]]:
        """List where the curve rises: from which input size to which, and by what slope."""
        pieces = [(x, far, (high - y) / (far - x)) for (x, y), (far, high) in pairwise(self.knots)]
        return [piece for piece in (*pieces, (self.knots[-1][0], math.inf, self.beyond)) if piece[2] > 0]

    def unbounded(self, input_bytes: float) -> float:
        rise = 0.0  # A plain loop, since this is asked several times for each of a million tasks.
        for x, far, slope in self.rises:
            if input_bytes > x:
                rise += slope * ((far if far < input_bytes else input_bytes) - x)
        request = self.knots[0][1] + rise
        return request if request > self.least else self.least

    def at(self, input_bytes: float) -> float:
        request = self.unbounded(input_bytes)
        return request if request < self.most else self.most

    def at_each(self, tasks: Sequence[HasInput], largest: float) -> list[float]:
        """Give the curve's value for each task. An input of unknown size counts as the largest."""
        if self.is_level:
            return [self.at(0)] * len(tasks)
        return [self.at(largest if (size := task.input_bytes) is None else size) for task in tasks]

    def line_at(self, input_bytes: float) -> tuple[float, float]:
        """Give the base and slope of the piece that holds at a size: of two that meet, one that rises."""
        request = self.at(input_bytes)
        slopes = (slope for x, far, slope in self.rises if x <= input_bytes <= far)
        is_level_so_far = len(self.knots) == 1 and input_bytes <= self.knots[0][0]
        slope = next(slopes, 0.0) if self.least < request < self.most and not is_level_so_far else 0.0
        return request - slope * input_bytes, slope

    def level_at(self, input_bytes: float) -> Curve:
        """Make the curve that gives every input the request for this one."""
        return Curve(((0, self.at(input_bytes)),), most=self.most)

    def no_higher_than(self, top: float) -> Curve:
        """Make the curve level off at ``top``, up to its last knot."""
        if self.knots[-1][1] <= top:
            return self
        crossings = [
            (x + (far - x) * (top - y) / (high - y), top)
            for (x, y), (far, high) in pairwise(self.knots)
            if y < top <= high
        ]
        below = [knot for knot in self.knots if knot[1] < top]
        return replace(self, knots=tuple(dict([*below, *crossings, (self.knots[-1][0], top)]).items()))

    def times(self, factor: float, plus: float = 0) -> Curve:
        knots = tuple((x, y * factor + plus) for x, y in self.knots)
        return replace(self, knots=knots, beyond=self.beyond * factor, least=self.least and self.least + plus)
