"""Does what ``otel_wf.pth`` does, where that is not read. ``otel-wf run`` puts this folder on PYTHONPATH.

Every Python below that command loads this, also a tool's own that has no otel-wf, so it stays plain.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= (3, 10):  # noqa: UP036
    try:
        from otel_wf.activation import activate
    except ImportError:
        pass
    else:
        activate()

# This file hides the site's own sitecustomize, so load that one too.
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _ours
