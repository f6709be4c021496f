"""What the HTTP and gRPC exporters share: their options, and how an answer is read."""

import base64
import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.util.re import parse_env_headers

from otel_wf.base.text import one_line
from otel_wf.delivery.endpoint import Endpoint, Signal, setting
from otel_wf.delivery.refusal import Receipt

_DEFAULT_TIMEOUT_S = 10.0
_CLASSES = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}
_thread = threading.local()


class Exporter(Protocol):
    def export(self, data: Any) -> Receipt:
        """Send one request, or raise ``Refused``."""


class Options(NamedTuple):
    """The standard OTLP variables. They come from the settings, since jobs must not inherit the headers."""

    headers: dict[str, str]
    timeout_s: float
    compression: str
    authority: str | None
    client_key: str | None
    client_certificate: str | None

    @staticmethod
    def read(otel: Mapping[str, str], signal: Signal, endpoint: Endpoint) -> "Options":
        with silenced("opentelemetry.util.re"):  # It would quote a header that it cannot read.
            headers = dict(parse_env_headers(setting(otel, signal, "HEADERS") or "", liberal=True))
        if endpoint.login:
            login = base64.b64encode(":".join(endpoint.login).encode()).decode()
            headers.setdefault("authorization", f"Basic {login}")
        return Options(
            headers,
            _timeout_s(setting(otel, signal, "TIMEOUT")),
            (setting(otel, signal, "COMPRESSION") or "").lower(),
            *(setting(otel, signal, name) for name in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")),
        )


def official_exporter(protocol: str, signal: Signal) -> Any:
    module, name = _CLASSES[signal]
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}"), name)


def receipt_in(answer: bytes) -> Receipt:
    """Read how much of a request was rejected. The three signals' answers have the same fields."""
    with suppress(DecodeError):  # Some gateways answer in JSON.
        partial = ExportTraceServiceResponse.FromString(answer).partial_success
        return Receipt(partial.rejected_spans, one_line(partial.error_message, 300))
    return Receipt()


@contextmanager
def silenced(logger_name: str) -> Iterator[None]:
    """Keep what this thread makes a logger say out of the workflow's log."""
    logging.getLogger(logger_name).addFilter(_may_log)
    _thread.is_silenced = True
    try:
        yield
    finally:
        _thread.is_silenced = False


def _may_log(record: logging.LogRecord) -> bool:
    return not getattr(_thread, "is_silenced", False)


def _timeout_s(text: str | None) -> float:
    """Read 100 or more as milliseconds, as the specification does, and less as the SDK's seconds."""
    try:
        number = float(text or "")
    except ValueError:
        return _DEFAULT_TIMEOUT_S
    return _DEFAULT_TIMEOUT_S if not 0 < number < 1e9 else number / 1000 if number >= 100 else number
