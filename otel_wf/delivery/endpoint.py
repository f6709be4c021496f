"""Reads an OTLP endpoint from what a person has typed."""

import contextlib
import ipaddress
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from otel_wf.base.errors import UserError
from otel_wf.redaction.credentials import without_credentials

Signal = Literal["traces", "metrics", "logs"]
SIGNALS: tuple[Signal, ...] = ("metrics", "traces", "logs")  # Metrics first, since alerts wait for them.
GRPC_PORT, HTTP_PORT = 4317, 4318
_FORMS = "Use local, http(s)://host:4318, grpc(s)://host:4317 or otlp."


class BadEndpoint(UserError):
    pass


class Endpoint(NamedTuple):
    scheme: str  # http, https, grpc or grpcs
    host: str
    port: int
    path: str = ""  # What precedes /v1/traces.
    query: str = ""
    login: tuple[str, str] | None = None
    has_whole_path: bool = False  # As a variable for one signal gives it.

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def is_loopback(self) -> bool:
        """True for this machine's own address, which must not go through a proxy."""
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host.rpartition(".")[2] == "localhost"

    def url(self, signal: Signal) -> str:
        return str(self) if self.has_whole_path else f"{self}/v1/{signal}"

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __repr__(self) -> str:
        """Show the endpoint without its login and query, which may hold credentials."""
        return f"{self.scheme}://{self.address}{self.path}"


def setting(otel: Mapping[str, str], signal: Signal, name: str) -> str | None:
    return otel.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or otel.get(f"OTEL_EXPORTER_OTLP_{name}")


def endpoints_of(typed: str, otel: Mapping[str, str]) -> dict[Signal, Endpoint]:
    """Return the endpoint of each signal that is not turned off."""
    wanted = (s for s in SIGNALS if otel.get(f"OTEL_{s.upper()}_EXPORTER", "").lower() != "none")
    if typed.strip().lower() == "otlp":
        return {signal: _standard(otel, signal) for signal in wanted}
    return {signal: parse_endpoint(typed, otel) for signal in wanted}


def _standard(otel: Mapping[str, str], signal: Signal) -> Endpoint:
    is_grpc, typed = setting(otel, signal, "PROTOCOL") == "grpc", setting(otel, signal, "ENDPOINT")
    is_insecure = (setting(otel, signal, "INSECURE") or "").lower() == "true"
    if typed and is_grpc and "://" not in typed and not is_insecure:
        typed = f"grpcs://{typed}"
    endpoint = parse_endpoint(typed or "localhost", otel, signal)
    own = otel.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    if own and not endpoint.is_grpc and not (path := urlsplit(own).path).endswith(f"/v1/{signal}"):
        return endpoint._replace(path=path if "://" in own else endpoint.path, has_whole_path=True)
    return endpoint


def parse_endpoint(typed: str, otel: Mapping[str, str], signal: Signal = "traces") -> Endpoint:
    text = typed.strip().strip("'\"").strip()
    shown = without_credentials(text)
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
    protocol = setting(otel, signal, "PROTOCOL")
    scheme = parts.scheme or ("grpc" if port == GRPC_PORT and not protocol else "http")
    if protocol == "grpc":
        scheme = scheme.replace("http", "grpc")
    usual = {"http": 80 if parts.scheme else HTTP_PORT, "https": 443, "grpc": GRPC_PORT, "grpcs": GRPC_PORT}
    return Endpoint(
        scheme,
        parts.hostname,
        port or (443 if parts.scheme == "https" else usual[scheme]),
        re.sub(r"/v1(?:/traces|/metrics|/logs)?$", "", parts.path.rstrip("/")),
        parts.query,
        (unquote(parts.username), unquote(parts.password or "")) if parts.username else None,
    )
