"""Series as OTLP messages."""

from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from otel_wf.conventions import attributes as attr
from otel_wf.conventions.metrics import Metric
from otel_wf.delivery.metric_labels import label
from otel_wf.delivery.metric_series import Series, SeriesStore
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.otlp_json import SCOPE
from otel_wf.recording.span import Value
from otel_wf.text import valid_unicode

_CUMULATIVE = otlp.AGGREGATION_TEMPORALITY_CUMULATIVE


def metrics_request(info: RunInfo, store: SeriesStore, now_ns: int) -> ExportMetricsServiceRequest:
    request = ExportMetricsServiceRequest()
    resource = request.resource_metrics.add()
    resource.resource.attributes.extend(_pair(name, value) for name, value in info.resource.items())
    scope = resource.scope_metrics.add()
    scope.scope.name = SCOPE
    run = [_pair(attr.WORKFLOW, label(info.workflow)), _pair(attr.RUN_ID, label(info.id))]
    for metric, family in store.series.items():
        if not family:
            continue
        message = scope.metrics.add(name=metric.name, unit=metric.unit, description=metric.description)
        for labels, series in family.items():
            point = _add_point(message, metric, series)
            point.time_unix_nano = now_ns
            if metric.kind in ("counter", "histogram"):
                point.start_time_unix_nano = min(info.created_ns, now_ns)
            point.attributes.extend(run)
            for name, value in zip(metric.labels, labels, strict=False):
                if value:
                    point.attributes.add(key=name).value.string_value = value
            if exemplar := series.exemplar:
                point.exemplars.add(
                    as_double=exemplar.value,
                    time_unix_nano=max(0, min(exemplar.time_ns, now_ns)),
                    trace_id=bytes.fromhex(exemplar.trace_id),
                    span_id=bytes.fromhex(exemplar.span_id),
                )
    return request


def _add_point(message: otlp.Metric, metric: Metric, series: Series) -> Any:
    """A number or histogram point. Protobuf's containers are untyped."""
    if metric.kind == "histogram":
        message.histogram.aggregation_temporality = _CUMULATIVE
        return message.histogram.data_points.add(
            count=sum(series.buckets),
            sum=series.value,
            bucket_counts=series.buckets,
            explicit_bounds=metric.bounds,
        )
    if metric.kind == "counter":
        message.sum.aggregation_temporality = _CUMULATIVE
        message.sum.is_monotonic = True
        # Between a task's last reading and the arrival of its span, it is in neither part.
        series.reported = max(series.reported, series.value + series.running)
        return message.sum.data_points.add(as_double=series.reported)
    return message.gauge.data_points.add(as_double=series.value)


def _pair(name: str, value: Value) -> KeyValue:
    return KeyValue(key=valid_unicode(name), value=_any_value(value))


def _any_value(value: Value) -> AnyValue:
    if isinstance(value, str):
        return AnyValue(string_value=valid_unicode(value))
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int):
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
