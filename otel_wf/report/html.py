"""Writes a run as one HTML file that needs no network."""

import base64
import hashlib
import os
from functools import partial
from importlib import resources
from itertools import islice
from pathlib import Path

import jinja2

from otel_wf.analysis.changes import invocation_changes, what_changed
from otel_wf.analysis.comparison import compare
from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.failures import root_failures
from otel_wf.analysis.live import LiveView
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.request_plan import usual_format, whole
from otel_wf.analysis.samples import Samples
from otel_wf.analysis.sizing import AskLargestNode, StepAdvice, advise_step, bounds_of, observed_steps
from otel_wf.analysis.sizing_kills import kills_by_step
from otel_wf.analysis.sizing_points import FIGURES, PEAK_RSS
from otel_wf.analysis.task_table import task_table
from otel_wf.base.engine import engine_named
from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line, shortened, valid_unicode
from otel_wf.base.units import MIB
from otel_wf.conventions import spans as kinds
from otel_wf.recording.files import share_like
from otel_wf.recording.reader import Recording
from otel_wf.report.columns import MOST_LISTED, likeliest_opened, task_columns
from otel_wf.report.details import MOST_DETAILED, pack_details
from otel_wf.report.overview import Overview
from otel_wf.report.packing import packed, packed_text
from otel_wf.report.sample_grid import SampleGrid
from otel_wf.report.wording import FILTERS

SIZE_BUDGET_BYTES = 28_000_000
_MOST_RUNS_TRIED = 20
_LABEL_LENGTHS = (52, 42, 34, 28, 23, 19, 16, 13, 10)  # The page takes the longest that fit.
_SCRIPTS = "format page controls charts lanes timeline spread sizing table task main"  # Joined in this order.


def write_report(
    recording: Recording,
    path: Path | str,
    *,
    budget_bytes: int = SIZE_BUDGET_BYTES,
    most_listed: int = MOST_LISTED,
    prices: Prices | None = None,
    earlier: Recording | None = None,
    ask: AskLargestNode | None = None,
) -> None:
    """Write the page. Curves and commands give way to keep within the budget, but failures never do."""
    state = recording.state()  # First: a run that ends meanwhile must not look finished with work missing.
    form, kills = usual_format(engine_named(recording.info.engine)), kills_by_step([recording])
    with task_table([recording], "tasks", "charges", "waits") as table:
        run, bounds = Overview(recording, state, table, prices), bounds_of(table, ask)
        advice = [
            advise_step(step, tasks, bounds, kills[step.name], retries=form.retries)
            for step, tasks in observed_steps(table, f"NOT internal AND {table.among('step', run.listed)}")
        ]
        grid = SampleGrid(Samples(table, recording))
        columns, detailed = task_columns(table, run, most_listed), likeliest_opened(table, MOST_DETAILED)
    number_of = {task_id: number for number, task_id in enumerate(columns["id"])}
    data = {
        "originMs": state.started_ns // 10**6,
        "wall": run.wall_s,
        "isLive": not state.ended_ns,
        "steps": [one_line(step.removeprefix(run.prefix), 1000) for step in run.step_numbers],
        "labels": [list(run.step_labels(limit).values()) for limit in _LABEL_LENGTHS],
        "prefix": one_line(run.prefix, 1000),
        "prefixed": [int(step.startswith(run.prefix)) for step in run.step_numbers],
        "critical": [number_of[task.id] for task in run.path.tasks] if run.path else [],
        "sizing": _lines_to_draw(advice, run),
        "tasks": columns,
    }
    script = "\n".join(_asset(f"assets/{name}.js") for name in _SCRIPTS.split())
    plotly = _asset("package_data/plotly.min.js", "plotly")
    changed = what_changed(recording, failures := root_failures(recording), earlier)
    earlier = earlier or (_last_that_passed(recording) if run.count <= most_listed else None)
    parts = {
        "run": run,
        "now": LiveView(recording.again()) if not state.ended_ns or recording.open_spans() else None,
        "failures": failures,
        "changed": changed,
        "earlier": earlier and earlier.info,
        "changes": compare(earlier, recording) if earlier else [],
        "invocation": (invocation := recording.invocation()),
        "run_changes": invocation_changes(earlier.invocation(), invocation) if earlier else [],
        "grid": grid,
        "prices": prices,
        "advice": advice,
        "to_paste": lambda memory_bytes: (form.memory_setting or "--mem={}M").format(
            whole(memory_bytes, MIB)
        ),
        "number_of": number_of,
        "style": _asset("assets/report.css"),
        "script": script,
        "script_hashes": [_hash(script), _hash(plotly)],
        "plotly": packed_text(plotly),
        "data": packed(data),
    }
    template = _environment(run.prefix).get_template("report.html")
    without_details = len(valid_unicode(template.render(parts, details=None, warnings=[])).encode())
    details = pack_details(recording, detailed, number_of, budget_bytes - without_details)
    warnings = recording.warnings(with_imports=True)
    if earlier and earlier.lacks_records():
        warnings += (f"Run {earlier.info.id}, which it is compared with: {w}" for w in earlier.warnings())
    page = template.render(parts, details=details, chunk_of=packed(details.chunk_of), warnings=warnings)
    try:
        # It shows commands and stderr, so it is as private as the recording.
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            share_like(file.fileno(), recording.folder.path)
            file.write(valid_unicode(page).encode())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another file with -o.") from error


def _lines_to_draw(advice: list[StepAdvice], run: Overview) -> list[dict[str, object]]:
    return [
        {
            "step": run.step_numbers[step.step],
            "inputs": [min(step.smallest_input_bytes or 0, 0.9 * largest), largest],
            "request": step.memory.at(largest),
            "rise": step.memory.at(largest) - step.memory.at(0),
            "fromRss": step.memory_figure == PEAK_RSS,
            "caption": f"Sized from {FIGURES[step.memory_figure]}.",
        }
        for step in advice
        if step.memory and step.memory_figure and (largest := step.largest_input_bytes or 1)
    ]


def _last_that_passed(recording: Recording) -> Recording | None:
    """Find the last run that passed, unless reading it would hold up this run's report."""
    runs = islice(earlier_runs(recording.folder), _MOST_RUNS_TRIED)
    found = next((run for run in runs if run.state().status == kinds.SUCCEEDED), None)
    return found if found and found.succeeded_tasks() <= MOST_LISTED else None


def _environment(prefix: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("otel_wf.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(FILTERS, brief=lambda name: shortened(name.removeprefix(prefix), 160))
    return environment


def _asset(name: str, package: str = "otel_wf.report") -> str:
    return (resources.files(package) / name).read_text("utf-8")


def _hash(script: str) -> str:
    """Hash a script for the page's security policy, which lets no other run and nothing be fetched."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
