"""The part of the seam table that concerns schedulers and routing."""

from otel_wf.hooks import Seam

SEAMS: tuple[Seam, ...] = ()
