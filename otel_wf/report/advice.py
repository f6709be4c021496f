"""The advice of ``otel-wf advise``, for the steps that the page lists."""

from collections.abc import Collection, Mapping, Sequence

from otel_wf.analysis.request_plan import beside_the_task, whole
from otel_wf.analysis.sizing import (
    AskLargestNode,
    StepAdvice,
    advise_step,
    bounds_of,
    memory_for_all,
    observed_steps,
)
from otel_wf.analysis.sizing_points import FIGURES, PEAK_RSS
from otel_wf.analysis.task_table import TaskTable
from otel_wf.base.engine import Engine, engine_named
from otel_wf.base.units import MIB
from otel_wf.report.overview import Overview


def listed_advice(
    table: TaskTable, overview: Overview, ask: AskLargestNode | None
) -> tuple[list[StepAdvice], dict[str, str]]:
    """Return each step's advice, and a line to paste. That covers every task, since it cannot retry."""
    engine, listed = (
        engine_named(overview.info.engine),
        [row.label for row in overview.step_rows if row.number is not None],
    )
    line = _memory_setting(engine, overview.step_numbers)
    advice, requests, bounds = [], {}, bounds_of(table, [engine], ask)
    for step, tasks in observed_steps(table, "NOT internal AND among(step, $listed)", listed=listed):
        advice.append(advise_step(step, tasks, bounds))
        if memory := memory_for_all(tasks, advice[-1], bounds):
            requests[step.name] = line.format(whole(memory + beside_the_task(engine, step), MIB))
    return advice, requests


def _memory_setting(engine: Engine, steps: Collection[str]) -> str:
    """Return a request in the workflow's language, which the names of the engine's own steps show."""
    formats = (
        each for each in engine.request_formats.values() if any(s.startswith(each.step_prefix) for s in steps)
    )
    return next((each.memory_setting for each in formats if each.memory_setting), "--mem={}M")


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
