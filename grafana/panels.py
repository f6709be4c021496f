"""The few kinds of panel that the dashboards are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as common_model, dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana import queries as q
from otel_wf.base.units import NOT_MEASURED
from otel_wf.conventions import metrics as m
from otel_wf.conventions.metrics import Metric

Panel = stat.Panel | timeseries.Panel | bargauge.Panel | table.Panel | dashboard.Panel

SOURCE = common_model.DataSourceRef(type_val="prometheus", uid="${datasource}")
COUNT, TIME, HOURS = "locale", "dateTimeAsIso", "suffix:h"
STATUS_COLORS = {"succeeded": "green", "failed": "red", "running": "blue", "queued": "yellow"}

_RANKED = 15
_HEADINGS = {
    q.WORKFLOW: "Workflow",
    q.RUN: "Run",
    q.STEP: "Step",
    q.PARTITION: "Partition",
    q.NODE: "Node",
    q.PROGRAM: "Program",
    q.CAUSE: "Cause",
    q.ACCELERATORS: "Accelerators",
    q.REPLAY: "Replay",
    q.TRACE: "Trace",
    q.SAMPLE: "Sample",
    q.STATUS: "Status",
    q.HOST: "Host",
    q.BATCH_ID: "Batch ID",
}
_SOURCES = "${datasource:queryparam}&${traces:queryparam}&${trace_url:queryparam}"
_CHOICES = f"{_SOURCES}&${{__url_time_range}}&${{workflow:queryparam}}&${{run:queryparam}}"
_VALUE = "${__value.text:percentencode}"
_RUN_LINK = f"?{_SOURCES}&from=${{__data.fields.From}}&to=${{__data.fields.To}}&var-run={_VALUE}"
_BOARDS = ("Resources", "Tasks", "Failures")
_LINKS = {
    q.RUN: {name: f"/d/otel-wf-{name.lower()}{_RUN_LINK}" for name in _BOARDS},
    q.STEP: {name: f"/d/otel-wf-{name.lower()}?{_CHOICES}&var-step={_VALUE}" for name in _BOARDS},
    q.TRACE: {
        "Show the trace": f"/d/otel-wf-tasks?{_CHOICES}&${{step:queryparam}}&var-trace={_VALUE}",
        "Open it in the trace viewer": "${trace_url:raw}${__value.text}",
    },
}
_MARGIN_S = 60
_LIVE_WITHIN_S = 600


@dataclass(frozen=True)
class Column:
    heading: str | None  # None for a query that is there for its labels.
    query: str
    unit: str = COUNT
    words: Mapping[int, tuple[str, str]] | None = None  # A text and a colour for each value.
    is_hidden: bool = False  # It is there for links.


def number(title: str, about: str, query: str, unit: str = COUNT, *, empty: str = NOT_MEASURED) -> Panel:
    panel = stat.Panel().graph_mode(common_model.BigValueGraphMode.NONE).reduce_options(_latest())
    panel.color_mode(common_model.BigValueColorMode.NONE).unit(unit).no_value(empty)
    return _finished(panel, title, about, 4, 4, [_query(query, title).instant()])


def graph(
    title: str,
    about: str,
    lines: Mapping[str, str],
    unit: str,
    *,
    stacked: bool = False,
    width: int = 12,
    exemplars: bool = False,
) -> Panel:
    """``lines`` gives a query for each legend. A long task reports once a minute: the least interval."""
    panel = timeseries.Panel().unit(unit).min(0).interval("1m").fill_opacity(25 if stacked else 0)
    panel.line_interpolation(common_model.LineInterpolation.STEP_AFTER)
    legend = common.VizLegendOptions().show_legend(True).display_mode(common_model.LegendDisplayMode.LIST)
    panel.legend(legend.placement(common_model.LegendPlacement.BOTTOM))
    if stacked:
        panel.stacking(common.StackingConfig().mode(common_model.StackingMode.NORMAL))
    for name, color in STATUS_COLORS.items():
        if name in lines:
            panel.override_by_name(name, _properties(color={"mode": "fixed", "fixedColor": color}))
    targets = [_query(query, name).range().exemplar(exemplars) for name, query in lines.items()]
    return _finished(panel, title, about, width, 8, targets)


def ranking(title: str, counter: Metric, by: str) -> Panel:
    query = f"sort_desc(topk({_RANKED}, {q.summed(q.last(counter), by)}))"
    # Without a display name, Grafana leaves out the name of a bar that is alone.
    panel = _bars("red").no_value("none").display_name(f"${{__field.labels.{by}}}")
    return _finished(panel, title, f"The {_RANKED} with the most.", 8, 8, [_query(query).instant()])


def distribution(title: str, about: str, histogram: Metric, spell: Callable[[float], str]) -> Panel:
    """The buckets' exact counts. A quantile of such wide buckets would be a guess."""

    def up_to(bound: float | None) -> str:
        return q.summed(q.last(histogram, 'le="+Inf"' if bound is None else q.up_to(bound), part="_bucket"))

    bounds = histogram.bounds
    values = {f"up to {spell(bounds[0])}": up_to(bounds[0])}
    for lower, upper in pairwise(bounds):
        values[f"{spell(lower)} to {spell(upper)}"] = f"{up_to(upper)} - {up_to(lower)}"
    values[f"over {spell(bounds[-1])}"] = f"{up_to(None)} - {up_to(bounds[-1])}"
    targets = [_query(query, name).instant() for name, query in values.items()]
    return _finished(_bars("blue").no_value(NOT_MEASURED), title, about, 12, 13, targets)


def grid(
    title: str,
    about: str,
    *columns: str | Column,
    sort: str,
    width: int = 24,
    empty: str = NOT_MEASURED,
    unseen: Sequence[str] = (),
) -> Panel:
    """A table. A plain string is a label's column. Rows are joined on the labels that all queries share."""
    columns += _zoom_columns(columns) if q.RUN in columns else ()
    valued = [column for column in columns if isinstance(column, Column)]
    names = [f"Value #{ref}" for ref in ascii_uppercase[: len(valued)]] if len(valued) > 1 else ["Value"]
    fields = [column if isinstance(column, str) else names[valued.index(column)] for column in columns]
    headings = [_HEADINGS[column] if isinstance(column, str) else column.heading for column in columns]
    shown = {field: heading for field, heading in zip(fields, headings, strict=True) if heading}
    layout = {
        "excludeByName": {field: True for field in ["Time", *unseen, *fields] if field not in shown},
        "indexByName": {field: index for index, field in enumerate(fields)},
        "renameByName": shown,
    }
    panel = table.Panel().no_value(empty).filterable(True)
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
    panel.sort_by([common.TableSortByFieldState().display_name(sort).desc(True)])
    for column, heading in zip(columns, headings, strict=True):
        if heading and (properties := _column_properties(column)):
            panel.override_by_name(heading, properties)
    targets = [_query(column.query).instant().format(PromQueryFormat.TABLE) for column in valued]
    return _finished(panel, title, about, width, 9, targets)


def trace_view() -> Panel:
    source = common_model.DataSourceRef(type_val="jaeger", uid="${traces}")
    panel = dashboard.Panel().type("traces").datasource(source).span(24).height(18)
    panel.build().targets = [{"refId": "A", "datasource": source, "query": "$trace"}]  # type: ignore[list-item]
    return panel.title("Trace").description("Choose a trace in a table, or put its ID in Trace at the top.")


def _zoom_columns(columns: Sequence[str | Column]) -> tuple[Column, Column]:
    """From a run's start to the last that was heard of it, in milliseconds, for each row."""
    rows = f"0 * ({next(column.query for column in columns if isinstance(column, Column))})"
    start, heard = (q.highest(q.last(each), q.RUN) for each in (m.RUN_START, m.RUN_HEARTBEAT))
    end = f"({heard} + {_MARGIN_S}) * (time() - {heard} > bool {_LIVE_WITHIN_S})"
    joined = f"{rows} + on ({q.RUN}) group_left () 1000 * floor"
    return (
        Column("From", f"{joined}({start} - {_MARGIN_S})", "none", is_hidden=True),
        Column("To", f"{joined}({end})", "none", {0: ("now", "text")}, is_hidden=True),
    )


def _bars(color: str) -> bargauge.Panel:
    panel = bargauge.Panel().unit(COUNT).min(0).reduce_options(_latest())
    panel.orientation(common_model.VizOrientation.HORIZONTAL)
    panel.display_mode(common_model.BarGaugeDisplayMode.BASIC)
    return panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(color))


def _column_properties(column: str | Column) -> list[model.DynamicConfigValue]:
    if column == q.REPLAY:
        return _properties(**{"custom.inspect": True, "custom.minWidth": 360})
    if isinstance(column, str):
        links = [
            {"title": title, "url": url, "targetBlank": not url.startswith("/")}
            for title, url in _LINKS.get(column, {}).items()
        ]
        return _properties(links=links) if links else []
    properties: dict[str, object] = {"unit": column.unit}
    if column.is_hidden:  # Grafana 12.2 renamed the option.
        properties.update({"decimals": 0, "custom.hidden": True, "custom.hideFrom.viz": True})
    if column.words:
        words = {str(value): {"text": text, "color": color} for value, (text, color) in column.words.items()}
        properties["mappings"] = [{"type": "value", "options": words}]
    if column.words and column.unit == COUNT:
        properties["custom.cellOptions"] = {"type": "color-text"}
    return _properties(**properties)


def _properties(**values: object) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(id_val=name, value=value) for name, value in values.items()]


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _query(query: str, legend: str = "__auto") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(query).legend_format(legend)


def _finished(
    panel: Panel, title: str, about: str, width: int, height: int, targets: list[prometheus.Dataquery]
) -> Panel:
    for ref, target in zip(ascii_uppercase, targets, strict=False):
        panel.with_target(target.ref_id(ref))
    return panel.title(title).description(about).datasource(SOURCE).span(width).height(height)
