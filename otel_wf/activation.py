"""Turns the instrumentation on and off. ``otel_wf.pth`` calls ``activate`` when Python starts."""

from otel_wf import engines
from otel_wf.guard import guard


def activate() -> None:
    """Patch each engine when it is imported. What is recorded follows the environment."""
    with guard("activating"):
        for patches in engines.patches():
            patches.apply()


def instrument(endpoint: str | None = None) -> None:
    """Record the workflows that this process starts from now on.

    ``endpoint`` takes the same values as ``TOIL_OTEL_ENDPOINT``. It defaults to that variable, then to
    ``OTEL_WF_ENDPOINT``, then to ``"local"``.
    """
    from otel_wf.settings import LOCAL, read_settings

    engines.endpoint_from_code = endpoint or read_settings().endpoint or LOCAL
    activate()


def uninstrument() -> None:
    """Undo every patch. Workflows started afterwards are not recorded, whatever the environment says."""
    from otel_wf.leader.runner_exit import conclude_all

    conclude_all()
    engines.endpoint_from_code = None
    for patches in engines.patches():
        patches.undo()


class Instrumentor:
    """The entry point that ``opentelemetry-instrument`` loads. It records only if an endpoint is set."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **_: object) -> None:
        activate()

    def uninstrument(self, **_: object) -> None:
        uninstrument()
