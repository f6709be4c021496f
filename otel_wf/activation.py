"""Turns the instrumentation on and off.

With an endpoint set, ``otel_wf.pth`` calls ``activate`` at every Python start, also in a job's own tools. So
until an engine is imported, this module imports nothing that Python has not.
"""

import os
import sys

from otel_wf.base.after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from otel_wf.base.hooks import Patches

_ADAPTERS = os.path.join(os.path.dirname(__file__), "engines")
_applied: "set[Patches] | None" = None  # None while the instrumentation is off.


def activate(names: list[str] | None = None) -> None:
    """Patch each engine, or the named ones, when it is imported. The environment says what is recorded.

    An engine's table of patches is ``engines/NAME/seams.py``, where NAME is the engine's own package.
    """
    global _applied
    _applied = _applied or set()
    for name in names or os.listdir(_ADAPTERS):
        if names or os.path.exists(os.path.join(_ADAPTERS, name, "seams.py")):
            after_import(name, _patch)


def _patch(engine: str) -> None:
    if _applied is not None:
        from otel_wf.base.own_modules import keep_apart

        keep_apart()
        from otel_wf.base.guard import guard

        with guard("activating"):
            patches = __import__(f"otel_wf.engines.{engine}.seams", fromlist=["PATCHES"]).PATCHES
            _applied.add(patches)
            patches.apply()


def instrument(endpoint: str | None = None, *, tracer_provider: object = None) -> None:
    """Record the workflows that this process starts from now on.

    ``endpoint`` takes the same values as ``TOIL_OTEL_ENDPOINT``. It defaults to that variable, then to
    ``OTEL_WF_ENDPOINT``, then to ``"local"``. With the SDK's ``tracer_provider``, spans go to its
    processors and not to the endpoint.
    """
    from otel_wf import engines
    from otel_wf.base.settings import LOCAL, read_settings

    engines.endpoint_from_code = endpoint or read_settings().endpoint or LOCAL
    engines.tracer_provider = tracer_provider
    activate()


def uninstrument() -> None:
    """Undo every patch. Workflows started afterwards are not recorded, whatever the environment says.

    A worker calls this on whichever version is installed on its node, before it loads its leader's.
    """
    global _applied
    if runs := sys.modules.get("otel_wf.leader.runner_exit"):
        runs.conclude_all()
    if engines := sys.modules.get("otel_wf.engines"):
        vars(engines).update(endpoint_from_code=None, tracer_provider=None)
    for patches in _applied or ():
        patches.undo()
    _applied = None


class Instrumentor:
    """The entry point that ``opentelemetry-instrument`` loads. It needs an endpoint or a provider."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, tracer_provider: object = None, **_: object) -> None:
        activate() if tracer_provider is None else instrument(tracer_provider=tracer_provider)

    def uninstrument(self, **_: object) -> None:
        uninstrument()
