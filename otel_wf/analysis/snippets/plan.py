"""What every snippet is written from."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

from otel_wf.analysis.sizing import Fit, StepAdvice
from otel_wf.analysis.sizing_fit import Line
from otel_wf.recording.usage import Request
from otel_wf.text import counted, one_line
from otel_wf.units import MIB, format_size


@dataclass(frozen=True)
class CwlStep:
    step_uri: str | None  # A lone tool has none.
    tool_uri: str | None
    file_inputs: tuple[str, ...]


@dataclass(frozen=True)
class RequestPlan:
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
        return (*self.advice.notes, *self.advice.doubts(self.chosen_bytes))

    def line(self, fit: Fit) -> Line:
        """For an engine that can work out each task's request. A chosen size gives one figure for all."""
        return fit.line if self.chosen_bytes is None else Line(fit.line.at(self.chosen_bytes))

    def comments(self, mark: str, *, fixed: bool = True) -> list[str]:
        """``fixed`` says that the figures below are for one input size."""
        title = f"{self.advice.step}: from {counted(self.advice.tasks, 'task')}"
        if self.input_bytes is not None and (fixed or self.chosen_bytes is not None):
            title += f", for inputs of up to {format_size(self.input_bytes)}"
        lines = [title, *self.notes]
        if fixed and self.advice.memory and self.advice.memory.line.per_input_byte:
            lines.append(
                f"Memory for any input, in MiB: {formula(self.advice.memory.line, MIB, 'input MiB')}"
            )
        return [comment(mark, line) for line in lines]


def comment(mark: str, text: str) -> str:
    """On one line, so that no step's name can end the comment."""
    return f"{mark} {one_line(text, 1000)}"


def whole(amount: float, unit: float = 1) -> int:
    """Requests are rounded up, and most engines take 0 for "no request"."""
    return max(1, math.ceil(amount / unit))


def rounded_up(slope: float) -> str:
    return f"{Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(slope)):f}"


def formula(line: Line, unit: float, size: str, size_unit: float = MIB) -> str:
    """The line in ``unit``s, where the variable ``size`` is in ``size_unit``s."""
    return f"{whole(line.base, unit)} + {rounded_up(line.per_input_byte * size_unit / unit)} * {size}"
