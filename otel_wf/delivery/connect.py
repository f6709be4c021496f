"""Chooses a signal's exporter. Each loads its client library only when it is chosen."""

from collections.abc import Mapping, Sequence
from typing import Any

from otel_wf.delivery.endpoint import Endpoint, Signal
from otel_wf.delivery.exporters import Exporter, Options
from otel_wf.delivery.refusal import Receipt, Refused
from otel_wf.delivery.sdk_records import OUR_SCOPE

_SPANS_A_FLUSH = 256  # A batch processor drops what overflows its queue.


def open_exporter(signal: Signal, endpoint: Endpoint, otel: Mapping[str, str]) -> Exporter:
    options = Options.read(otel, signal, endpoint)
    if endpoint.is_grpc:
        from otel_wf.delivery.over_grpc import GrpcExporter

        return GrpcExporter(signal, endpoint, options)
    from otel_wf.delivery.over_http import HttpExporter

    return HttpExporter(signal, endpoint, options)


class ProviderExporter:
    """Hands spans to the processors of a program's provider. Starting them anew would change their IDs."""

    def __init__(self, tracer_provider: Any) -> None:
        self._processor = getattr(tracer_provider.get_tracer(OUR_SCOPE.name), "span_processor", None)

    def export(self, data: Sequence[Any]) -> Receipt:
        if self._processor is None:
            raise Refused("the tracer_provider is not the SDK's, so it cannot take finished spans")
        for first in range(0, len(data), _SPANS_A_FLUSH):
            for span in data[first : first + _SPANS_A_FLUSH]:
                self._processor.on_end(span)
            self._processor.force_flush()
        return Receipt()
