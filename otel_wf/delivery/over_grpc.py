"""Sends with the official gRPC exporter, through an interceptor that sees the endpoint's answers."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_wf.base.units import NS_PER_S
from otel_wf.delivery.endpoint import HTTP_PORT, Endpoint, Signal
from otel_wf.delivery.exporters import Options, official_exporter, receipt_in
from otel_wf.delivery.refusal import WANTS_CREDENTIALS, Receipt, Refused

_PASSING = ("DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS")
_HEADER = r"[a-z0-9_.-]+=[ -~]*"  # gRPC reports any other as if the endpoint had answered INTERNAL.
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}


class GrpcExporter(grpc.UnaryUnaryClientInterceptor):  # type: ignore[misc]
    """Raises each refusal past the official exporter, which therefore neither retries nor logs it."""

    def __init__(self, signal: Signal, endpoint: Endpoint, options: Options) -> None:
        self._signal, self._endpoint, self._options = signal, endpoint, options
        self._receipt = Receipt()
        self._connect()

    def export(self, data: Any) -> Receipt:
        if not all(re.fullmatch(_HEADER, f"{k}={v}") for k, v in self._options.headers.items()):
            raise Refused("OTEL_EXPORTER_OTLP_HEADERS holds a character that gRPC forbids")
        self._official.export(data)
        return self._receipt

    def intercept_unary_unary(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        call = continuation(details, request)
        try:
            self._receipt = receipt_in(call.result().SerializeToString())
        except grpc.RpcError:
            pause_s = _retry_after_s(dict(call.trailing_metadata() or ()))
            refusal = self._refusal(call.code().name, call.details() or "", pause_s)
            if call.code() == grpc.StatusCode.UNAVAILABLE:  # The old channel would wait up to two minutes.
                self._official.shutdown()
                self._connect()
            raise refusal from None
        return call

    def _connect(self) -> None:
        endpoint, options = self._endpoint, self._options
        self._official = official = official_exporter("grpc", self._signal)(
            endpoint.address,
            insecure=endpoint.scheme == "grpc",
            credentials=None if endpoint.scheme == "grpc" else _credentials(options),
            headers=options.headers,
            timeout=options.timeout_s,
            compression=_COMPRESSIONS.get(options.compression, grpc.Compression.NoCompression),
            channel_options=(("grpc.enable_http_proxy", int(not endpoint.is_loopback)),),
        )
        # The exporter has no public way to take an interceptor.
        official._client = official._stub(grpc.intercept_channel(official._channel, self))

    def _refusal(self, code: str, details: str, pause_s: float | None) -> Refused:
        endpoint, answered = self._endpoint, f"{self._endpoint} answered {code}"
        if code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            return Refused(f"{answered}: {WANTS_CREDENTIALS}")
        if code == "UNIMPLEMENTED":
            return Refused(f"{answered}: it takes no OTLP {self._signal}", "unsupported")
        if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
            return Refused(f"{answered}: it takes only smaller requests; raise its size limit", "content")
        if code == "RESOURCE_EXHAUSTED" or (code == "UNAVAILABLE" and pause_s is not None):
            return Refused(f"{answered} (busy)", "passing", pause_s)
        if code == "UNAVAILABLE" and "refused" in details:
            return Refused(f"{endpoint} refused the connection; is the collector running?", "passing")
        if code == "UNAVAILABLE":
            fix = (
                f"If that is an HTTP port such as {HTTP_PORT}, use http://{endpoint.address}; else check TLS"
            )
            return Refused(f"{answered}. {fix}", "passing")
        return Refused(answered, "passing" if code in _PASSING else "content", pause_s)


def _retry_after_s(trailers: dict[str, Any]) -> float | None:
    """Read the pause that a server asks for, from the details of its status or a trailer of its own."""
    with suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        packed = (detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR))
        if info := next(packed, trailers.get("google.rpc.retryinfo-bin")):
            return float(RetryInfo.FromString(info).retry_delay.ToNanoseconds() / NS_PER_S)
    return None


def _credentials(options: Options) -> Any:
    files = (options.authority, options.client_key, options.client_certificate)
    try:
        return grpc.ssl_channel_credentials(*(Path(name).read_bytes() if name else None for name in files))
    except OSError as error:
        raise Refused(f"cannot read the TLS file {error.filename}: {error.strerror}") from None
