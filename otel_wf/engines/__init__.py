"""Thin adapters, one for each workflow engine."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping

    from otel_wf.base.settings import Settings

endpoint_from_code: str | None = None  # Set by otel_wf.instrument(), as is the next.
tracer_provider: object = None


def current_settings(environ: Mapping[str, str] | None = None) -> Settings:
    from otel_wf.base.settings import read_settings

    return read_settings(environ, endpoint=endpoint_from_code)._replace(tracer_provider=tracer_provider)


def neutral_settings() -> Settings:
    """Return the settings without the one endpoint variable that speaks to a single engine."""
    return current_settings({**os.environ, "TOIL_OTEL_ENDPOINT": ""})
