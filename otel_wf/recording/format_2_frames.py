"""Has moved."""

from otel_wf.recording.writer import spans_frame  # noqa: F401
