"""What an endpoint made of a request."""

from typing import Literal, NamedTuple

from otel_wf.base.errors import UserError

# passing: try the same later. content: a part of the request may go through. unsupported: not this signal.
Kind = Literal["passing", "content", "unsupported", "lasting"]
WANTS_CREDENTIALS = "it wants other credentials; set OTEL_EXPORTER_OTLP_HEADERS"


class Refused(UserError):
    """The endpoint did not take a request. The message names the cause."""

    def __init__(self, message: str, kind: Kind = "lasting", retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_s = retry_after_s


class Receipt(NamedTuple):
    """The answer to a request that was taken. OTLP forbids sending even its rejected part again."""

    rejected: int = 0
    reason: str = ""
