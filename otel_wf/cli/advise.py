import math
from collections import defaultdict
from collections.abc import Sequence

import click

from otel_wf.analysis.sizing import Fit, Observations, size_range
from otel_wf.analysis.sizing_points import FIGURES
from otel_wf.analysis.snippets.engines import FORMATS
from otel_wf.analysis.snippets.plan import CwlStep, RequestPlan, rounded_up
from otel_wf.analysis.task_query import fits
from otel_wf.cli.common import echo, json_option, opened_run, print_filled, print_json, warn
from otel_wf.conventions import attributes as attr
from otel_wf.errors import UserError
from otel_wf.recording.records import TaskRecord
from otel_wf.text import one_line
from otel_wf.units import format_duration, format_size, parse_size

_LARGEST_SCALE = 10**9
_STEPS_NAMED = 3


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--input-size", metavar="SIZE", help="Advise for a task with this much input, like 30G.")
@click.option("--scale", type=float, metavar="N", help="Advise for N times each step's largest input.")
@click.option("--step", "steps", multiple=True, metavar="PATTERN", help="Only these steps, like 'align*'.")
@click.option(
    "--format",
    "language",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="Print what to paste.",
)
@click.option(
    "--retries/--no-retries",
    default=None,
    help="Whether a rare large task may be left to a retry with double the memory. By default it may, "
    "except in the formats cwl, wdl and toil.",
)
@json_option
def command(
    runs: tuple[str, ...],
    input_size: str | None,
    scale: float | None,
    steps: tuple[str, ...],
    language: str | None,
    retries: bool | None,
    as_json: bool,
) -> None:
    """Say what memory, cores, disk and time to request for each step.

    A request is a base plus a slope times the task's input size, chosen to waste least. Runs on inputs of
    different sizes give the best advice.
    """
    if input_size is not None and scale is not None:
        raise UserError("choose one of --input-size and --scale")
    if as_json and language:
        raise UserError("choose one of --json and --format")
    if scale is not None and not 0 < scale <= _LARGEST_SCALE:
        raise UserError(f"--scale must be above 0 and at most {_LARGEST_SCALE:,}, like 10")
    size = None if input_size is None else parse_size(input_size)
    seen = Observations(internal=bool(steps))
    cwl_steps = _read(runs, seen)
    wanted = [step for step in seen.steps if not steps or any(fits(step, pattern) for pattern in steps)]
    if steps and not wanted:
        raise UserError(f"no step matches {' or '.join(steps)}. `otel-wf tasks --columns step` lists them.")
    if retries is None:
        retries = FORMATS[language].retries if language else True
    plans = []
    for advice in seen.advice(wanted, retries=retries):
        if scale is not None and advice.largest_input_bytes is not None:
            plans.append(
                RequestPlan(advice, math.ceil(scale * advice.largest_input_bytes), cwl_steps.get(advice.step))
            )
        else:
            plans.append(RequestPlan(advice, size, cwl_steps.get(advice.step)))
    if as_json:
        print_json(map(_as_object, plans))
    elif not plans:
        raise UserError("no task has started in that run, so there is nothing to advise from.")
    elif language:
        echo("\n".join(FORMATS[language].lines(plans)))
    else:
        _print_readable(plans)


def _read(runs: Sequence[str], seen: Observations) -> dict[str, CwlStep]:
    cwl_steps: dict[str, CwlStep] = {}
    workflows: dict[str, str] = {}
    for run in runs or (None,):
        with opened_run(run) as recording:
            if (place := str(recording.folder.path.resolve())) in workflows:
                continue
            workflows[place] = recording.info.workflow
            for span in recording.task_spans():
                seen.add(task := TaskRecord.of(span), place)
                if attr.CWL_TOOL in span.attributes or attr.CWL_STEP in span.attributes:
                    uris = span.text(attr.CWL_STEP), span.text(attr.CWL_TOOL)
                    cwl_steps[task.step] = CwlStep(*uris, span.texts(attr.CWL_INPUTS))
    if len(names := sorted(set(workflows.values()))) > 1:
        warn(f"steps of the same name are pooled across these workflows: {', '.join(names)}")
    return cwl_steps


def _as_object(plan: RequestPlan) -> dict[str, object]:
    advice, request = plan.advice, plan.request
    memory, disk, walltime = (fit and fit.line for fit in (advice.memory, advice.disk, advice.walltime))
    return {
        "step": advice.step,
        "tasks": advice.tasks,
        "smallest_input_bytes": advice.smallest_input_bytes,
        "largest_input_bytes": advice.largest_input_bytes,
        "memory_base_bytes": memory and memory.base,
        "memory_per_input_byte": memory and memory.per_input_byte,
        "memory_figure": advice.memory_figure,
        "cores": advice.cores,
        "disk_base_bytes": disk and disk.base,
        "disk_per_input_byte": disk and disk.per_input_byte,
        "walltime_base_s": walltime and walltime.base,
        "walltime_per_input_byte": walltime and walltime.per_input_byte,
        "input_bytes": plan.input_bytes,
        "memory_bytes": request.memory_bytes,
        "disk_bytes": request.disk_bytes,
        "walltime_s": request.walltime_s,
        "failed_first_tries": advice.failed_first_tries if memory else None,
        "saved_core_hours": advice.saved_core_hours,
        "saved_gb_hours": advice.saved_gb_hours,
        "notes": plan.notes,
    }


def _print_readable(plans: Sequence[RequestPlan]) -> None:
    _print_columns([_request_cells(plan) for plan in plans], left=("STEP",))
    echo()
    _print_columns(
        [_basis_cells(plan) for plan in plans], left=("STEP", "INPUTS SEEN", "MEMORY FOR ANY INPUT")
    )
    echo()
    notes: dict[str, list[str]] = defaultdict(list)
    for plan in plans:
        figure = plan.advice.memory_figure
        for note in (
            *([f"Memory is sized from {figure}: {FIGURES[figure]}."] if figure else []),
            *plan.notes,
        ):
            notes[note].append(one_line(plan.advice.step))
    for note, steps in notes.items():
        named = ", ".join(steps[:_STEPS_NAMED])
        more = f" and {len(steps) - _STEPS_NAMED:,} more" if len(steps) > _STEPS_NAMED else ""
        echo(note if len(steps) == len(plans) else f"{named}{more}: {note}")
    echo(f"To paste these requests: otel-wf advise --format {'|'.join(FORMATS)}")


def _request_cells(plan: RequestPlan) -> dict[str, str | None]:
    request = plan.request
    return {
        "STEP": plan.advice.step,
        "FOR INPUT": None if plan.input_bytes is None else format_size(plan.input_bytes),
        "MEMORY": format_size(request.memory_bytes),
        "CORES": None if request.cores is None else f"{request.cores:g}",
        "DISK": None if request.disk_bytes is None else format_size(request.disk_bytes),
        "TIME": None if request.walltime_s is None else format_duration(request.walltime_s),
    }


def _basis_cells(plan: RequestPlan) -> dict[str, str | None]:
    advice = plan.advice
    return {
        "STEP": advice.step,
        "TASKS": f"{advice.tasks:,}",
        "INPUTS SEEN": None if advice.largest_input_bytes is None else size_range(advice),
        "MEMORY FOR ANY INPUT": _formula(advice.memory) if advice.memory else None,
        "CORE-H SAVED": _hours(advice.saved_core_hours),
        "GB-H SAVED": _hours(advice.saved_gb_hours),
    }


def _formula(fit: Fit) -> str:
    slope = fit.line.per_input_byte
    return format_size(fit.line.base) + (f" + {rounded_up(slope)} x input" if slope else "")


def _hours(hours: float | None) -> str | None:
    if hours is None:
        return None
    if abs(hours) < 0.005:
        return "about 0" if hours else "0"
    return f"{hours:,.0f}" if abs(hours) >= 99.5 else f"{hours:.2g}"


def _print_columns(rows: Sequence[dict[str, str | None]], left: Sequence[str]) -> None:
    print_filled(list(rows[0]), [list(row.values()) for row in rows], rows[0].keys() - left)
