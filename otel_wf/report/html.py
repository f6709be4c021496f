"""Writes a run as one HTML file that needs no network."""

import base64
import hashlib
import os
from functools import partial
from importlib import resources
from itertools import islice
from pathlib import Path

import jinja2

from otel_wf.analysis import running_rows
from otel_wf.analysis.charges import Charge
from otel_wf.analysis.command_templates import SampledCommand
from otel_wf.analysis.comparison import COMPARISON_READS, StepComparison, compare, what_changed
from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.failures import root_failures
from otel_wf.analysis.invocation_changes import invocation_changes
from otel_wf.analysis.live import Viewer
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.samples import Samples
from otel_wf.analysis.sizing import AskLargestNode
from otel_wf.analysis.task_table import Wait, task_table
from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line, shortened, valid_unicode
from otel_wf.conventions import spans as kinds
from otel_wf.recording.files import share_like
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.report.advice import lines_to_draw, listed_advice
from otel_wf.report.columns import MOST_LISTED, listed_tasks, task_columns
from otel_wf.report.details import pack_details
from otel_wf.report.overview import Overview
from otel_wf.report.packing import packed, packed_text
from otel_wf.report.sample_grid import sample_grid
from otel_wf.report.wording import FILTERS

SIZE_BUDGET_BYTES = 28_000_000
_MOST_RUNS_TRIED = 20
_LABEL_LENGTHS = (52, 42, 34, 28, 23, 19, 16, 13, 10)  # The page takes the longest that fit.
_ASSETS = resources.files("otel_wf.report") / "assets"
# One script, in this order.
_SCRIPTS = (
    "format",
    "page",
    "controls",
    "charts",
    "lanes",
    "timeline",
    "spread",
    "sizing",
    "table",
    "task",
    "main",
)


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
    """Curves and commands give way to keep within the budget. Failures and totals never do."""
    page = _render(recording, budget_bytes, most_listed, prices, earlier, ask)
    try:
        # It shows commands and stderr, so it is as private as the recording.
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            share_like(file.fileno(), recording.folder.path)
            file.write(valid_unicode(page).encode())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another file with -o.") from error


def _render(
    recording: Recording,
    budget_bytes: int,
    most_listed: int,
    prices: Prices | None,
    earlier: Recording | None,
    ask: AskLargestNode | None,
) -> str:
    state = recording.state()  # First: a run that ends meanwhile must not look finished with work missing.
    with task_table([recording], TaskRecord, Charge, Wait) as table:
        overview = Overview.of(recording, state, table, prices)
        advice, requests = listed_advice(recording, table, overview, ask)
        grid = sample_grid(samples := Samples(table, recording))
        tasks = listed_tasks(table, overview, most_listed)
    number_of = {task.id: number for number, task in enumerate(tasks)}
    critical = overview.path.tasks if overview.path else ()
    data = packed(
        {
            "originMs": state.started_ns // 10**6,
            "wall": overview.wall_s,
            "isLive": not state.ended_ns,
            "steps": [one_line(step.removeprefix(overview.prefix), 1000) for step in overview.step_numbers],
            "labels": [list(overview.step_labels(limit).values()) for limit in _LABEL_LENGTHS],
            "prefix": one_line(overview.prefix, 1000),
            "prefixed": [int(step.startswith(overview.prefix)) for step in overview.step_numbers],
            "critical": [number_of[task.id] for task in critical],
            "sizing": lines_to_draw(advice, overview.step_numbers),
            "tasks": task_columns(tasks, overview),
        }
    )
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    plotly = (resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8")
    failures = root_failures(recording)
    changed = what_changed(recording, failures, [earlier] if earlier else None)
    earlier = earlier or (_last_that_passed(recording) if overview.total.tasks <= most_listed else None)
    parts = {
        "run": overview,
        "now": Viewer(recording).view() if not state.ended_ns or recording.open_spans() else None,
        "running_rows": running_rows,
        "failures": failures,
        "changed": changed,
        "earlier": earlier and earlier.info,
        "changes": _changes(earlier, recording) if earlier else [],
        "invocation": (invocation := recording.invocation()),
        "run_changes": invocation_changes(earlier.invocation(), invocation) if earlier else [],
        "grid": grid,
        "hints": samples.hints,
        "requests": requests,
        "prices": prices,
        "advice": advice,
        "listed": len(tasks),
        "number_of": number_of,
        "style": _asset("report.css"),
        "script": script,
        "script_hashes": [_hash(script), _hash(plotly)],
        "plotly": packed_text(plotly),
        "data": data,
    }
    template = _environment(overview.prefix).get_template("report.html")
    without_details = len(valid_unicode(template.render(parts, details=None, warnings=[])).encode())
    details = pack_details(recording, tasks, critical, budget_bytes - without_details)
    warnings = recording.warnings(with_imports=True)
    if earlier and earlier.lacks_records():
        warnings += (
            f"Run {earlier.info.id}, which it is compared with: {each}" for each in earlier.warnings()
        )
    return template.render(parts, details=details, chunk_of=packed(details.chunk_of), warnings=warnings)


def _changes(earlier: Recording, recording: Recording) -> list[StepComparison]:
    with task_table([earlier, recording], TaskRecord, SampledCommand, reads=COMPARISON_READS) as table:
        return compare(table)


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


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _hash(script: str) -> str:
    """Hash a script for the page's security policy, which lets no other run and nothing be fetched."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
