"""OTLP over gRPC."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc

from otel_wf.delivery.endpoint import HTTP_PORT, Endpoint
from otel_wf.delivery.transport import Options, Refused, Signal

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS")


class GrpcTransport:
    def __init__(self, endpoint: Endpoint, otel: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._otel = otel
        self._channels: dict[Signal, Any] = {}

    def post(self, signal: Signal, body: bytes) -> bytes:
        options = Options.read(self._otel, signal, self._endpoint)
        compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
        try:
            if signal not in self._channels:
                self._channels[signal] = self._connect(options)
            reply: bytes = self._channels[signal].unary_unary(_METHODS[signal])(
                body,
                timeout=options.timeout_s,
                metadata=list(options.headers.items()),
                compression=compression.get(options.compression or ""),
            )
        except grpc.RpcError as error:
            # A failed channel backs off for minutes on its own, and we keep our own time.
            self._channels.pop(signal).close()
            raise self._refusal(signal, error.code().name, error.details() or "") from None
        except OSError as error:
            raise Refused(f"cannot read the TLS file {error.filename}: {error.strerror}") from None
        except ValueError:
            raise Refused("OTEL_EXPORTER_OTLP_HEADERS holds a character that gRPC does not allow") from None
        return reply

    def _connect(self, options: Options) -> Any:
        if self._endpoint.scheme == "grpc":
            return grpc.insecure_channel(self._endpoint.address)
        files = (options.authority, options.client_key, options.client_certificate)
        credentials = grpc.ssl_channel_credentials(
            *(Path(name).read_bytes() if name else None for name in files)
        )
        return grpc.secure_channel(self._endpoint.address, credentials)

    def _refusal(self, signal: Signal, code: str, details: str) -> Refused:
        answered = f"{self._endpoint} answered {code}"
        if code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            return Refused(f"{answered}: it wants other credentials; set OTEL_EXPORTER_OTLP_HEADERS")
        if code == "UNIMPLEMENTED":
            return Refused(f"{answered}: it takes no OTLP {signal}", "unsupported")
        if code == "RESOURCE_EXHAUSTED":
            return Refused(f"{answered}: it is full, or takes only smaller requests", "content")
        if "refused" in details:
            return Refused(f"{self._endpoint} refused the connection; is the collector running?", "passing")
        if code == "UNAVAILABLE":
            fix = f"http://{self._endpoint.address}"
            return Refused(
                f"{answered}. If that is an HTTP port such as {HTTP_PORT}, use {fix}; else check TLS",
                "passing",
            )
        if code == "INVALID_ARGUMENT":
            return Refused(answered, "content")
        return Refused(answered, "passing" if code in _PASSING else "lasting")
