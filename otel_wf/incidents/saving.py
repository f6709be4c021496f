"""The old address of what is now in ``otel_wf.incidents.manifest``."""

from otel_wf.incidents.manifest import redacted_launch as redacted_launch, redacted_output as redacted_output
