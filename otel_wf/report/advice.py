"""The advice of ``otel-wf advise``, for the steps that the page lists."""

from collections.abc import Mapping, Sequence

from otel_wf.analysis.sizing import Observations, StepAdvice
from otel_wf.analysis.sizing_points import FIGURES, PEAK_RSS
from otel_wf.report.overview import Overview


def listed_advice(observations: Observations, overview: Overview) -> list[StepAdvice]:
    return observations.advice(row.label for row in overview.step_rows if row.number is not None)


def lines_to_draw(advice: Sequence[StepAdvice], step_numbers: Mapping[str, int]) -> list[dict[str, object]]:
    return [
        {
            "step": step_numbers[step.step],
            "base": step.memory.line.base,
            "slope": step.memory.line.per_input_byte,
            "fromRss": step.memory_figure == PEAK_RSS,
            "caption": f"Sized from {FIGURES[step.memory_figure]}.",
        }
        for step in advice
        if step.memory and step.memory_figure
    ]
