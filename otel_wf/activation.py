"""Turns the instrumentation on and off. ``otel_wf.pth`` calls ``activate`` when Python starts."""

from otel_wf import engines
from otel_wf.base.guard import guard


def activate() -> None:
    """Patch each engine when it is imported. What is recorded follows the environment."""
    with guard("activating"):
        for patches in engines.patches():
            patches.apply()


def instrument(endpoint: str | None = None, *, tracer_provider: object = None) -> None:
    """Record the workflows that this process starts from now on.

    ``endpoint`` takes the same values as ``TOIL_OTEL_ENDPOINT``. It defaults to that variable, then to
    ``OTEL_WF_ENDPOINT``, then to ``"local"``. With the SDK's ``tracer_provider``, spans go to its
    processors and not to the endpoint.
    """
    from otel_wf.base.settings import LOCAL, read_settings

    engines.endpoint_from_code = endpoint or read_settings().endpoint or LOCAL
    engines.tracer_provider = tracer_provider
    activate()


def uninstrument() -> None:
    """Undo every patch. Workflows started afterwards are not recorded, whatever the environment says."""
    from otel_wf.leader.runner_exit import conclude_all

    conclude_all()
    engines.endpoint_from_code = engines.tracer_provider = None
    for patches in engines.patches():
        patches.undo()


class Instrumentor:
    """The entry point that ``opentelemetry-instrument`` loads. It needs an endpoint or a provider."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, tracer_provider: object = None, **_: object) -> None:
        activate() if tracer_provider is None else instrument(tracer_provider=tracer_provider)

    def uninstrument(self, **_: object) -> None:
        uninstrument()
