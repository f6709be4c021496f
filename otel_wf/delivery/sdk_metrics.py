"""Series as the SDK's metric data."""

from collections.abc import Mapping

from opentelemetry.sdk.metrics import Exemplar, export as sdk
from opentelemetry.sdk.resources import Resource

from otel_wf.conventions import attributes as attr
from otel_wf.conventions.metrics import Metric
from otel_wf.delivery.metric_labels import label
from otel_wf.delivery.metric_series import Labels, Series, SeriesStore
from otel_wf.delivery.sdk_records import OUR_SCOPE
from otel_wf.recording.folder import RunInfo

_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE


def metrics_data(info: RunInfo, resource: Resource, store: SeriesStore, now_ns: int) -> sdk.MetricsData:
    made = [
        sdk.Metric(metric.name, metric.description, metric.unit, _data(info, metric, family, now_ns))
        for metric, family in store.series.items()
        if family
    ]
    return sdk.MetricsData([sdk.ResourceMetrics(resource, [sdk.ScopeMetrics(OUR_SCOPE, made, "")], "")])


def _data(
    info: RunInfo, metric: Metric, family: Mapping[Labels, Series], now_ns: int
) -> sdk.Gauge | sdk.Histogram | sdk.Sum:
    run = {attr.WORKFLOW: label(info.workflow), attr.RUN_ID: label(info.id)}
    start_ns = min(info.created_ns, now_ns)
    histograms, numbers = [], []
    for labels, series in family.items():
        named = {**run, **{name: value for name, value in zip(metric.labels, labels, strict=False) if value}}
        exemplars = [
            Exemplar(
                {}, float(e.value), max(0, min(e.time_ns, now_ns)), int(e.span_id, 16), int(e.trace_id, 16)
            )
            for e in filter(None, [series.exemplar])
        ]
        if metric.kind == "histogram":
            counts = sum(series.buckets), series.value, tuple(series.buckets), metric.bounds
            histograms.append(sdk.HistogramDataPoint(named, start_ns, now_ns, *counts, None, None, exemplars))
            continue
        # Between a task's last reading and the arrival of its span, it is in neither part.
        series.reported = max(series.reported, series.value + series.running)
        value = series.reported if metric.kind == "counter" else series.value
        numbers.append(sdk.NumberDataPoint(named, start_ns, now_ns, float(value), exemplars))
    if metric.kind == "histogram":
        return sdk.Histogram(histograms, _CUMULATIVE)
    return (
        sdk.Sum(numbers, _CUMULATIVE, is_monotonic=True) if metric.kind == "counter" else sdk.Gauge(numbers)
    )
