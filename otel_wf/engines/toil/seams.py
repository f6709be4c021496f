"""Every place where Toil, cwltool and miniwdl are patched, and what each is for."""

from otel_wf.engines.toil.cluster_seams import SEAMS as CLUSTER_SEAMS
from otel_wf.hooks import Patches, Seam

SUPPORTED_VERSIONS = ((8, 2), (9, 6))  # The oldest and the newest.

SEAMS: tuple[Seam, ...] = (*CLUSTER_SEAMS,)
PATCHES = Patches(SEAMS)
