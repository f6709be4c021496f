"""The advice of ``otel-wf advise``, for the steps that the page lists."""

from collections.abc import Mapping, Sequence

from otel_wf.analysis.sizing import Observations, StepAdvice
from otel_wf.analysis.sizing_points import FIGURES, PEAK_RSS
from otel_wf.report.overview import Overview


def listed_advice(observations: Observations, overview: Overview) -> list[StepAdvice]:
    steps = (row.label for row in overview.step_rows if row.number is not None)
    return observations.advice(steps, observations.bounds([overview.info.engine]))


def lines_to_draw(advice: Sequence[StepAdvice], step_numbers: Mapping[str, int]) -> list[dict[str, object]]:
    return [
        {
            "step": step_numbers[step.step],
            "knots": [(size, step.memory.at(size)) for size in _bends(step)],
            "fromRss": step.memory_figure == PEAK_RSS,
            "caption": f"Sized from {FIGURES[step.memory_figure]}.",
        }
        for step in advice
        if step.memory and step.memory_figure
    ]


def _bends(step: StepAdvice) -> list[float]:
    smallest, largest = step.smallest_input_bytes or 0, step.largest_input_bytes or 0
    if smallest == largest:
        return [0.9 * largest, largest or 1]
    knots = step.memory.knots if step.memory else ()
    return sorted({smallest, largest, *(size for size, _ in knots if size > smallest)})
