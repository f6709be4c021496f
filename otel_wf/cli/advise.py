import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import tee

import click

from otel_wf.analysis.request_plan import RequestPlan, in_words, usual_format
from otel_wf.analysis.sizing import SIZING_READS, advise_step, bounds_of, observed_steps, size_range
from otel_wf.analysis.sizing_kills import kills_by_step
from otel_wf.analysis.sizing_points import FIGURES
from otel_wf.analysis.task_query import fitting
from otel_wf.analysis.task_table import task_table
from otel_wf.base.engine import Engine, engine_named, load, request_formats
from otel_wf.base.errors import UserError
from otel_wf.base.units import MIB, format_duration, format_hours, format_size, parse_size
from otel_wf.cli.common import (
    Row,
    echo,
    first_few,
    json_option,
    opened_runs,
    print_json,
    print_rows,
    runs_argument,
    warn,
)
from otel_wf.schedulers import largest_node_bytes

_LARGEST_SCALE = 10**9
_STEPS_NAMED = 3
_FORMATS = request_formats()


@click.command()
@runs_argument
@click.option("--input-size", metavar="SIZE", help="Advise for a task with this much input, like 30G.")
@click.option("--scale", type=float, metavar="N", help="Advise for N times each step's largest input.")
@click.option("--step", "steps", multiple=True, metavar="PATTERN", help="Only these steps, like 'align*'.")
@click.option(
    "--format",
    "language",
    type=click.Choice(list(_FORMATS), case_sensitive=False),
    help="Print a file to apply, or text to paste.",
)
@click.option(
    "--retries/--no-retries",
    default=None,
    help="Whether a rare large task may be left to a retry with double the memory. By default it may, "
    f"except in the formats {', '.join(name for name, (_, each) in _FORMATS.items() if not each.retries)}, "
    "and for their engines' runs.",
)
@click.option(
    "--max-memory",
    metavar="SIZE",
    help="What the largest node has. Default: as the scheduler or the run shows.",
)
@json_option
def command(
    runs: tuple[str, ...],
    input_size: str | None,
    scale: float | None,
    steps: tuple[str, ...],
    language: str | None,
    retries: bool | None,
    max_memory: str | None,
    as_json: bool,
) -> None:
    """Say what memory, cores, disk and time to request for each step.

    A request is the step's largest need with a margin, and follows input size where the tasks clearly did.
    Runs on inputs of different sizes give the best advice.
    """
    if input_size is not None and scale is not None:
        raise UserError("choose one of --input-size and --scale")
    if as_json and language:
        raise UserError("choose one of --json and --format")
    if scale is not None and not 0 < scale <= _LARGEST_SCALE:
        raise UserError(f"--scale must be above 0 and at most {_LARGEST_SCALE:,}, like 10")
    size = None if input_size is None else parse_size(input_size)
    target, form = _FORMATS[language] if language else (Engine(), None)
    most_bytes = None if max_memory is None else parse_size(max_memory) // MIB * MIB
    if most_bytes == 0:
        raise UserError(f"--max-memory {max_memory} is under 1 MiB. Give it a unit, like 256GiB.")
    # A run warns of damage once it has been read, so the table must be what opens them.
    plans, (opened, again) = [], tee(opened_runs(runs or [None]))
    with task_table(opened, "tasks", reads=SIZING_READS) as table:
        if retries is None:
            retries = (form or usual_format(engine_named(table.runs[-1].engine))).retries
        kills = kills_by_step(list(again))
        bounds = bounds_of(table, None if most_bytes else largest_node_bytes, target)
        bounds = bounds._replace(most_bytes=most_bytes, is_stated=True) if most_bytes else bounds
        for step, tasks in observed_steps(table, fitting(table, "step", steps) if steps else "NOT internal"):
            advice = advise_step(step, tasks, bounds, kills[step.name], retries=retries)
            largest = advice.largest_input_bytes
            chosen = math.ceil(scale * largest) if scale is not None and largest is not None else size
            plans.append(RequestPlan(advice, chosen, step.cwl))
    if steps and not plans:
        raise UserError(f"no step matches {' or '.join(steps)}. `otel-wf tasks --columns step` lists them.")
    if len(names := sorted({run.workflow for run in table.runs})) > 1:
        warn(f"steps of the same name are pooled across these workflows: {', '.join(names)}")
    if as_json:
        print_json(map(_as_object, plans))
    elif not plans:
        raise UserError("no task has started in that run, so there is nothing to advise from.")
    elif form:
        echo("\n".join(load(form.lines)(plans)))
    else:
        _print_readable(plans)
        own = engine_named(table.runs[-1].engine).request_formats
        echo(f"To apply these requests: otel-wf advise --format {'|'.join(own or _FORMATS)}")


def _as_object(plan: RequestPlan) -> dict[str, object]:
    advice, request = plan.advice, plan.request
    curves = advice.memory, advice.disk, advice.walltime
    memory, disk, walltime = (c.line_at(plan.input_bytes or 0) if c else (None, None) for c in curves)
    return {
        "step": advice.step,
        "tasks": advice.tasks,
        "smallest_input_bytes": advice.smallest_input_bytes,
        "largest_input_bytes": advice.largest_input_bytes,
        "memory_base_bytes": memory[0],
        "memory_per_input_byte": memory[1],
        "memory_figure": advice.memory_figure,
        "cores": advice.cores,
        "disk_base_bytes": disk[0],
        "disk_per_input_byte": disk[1],
        "walltime_base_s": walltime[0],
        "walltime_per_input_byte": walltime[1],
        "input_bytes": plan.input_bytes,
        "memory_bytes": request.memory_bytes,
        "disk_bytes": request.disk_bytes,
        "walltime_s": request.walltime_s,
        "failed_first_tries": advice.failed_first_tries if advice.memory else None,
        "saved_core_hours": advice.saved_core_hours,
        "saved_gb_hours": advice.saved_gb_hours,
        "saved_gb_hours_by_input": advice.saved_gb_hours_by_input,
        "notes": plan.notes,
    }


def _print_readable(plans: Sequence[RequestPlan]) -> None:
    for rows in (list(map(_request_cells, plans)), list(map(_basis_cells, plans))):
        print_rows(rows, right=rows[0].keys() - {"STEP", "INPUTS SEEN", "MEMORY BY INPUT"})
        echo()
    notes: dict[str, list[str]] = defaultdict(list)
    for plan in plans:
        if figure := plan.advice.memory_figure:
            notes[f"Memory is sized from {figure}: {FIGURES[figure]}."].append(plan.advice.step)
        for note in plan.notes:
            notes[note].append(plan.advice.step)
    for note, steps in notes.items():
        echo(note if len(steps) == len(plans) else f"{first_few(steps, _STEPS_NAMED)}: {note}")


def _request_cells(plan: RequestPlan) -> Row:
    request = plan.request
    # No task was of a size that the user chose, so a request for it has no saving to show.
    seen = plan.advice if plan.chosen_bytes is None else None
    return {
        "STEP": plan.advice.step,
        "FOR INPUT": None if plan.input_bytes is None else format_size(plan.input_bytes),
        "MEMORY": format_size(request.memory_bytes),
        "CORES": None if request.cores is None else f"{request.cores:g}",
        "DISK": None if request.disk_bytes is None else format_size(request.disk_bytes),
        "TIME": None if request.walltime_s is None else format_duration(request.walltime_s),
        "CORE-H SAVED": _hours(plan.advice.saved_core_hours),
        "GB-H SAVED": seen and _hours(seen.saved_gb_hours),
    }


def _basis_cells(plan: RequestPlan) -> Row:
    advice = plan.advice
    return {
        "STEP": advice.step,
        "TASKS": f"{advice.tasks:,}",
        "INPUTS SEEN": None if advice.largest_input_bytes is None else size_range(advice),
        "MEMORY BY INPUT": in_words(advice.memory) if advice.memory else None,
        "GB-H SAVED": _hours(advice.saved_gb_hours_by_input),
    }


def _hours(hours: float | None) -> str | None:
    return None if hours is None else format_hours(hours)
