"""One signal's official exporter, set up from the settings and made to say why it failed."""

import base64
import logging
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from opentelemetry.util.re import parse_env_headers

from otel_wf.delivery.endpoint import Endpoint, Signal, setting
from otel_wf.delivery.refusal import Receipt

_DEFAULT_TIMEOUT_S = 10.0
_CLASSES = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}
_DRAW_AT_RANDOM = (
    "opentelemetry.exporter.otlp.common.http",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)
_thread = threading.local()


class Exporter(Protocol):
    def export(self, data: Any) -> Receipt:
        """Raises ``Refused``."""


class Options(NamedTuple):
    """The standard variables, from the settings: Toil's environment is kept free of the headers."""

    headers: dict[str, str]
    timeout_s: float
    compression: str
    authority: str | None
    client_key: str | None
    client_certificate: str | None

    @staticmethod
    def read(otel: Mapping[str, str], signal: Signal, endpoint: Endpoint) -> "Options":
        with logged_to_us("opentelemetry.util.re"):  # It would quote a header that it cannot read.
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
    found = getattr(import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}"), name)
    # Each export draws a pause from ``random``, which would shift a seeded program's numbers.
    for loaded in filter(None, map(sys.modules.get, _DRAW_AT_RANDOM)):
        vars(loaded)["random"] = random.SystemRandom()
    return found


@contextmanager
def logged_to_us(logger_name: str) -> Iterator[list[logging.LogRecord]]:
    """Keeps what this thread makes the logger say out of the workflow's log."""
    filters = logging.getLogger(logger_name).filters
    if _take not in filters:
        filters.insert(0, _take)  # Before the SDK's own, which drops repeats.
    _thread.records = records = list[logging.LogRecord]()
    try:
        yield records
    finally:
        del _thread.records


def _take(record: logging.LogRecord) -> bool:
    getattr(_thread, "records", []).append(record)
    return not hasattr(_thread, "records")


def _timeout_s(text: str | None) -> float:
    """The specification says milliseconds and Python's SDK says seconds. Nobody means under 100 ms."""
    try:
        number = float(text or "")
    except ValueError:
        return _DEFAULT_TIMEOUT_S
    return _DEFAULT_TIMEOUT_S if not 0 < number < 1e9 else number / 1000 if number >= 100 else number
