"""The old address of what is now in ``otel_wf.worker.keeper``."""

from importlib import import_module
from typing import Any

from otel_wf.incidents import from_spans
from otel_wf.incidents.manifest import Incident


def rebuilt(unsaved: Any) -> Incident:
    return from_spans.rebuilt(unsaved.task, unsaved.command)


def __getattr__(name: str) -> Any:
    return getattr(import_module("otel_wf.worker.keeper"), name)
