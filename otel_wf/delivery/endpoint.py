"""An OTLP endpoint, from what a person has typed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from otel_wf.errors import UserError

GRPC_PORT, HTTP_PORT = 4317, 4318
_FORMS = "Use local, http(s)://host:4318 or grpc(s)://host:4317."


class BadEndpoint(UserError):
    pass


@dataclass(frozen=True)
class Endpoint:
    scheme: str  # http, https, grpc or grpcs
    host: str
    port: int
    path: str = ""  # What precedes /v1/traces.
    query: str = field(default="", repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        """Without credentials."""
        return f"{self.scheme}://{self.address}{self.path}"


def parse_endpoint(typed: str, otel: Mapping[str, str]) -> Endpoint:
    text = typed.strip().strip("'\"").strip()
    shown = re.sub(r"[^/]*@|\?.*", "", text)
    if re.match(r"(?i)(?:https?|grpcs?)(?::/?|//)(?!/)\D", text):
        raise BadEndpoint(f"the endpoint {shown!r} needs :// after its scheme. {_FORMS}")
    try:
        parts = urlsplit(text if "://" in text else "//" + text)
        port = parts.port
    except ValueError:
        raise BadEndpoint(f"the endpoint {shown!r} has no valid host and port. {_FORMS}") from None
    is_switch = text.lower() in ("0", "1", "true", "false", "on", "off", "yes", "no", "none")
    if not parts.hostname or re.search(r"\s", parts.hostname) or is_switch:
        raise BadEndpoint(f"the endpoint {shown!r} names no host. {_FORMS} To turn otel-wf off, unset it.")
    if parts.scheme not in ("", "http", "https", "grpc", "grpcs"):
        raise BadEndpoint(f"the endpoint {shown!r} has the scheme {parts.scheme}. {_FORMS}")
    protocol = otel.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or otel.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    scheme = parts.scheme or ("grpc" if port == GRPC_PORT and not protocol else "http")
    if protocol == "grpc":
        scheme = scheme.replace("http", "grpc")
    usual = {"http": 80 if parts.scheme else HTTP_PORT, "https": 443, "grpc": GRPC_PORT, "grpcs": GRPC_PORT}
    return Endpoint(
        scheme,
        parts.hostname,
        port or (443 if parts.scheme == "https" else usual[scheme]),
        re.sub(r"/v1(?:/traces|/metrics)?$", "", parts.path.rstrip("/")),
        parts.query,
        (unquote(parts.username), unquote(parts.password or "")) if parts.username else None,
    )


def without_credentials(typed: str) -> str:
    return re.sub(r"\?.*", "", re.sub(r"(^|//)[^/]*@", r"\1", typed))
