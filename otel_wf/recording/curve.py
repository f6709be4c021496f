"""Has moved."""

from otel_wf.recording.usage import MOST_POINTS, thinned

__all__ = ["MOST_POINTS", "thinned"]
