"""Sends with the official HTTP exporter, through a session that sees the endpoint's answers."""

import random
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import requests
from opentelemetry.exporter.otlp.common import http as official_client
from opentelemetry.exporter.otlp.proto.http import Compression

from otel_wf.delivery.endpoint import GRPC_PORT, HTTP_PORT, Endpoint, Signal
from otel_wf.delivery.exporters import Options, official_exporter, receipt_in, silenced
from otel_wf.delivery.refusal import WANTS_CREDENTIALS, Receipt, Refused

_PASSING = (408, 429, 502, 503, 504)
_COMPRESSIONS = {each.value: each for each in Compression}
# Each export draws a pause from ``random``, which would shift a seeded program's numbers.
vars(official_client)["random"] = random.SystemRandom()


class HttpExporter:
    def __init__(self, signal: Signal, endpoint: Endpoint, options: Options) -> None:
        self._session = _WatchedRequests(signal, endpoint)
        self._official = official_exporter("http", signal)(
            endpoint.url(signal) + (f"?{endpoint.query}" if endpoint.query else ""),
            certificate_file=options.authority,
            client_key_file=options.client_key,
            client_certificate_file=options.client_certificate,
            headers=options.headers,
            timeout=options.timeout_s,
            compression=_COMPRESSIONS.get(options.compression, Compression.NoCompression),
            session=self._session,
        )

    def export(self, data: Any) -> Receipt:
        self._session.answer = Refused("the exporter could not encode a request", "content")
        with silenced(type(self._official).__module__):
            self._official.export(data)
        if isinstance(answer := self._session.answer, Refused):
            raise answer
        return answer


class _WatchedRequests(requests.Session):
    """Raises each refusal, so that the official exporter gives up at once. The recording is the queue."""

    answer: Receipt | Refused

    def __init__(self, signal: Signal, endpoint: Endpoint) -> None:
        super().__init__()
        self._signal, self._endpoint = signal, endpoint

    def request(self, *args: Any, **kwargs: Any) -> requests.Response:
        kwargs["verify"] = self.verify  # Or REQUESTS_CA_BUNDLE would win over the authority that was given.
        if self._endpoint.is_loopback:
            kwargs["proxies"] = {"no_proxy": self._endpoint.host}
        try:
            reply = super().request(*args, **kwargs)
        except (OSError, ValueError) as error:
            self.answer = self._unreachable(error)
            raise self.answer from None
        self.answer = self._refusal(reply) or receipt_in(reply.content)
        if isinstance(self.answer, Refused):
            raise self.answer
        return reply

    def _refusal(self, reply: requests.Response) -> Refused | None:
        status, kind = reply.status_code, reply.headers.get("content-type", "")
        if 200 <= status < 300 and "html" not in kind:  # The exporter would take a login page for a receipt.
            return None
        answered = f"{self._endpoint.url(self._signal)} answered {status}"
        if status in _PASSING:
            pause_s = _retry_after_s(reply.headers.get("retry-after", ""))
            return Refused(f"{answered} (busy or down)", "passing", pause_s)
        if status in (401, 403, 407):
            return Refused(f"{answered}: {WANTS_CREDENTIALS}")
        if status == 413:
            return Refused(f"{answered}: it takes only smaller requests; raise its size limit", "content")
        if status == 415 or "grpc" in kind:
            return Refused(f"{answered}. {self._use_grpc()}")
        if status in (404, 405, 501) or status < 400:
            unsupported = f"it takes no OTLP {self._signal}; the usual port is {HTTP_PORT}"
            return Refused(f"{answered}: {unsupported}", "unsupported")
        return Refused(answered, "content")

    def _unreachable(self, error: Exception) -> Refused:
        """Name why no answer came, without the error's own text, which may quote a header."""
        endpoint, text = self._endpoint, repr(error)
        if isinstance(error, requests.exceptions.SSLError):
            return Refused(
                f"TLS with {endpoint} failed; check the scheme, and OTEL_EXPORTER_OTLP_CERTIFICATE"
            )
        if isinstance(error, requests.Timeout):
            return Refused(f"{endpoint} did not answer in time", "passing")
        if isinstance(error, ValueError):
            return Refused("OTEL_EXPORTER_OTLP_HEADERS or the endpoint holds a character that HTTP forbids")
        if not isinstance(error, requests.RequestException):
            return Refused("the file in OTEL_EXPORTER_OTLP_CERTIFICATE or its _CLIENT_ variables is missing")
        if "refused" in text:
            hint = f". {self._use_grpc()}" if endpoint.port == GRPC_PORT else ""
            return Refused(f"{endpoint} refused the connection; is the collector running?{hint}", "passing")
        if "NameResolution" in text:
            return Refused(f"the host name of {endpoint} is unknown", "passing")
        if "Connection aborted" in text:
            return Refused(f"{endpoint} hung up without an HTTP answer. {self._use_grpc()}", "passing")
        return Refused(f"{endpoint} cannot be reached", "passing")

    def _use_grpc(self) -> str:
        return f"If that is a gRPC port, use grpc://{self._endpoint.address}, or port {HTTP_PORT} for HTTP"


def _retry_after_s(header: str) -> float | None:
    if header.strip().isdecimal():
        return float(header)
    with suppress(TypeError, ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return None
