"""The releases of Toil that otel-wf is made for."""

from otel_wf.base.versions import Supported

VERSIONS = Supported("Toil", "8.2", "9.6")
