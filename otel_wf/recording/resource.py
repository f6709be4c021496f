"""The OTLP resource of a run's telemetry."""

from collections.abc import Mapping
from urllib.parse import unquote

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor


def resource_for(engine: str, run_id: str, otel: Mapping[str, str]) -> dict[str, Value]:
    """Make a run's resource. The service is the engine unless the standard variables say otherwise."""
    resource: dict[str, Value] = {attr.SERVICE_NAME: engine, attr.SERVICE_INSTANCE: run_id}
    for pair in Redactor(otel).text(otel.get("OTEL_RESOURCE_ATTRIBUTES", "").replace(",", " ,")).split(","):
        name, equals, value = pair.partition("=")
        if equals and name.strip():
            resource[name.strip()] = unquote(value.strip())
    if "OTEL_SERVICE_NAME" in otel:
        resource[attr.SERVICE_NAME] = otel["OTEL_SERVICE_NAME"]
    return resource
