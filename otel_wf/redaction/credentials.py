"""Keeps otel-wf's own credentials, for the endpoint and for notifications, away from a workflow's jobs."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from otel_wf.base.settings import ENDPOINT_VARIABLES
from otel_wf.redaction.names import is_exporter_credential

_ENDPOINT = "|".join((*ENDPOINT_VARIABLES, r"OTEL_EXPORTER_OTLP\w*_ENDPOINT"))
_LOGIN = r"(^|//)(?:[^/]*|[^/:]*:(?!//|\d{2,5}/).*)@"  # A password may hold a slash, but is not a port.


def without_credentials(url: str) -> str:
    """Return an endpoint's URL without its login and its query."""
    return re.sub(r"\?.*", "", re.sub(_LOGIN, r"\1", url, count=1))


def for_jobs(environment: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables without our credentials."""
    return {
        name: without_credentials(value) if re.fullmatch(_ENDPOINT, name) and value else value
        for name, value in environment.items()
        if not is_exporter_credential(name)
    }


@contextmanager
def credentials_withheld(unless_named: Collection[str] = ()) -> Iterator[None]:
    """Take our credentials out of this process's environment while an engine hands that on to its jobs."""
    shown = for_jobs(os.environ)
    withheld = {k: v for k, v in os.environ.items() if shown.get(k) != v and k not in unless_named}
    for name in withheld:
        del os.environ[name]
    os.environ.update({name: shown[name] for name in withheld if name in shown})
    try:
        yield
    finally:
        os.environ.update(withheld)
