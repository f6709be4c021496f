"""The official gRPC exporter. It tells why it failed only in its log, and hides a partial success."""

from pathlib import Path
from typing import Any

import grpc

from otel_wf.delivery.endpoint import HTTP_PORT, Endpoint, Signal
from otel_wf.delivery.exporters import Options, logged_to_us, official_exporter
from otel_wf.delivery.refusal import WANTS_CREDENTIALS, Receipt, Refused

_LOGGER = "opentelemetry.exporter.otlp.proto.grpc.exporter"
_PASSING = ("DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS")
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}


class GrpcExporter:
    def __init__(self, signal: Signal, endpoint: Endpoint, options: Options) -> None:
        self._signal, self._endpoint = signal, endpoint
        self._official = official_exporter("grpc", signal)(
            endpoint.address,
            insecure=endpoint.scheme == "grpc",
            credentials=None if endpoint.scheme == "grpc" else _credentials(options),
            headers=options.headers,
            timeout=options.timeout_s,
            compression=_COMPRESSIONS.get(options.compression, grpc.Compression.NoCompression),
            channel_options=(("grpc.enable_http_proxy", int(not endpoint.is_loopback)),),
            # Only the exporter sees how long a throttling server asks it to wait. Other retries are ours.
            retryable_error_codes=[grpc.StatusCode.RESOURCE_EXHAUSTED],
        )

    def export(self, data: Any) -> Receipt:
        with logged_to_us(_LOGGER) as records:
            try:
                if self._official.export(data).name == "SUCCESS":
                    return Receipt()
            except ValueError:
                raise Refused("OTEL_EXPORTER_OTLP_HEADERS holds a character that gRPC forbids") from None
        said = tuple(records[-1].args or ()) if records else ()
        code = next((each.name for each in said if isinstance(each, grpc.StatusCode)), "with an error")
        raise self._refusal(code, str(said[-1:]))

    def _refusal(self, code: str, details: str) -> Refused:
        endpoint, answered = self._endpoint, f"{self._endpoint} answered {code}"
        if code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            return Refused(f"{answered}: {WANTS_CREDENTIALS}")
        if code == "UNIMPLEMENTED":
            return Refused(f"{answered}: it takes no OTLP {self._signal}", "unsupported")
        if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
            return Refused(f"{answered}: it takes only smaller requests; raise its size limit", "content")
        if code == "RESOURCE_EXHAUSTED":
            return Refused(f"{answered} (busy)", "passing")
        if code == "UNAVAILABLE" and "refused" in details:
            return Refused(f"{endpoint} refused the connection; is the collector running?", "passing")
        if code == "UNAVAILABLE":
            fix = (
                f"If that is an HTTP port such as {HTTP_PORT}, use http://{endpoint.address}; else check TLS"
            )
            return Refused(f"{answered}. {fix}", "passing")
        return Refused(answered, "passing" if code in _PASSING else "content")


def _credentials(options: Options) -> Any:
    files = (options.authority, options.client_key, options.client_certificate)
    try:
        return grpc.ssl_channel_credentials(*(Path(name).read_bytes() if name else None for name in files))
    except OSError as error:
        raise Refused(f"cannot read the TLS file {error.filename}: {error.strerror}") from None
