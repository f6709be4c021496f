"""A run's metrics without a sender."""

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics

from otel_wf.delivery.metrics import RunMetrics
from otel_wf.delivery.sdk_records import sdk_resource


def metrics_of(info, alerted=None, sends_text=True):
    return RunMetrics(info, sdk_resource(info.resource), alerted, lambda: sends_text)


def request_of(run, open_spans=(), **how):
    return encode_metrics(run.snapshot(open_spans, **how).data)
