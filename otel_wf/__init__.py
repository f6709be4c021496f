"""OpenTelemetry instrumentation for workflow engines.

The names in ``__all__`` are the whole public Python API. They load on first use, because every
Python process of an instrumented run imports this package.
"""

__all__ = ["hint", "instrument", "label", "task", "uninstrument"]

TYPE_CHECKING = False  # Importing typing would cost more than the rest of activation.
if TYPE_CHECKING:
    from otel_wf.activation import instrument, uninstrument
    from otel_wf.engines.standalone.api import task
    from otel_wf.engines.toil.marks import hint, label
    from otel_wf.version import __version__ as __version__

_HOMES = {
    "instrument": "otel_wf.activation",
    "uninstrument": "otel_wf.activation",
    "task": "otel_wf.engines.standalone.api",
    "hint": "otel_wf.engines.toil.marks",
    "label": "otel_wf.engines.toil.marks",
    "__version__": "otel_wf.version",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'otel_wf' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)
