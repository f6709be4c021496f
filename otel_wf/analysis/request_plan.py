"""What each engine writes its requests from, and the pieces that their formats share."""

import math
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from otel_wf.analysis.sizing import CwlStep, StepAdvice, size_range
from otel_wf.analysis.sizing_curve import Curve
from otel_wf.base.engine import Engine, RequestFormat
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import GIB, MIB, format_size
from otel_wf.recording.usage import Request

SPARE_RETRIES = 2  # Beyond those that the tasks seen would have needed.


class RequestPlan(NamedTuple):
    """A step's advice, and the input size that the user asked about, if any."""

    advice: StepAdvice
    chosen_bytes: int | None = None
    cwl: CwlStep | None = None

    @property
    def input_bytes(self) -> int | None:
        return self.advice.largest_input_bytes if self.chosen_bytes is None else self.chosen_bytes

    @property
    def request(self) -> Request:
        return self.advice.request(self.chosen_bytes)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.advice.notes, *self.advice.doubts(self.input_bytes))

    def curve(self, fitted: Curve) -> Curve:
        """Give the request for any input, or one figure for all if the user chose a size."""
        return fitted if self.chosen_bytes is None else fitted.level_at(self.chosen_bytes)

    def comments(self, mark: str, *, fixed: bool = True) -> list[str]:
        """Give the notes for a request. ``fixed`` means that it is for one input size."""
        title = f"{self.advice.step}: from {counted(self.advice.tasks, 'task')}"
        if self.input_bytes is not None and (fixed or self.chosen_bytes is not None):
            title += f", for inputs of up to {format_size(self.input_bytes)}"
        lines = [title, *self.notes]
        if self.chosen_bytes is None and self.advice.largest_input_bytes:
            seen = f"The input sizes seen were {size_range(self.advice)}. Outside them"
            lines.append(f"{seen}, use --input-size." if fixed else f"{seen} this is an extrapolation.")
        if not fixed and (memory := self.advice.memory) and memory.beyond and memory.most < math.inf:
            lines.append(f"Memory stops at {format_size(memory.most)}, which is what the largest node has.")
        return [comment(mark, line) for line in lines]


def usual_format(engine: Engine) -> RequestFormat:
    """Return the format that plain ``advise`` and the report follow, so that all three agree."""
    return next(iter(engine.request_formats.values()), RequestFormat("", True))


def comment(mark: str, text: str) -> str:
    """Make a comment of one line, so that no step's name can end it."""
    return f"{mark} {one_line(text, 1000)}"


def whole(amount: float, unit: float = 1) -> int:
    """Round a request up to at least one unit, since most engines take 0 for "no request"."""
    return max(1, math.ceil(amount / unit))


def rounded_up(slope: float) -> str:
    return f"{Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(slope)):f}"


def formula(curve: Curve, unit: float, mib: str) -> str:
    """Write a curve in ``unit``s, for Python or JavaScript. The variable ``mib`` has the input's size."""
    terms = [str(whole(curve.knots[0][1], unit))]
    for start, end, slope in curve.rises:
        until = mib if end == math.inf else f"min({mib}, {end / MIB:.9g})"
        terms.append(f"{rounded_up(slope * MIB / unit)} * max(0, {until} - {start / MIB:.9g})")
    text = " + ".join(terms)
    text = f"max({whole(curve.least, unit)}, {text})" if curve.least > curve.knots[0][1] else text
    return f"min({math.floor(curve.most / unit)}, {text})" if curve.most < math.inf else text


def in_words(curve: Curve) -> str:
    """Say how the request follows the input."""
    (smallest, _), (largest, _) = curve.knots[0], curve.knots[-1]
    text = " to ".join(dict.fromkeys(format_size(curve.at(size)) for size in (smallest, largest)))
    if not curve.beyond:
        return text
    unit, unit_bytes = ("MiB", MIB) if largest < GIB else ("GiB", GIB)
    more = f"{format_size(curve.beyond * unit_bytes)} for each {unit} more"
    return f"{text} for up to {format_size(largest)} of input, and {more}"
