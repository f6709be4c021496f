"""What the dashboards share: variables, links and their JSON form."""

from __future__ import annotations

import json
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from grafana import cluster, failures, queries as q, resources, runs, tasks
from grafana.panels import SOURCE, Panel
from otel_wf.conventions import metrics

FOLDER = Path(__file__).parent / "dashboards"
TAG = "otel-wf"
TRACE_URL = "http://localhost:16686/trace/"


def rendered() -> dict[str, str]:
    """Each dashboard's JSON by file name."""
    boards = {"runs": runs, "resources": resources, "tasks": tasks, "failures": failures, "cluster": cluster}
    return {
        f"{name}.json": _as_json(_board(name, str(module.__doc__), module.panels()))
        for name, module in boards.items()
    }


def _board(name: str, about: str, panels: list[Panel]) -> dashboard.Dashboard:
    board = dashboard.Dashboard(f"Workflows: {name.capitalize()}").uid(f"{TAG}-{name}").description(about)
    board.tags([TAG]).time("now-7d", "now").refresh("1m").tooltip(model.DashboardCursorSync.CROSSHAIR)
    others = dashboard.DashboardLink("Workflows").type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    # The SDK's default hides the links in a menu, and it has no word for their usual place.
    others.build().placement = None  # type: ignore[assignment]
    board.link(others.include_vars(True).keep_time(True))

    heartbeat = q.prometheus_name(metrics.RUN_HEARTBEAT)
    with_steps = "|".join(map(q.prometheus_name, (metrics.TASK_FINISHED, metrics.JOB_ACTIVE)))
    of_workflow = f'{q.WORKFLOW}=~"$workflow"'
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    board.with_variable(dashboard.DatasourceVariable("traces").label("Traces").type("jaeger"))
    board.with_variable(_choice("workflow", heartbeat, q.WORKFLOW))
    board.with_variable(_choice("run", f"{heartbeat}{{{of_workflow}}}", q.RUN))
    board.with_variable(
        _choice("step", f'{{__name__=~"{with_steps}", {of_workflow}, {q.RUN}=~"$run"}}', q.STEP)
    )
    board.with_variable(
        dashboard.TextBoxVariable("trace_url")
        .label("Trace viewer")
        .description("A trace's ID is added to this address.")
        .default_value(TRACE_URL)
        .current(model.VariableOption(text=TRACE_URL, value=TRACE_URL))
    )
    if name == "tasks":
        board.with_variable(dashboard.TextBoxVariable("trace").label("Trace"))
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return board


def _choice(name: str, series: str, label: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(text=["All"], value=["$__all"]))
    )


def _as_json(board: dashboard.Dashboard) -> str:
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
