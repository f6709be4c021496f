"""What the HTTP and gRPC transports share.

They post the official protobuf messages themselves. The SDK's exporters answer only success or failure,
which cannot tell a missing token from a batch that is too large, or from a partial success.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol
from urllib.parse import unquote

from otel_wf.delivery.endpoint import Endpoint
from otel_wf.errors import UserError

Signal = Literal["traces", "metrics"]
_DEFAULT_TIMEOUT_S = 10.0


class Refused(UserError):
    """The endpoint did not take a request. The message names the cause."""

    def __init__(
        self,
        message: str,
        kind: Literal["passing", "content", "unsupported", "lasting"] = "lasting",
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_s = retry_after_s


class Transport(Protocol):
    def post(self, signal: Signal, body: bytes) -> bytes:
        """The reply's body. Raises ``Refused``."""


@dataclass(frozen=True)
class Options:
    """The standard OTEL_EXPORTER_OTLP_* variables for one signal."""

    headers: dict[str, str] = field(repr=False)
    timeout_s: float
    compression: str | None
    authority: str | None
    client_certificate: str | None
    client_key: str | None

    @staticmethod
    def read(otel: Mapping[str, str], signal: Signal, endpoint: Endpoint) -> Options:
        def value(name: str) -> str | None:
            return otel.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or otel.get(
                f"OTEL_EXPORTER_OTLP_{name}"
            )

        pairs = (pair.partition("=") for pair in (value("HEADERS") or "").split(","))
        headers = {
            unquote(name).strip().lower(): unquote(text).strip() for name, equals, text in pairs if equals
        }
        if endpoint.login:
            headers.setdefault(
                "authorization", "Basic " + base64.b64encode(":".join(endpoint.login).encode()).decode()
            )
        return Options(
            headers,
            _timeout_s(value("TIMEOUT")),
            (value("COMPRESSION") or "").lower() or None,
            value("CERTIFICATE"),
            value("CLIENT_CERTIFICATE"),
            value("CLIENT_KEY"),
        )


def _timeout_s(text: str | None) -> float:
    """The specification says milliseconds and Python's SDK says seconds. Nobody means under 100 ms."""
    try:
        number = float(text or "")
    except ValueError:
        return _DEFAULT_TIMEOUT_S
    return _DEFAULT_TIMEOUT_S if not 0 < number < 1e9 else number / 1000 if number >= 100 else number
