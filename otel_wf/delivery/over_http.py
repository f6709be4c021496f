"""OTLP over HTTP."""

import gzip
import time
import zlib
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

import requests

from otel_wf.delivery.endpoint import GRPC_PORT, HTTP_PORT, Endpoint
from otel_wf.delivery.transport import Options, Refused, Signal
from otel_wf.version import __version__

_PASSING = (429, 502, 503, 504)
_COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress}


class HttpTransport:
    def __init__(self, endpoint: Endpoint, otel: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._otel = otel
        self._session = requests.Session()

    def post(self, signal: Signal, body: bytes) -> bytes:
        endpoint = self._endpoint
        options, url = Options.read(self._otel, signal, endpoint), f"{endpoint}/v1/{signal}"
        headers = {
            "content-type": "application/x-protobuf",
            "user-agent": f"otel-wf/{__version__}",
            **options.headers,
        }
        if options.compression in _COMPRESSORS:
            body = _COMPRESSORS[options.compression](body)  # type: ignore[operator]
            headers["content-encoding"] = options.compression
        certificate = options.client_certificate
        try:
            reply = self._session.post(
                url,
                body,
                params=endpoint.query,
                headers=headers,
                timeout=options.timeout_s,
                verify=options.authority or True,
                cert=(certificate, options.client_key) if certificate and options.client_key else certificate,
                allow_redirects=False,  # A redirect makes a GET, whose 200 would pass for a receipt.
            )
        except (OSError, ValueError) as error:
            raise self._unreachable(error, options) from None
        status = reply.status_code
        if 200 <= status < 300 and "html" not in reply.headers.get("content-type", ""):
            return reply.content
        answered = f"{url} answered {status}"
        if status in _PASSING:
            raise Refused(
                f"{answered} (busy or down)", "passing", _retry_after_s(reply.headers.get("retry-after"))
            )
        if status in (401, 403):
            raise Refused(f"{answered}: it wants other credentials; set OTEL_EXPORTER_OTLP_HEADERS")
        if status == 413:
            raise Refused(f"{answered}: it takes only smaller requests; raise its size limit", "content")
        if status == 415 or "grpc" in reply.headers.get("content-type", ""):
            raise Refused(f"{answered}. {self._use_grpc()}")
        if status in (404, 405, 501) or status < 400:
            raise Refused(
                f"{answered}: it takes no OTLP {signal}; the usual port is {HTTP_PORT}", "unsupported"
            )
        raise Refused(answered, "content" if status == 400 else "lasting")

    def _unreachable(self, error: Exception, options: Options) -> Refused:
        """The error's own text is not shown, since it may quote a header."""
        endpoint, text = self._endpoint, repr(error)
        if isinstance(error, requests.exceptions.SSLError):
            return Refused(
                f"TLS with {endpoint} failed; check the scheme, and OTEL_EXPORTER_OTLP_CERTIFICATE"
            )
        if isinstance(error, requests.Timeout):
            return Refused(f"{endpoint} did not answer within {options.timeout_s:g} s", "passing")
        if isinstance(error, ValueError):
            return Refused(
                "OTEL_EXPORTER_OTLP_HEADERS or the endpoint holds a character that HTTP does not allow"
            )
        if not isinstance(error, requests.RequestException):
            return Refused(
                "the file in OTEL_EXPORTER_OTLP_CERTIFICATE, _CLIENT_CERTIFICATE or _CLIENT_KEY is missing"
            )
        if "refused" in text:
            hint = f". {self._use_grpc()}" if endpoint.port == GRPC_PORT else ""
            return Refused(f"{endpoint} refused the connection; is the collector running?{hint}", "passing")
        if "NameResolution" in text:
            return Refused(f"the host name of {endpoint} is unknown", "passing")
        if "Connection aborted" in text:
            return Refused(
                f"{endpoint} closed the connection without an HTTP answer. {self._use_grpc()}", "passing"
            )
        return Refused(f"{endpoint} cannot be reached", "passing")

    def _use_grpc(self) -> str:
        return f"If that is a gRPC port, use grpc://{self._endpoint.address}, or port {HTTP_PORT} for HTTP"


def _retry_after_s(header: str | None) -> float | None:
    try:
        if header and header.strip().isdigit():
            return float(header)
        return parsedate_to_datetime(header).timestamp() - time.time() if header else None
    except (TypeError, ValueError):
        return None
