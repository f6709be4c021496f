"""The advice of ``otel-wf advise``, for the steps that the page lists."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.analysis.request_plan import usual_format, whole
from otel_wf.analysis.sizing import AskLargestNode, StepAdvice, advise_step, bounds_of, observed_steps
from otel_wf.analysis.sizing_kills import kills_by_step
from otel_wf.analysis.sizing_points import FIGURES, PEAK_RSS
from otel_wf.analysis.task_table import TaskTable
from otel_wf.base.engine import engine_named
from otel_wf.base.units import MIB
from otel_wf.recording.reader import Recording
from otel_wf.report.overview import Overview


class ToPaste(NamedTuple):
    setting: str
    needs_retries: bool


def listed_advice(
    recording: Recording, table: TaskTable, overview: Overview, ask: AskLargestNode | None
) -> tuple[list[StepAdvice], dict[str, ToPaste]]:
    """Return each step's advice, and its memory in the engine's own words."""
    form, bounds = usual_format(engine_named(overview.info.engine)), bounds_of(table, ask)
    listed, kills = (
        [row.label for row in overview.step_rows if row.number is not None],
        kills_by_step([recording]),
    )
    advice = [
        advise_step(step, tasks, bounds, kills[step.name], retries=form.retries)
        for step, tasks in observed_steps(table, "NOT internal AND among(step, $listed)", listed=listed)
    ]
    setting = form.memory_setting or "--mem={}M"
    return advice, {
        step.step: ToPaste(setting.format(whole(memory, MIB)), bool(step.retries))
        for step in advice
        if (memory := step.request().memory_bytes)
    }


def lines_to_draw(advice: Sequence[StepAdvice], step_numbers: Mapping[str, int]) -> list[dict[str, object]]:
    return [
        {
            "step": step_numbers[step.step],
            "inputs": [min(step.smallest_input_bytes or 0, 0.9 * largest), largest],
            "request": step.memory.at(largest),
            "rise": step.memory.at(largest) - step.memory.at(0),
            "fromRss": step.memory_figure == PEAK_RSS,
            "caption": f"Sized from {FIGURES[step.memory_figure]}.",
        }
        for step in advice
        if step.memory and step.memory_figure and (largest := step.largest_input_bytes or 1)
    ]
