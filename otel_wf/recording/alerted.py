"""How many failures of each kind an endpoint has been told of, so that each raises its alert once."""

import json
from collections.abc import Mapping
from contextlib import suppress

from otel_wf.recording.files import replace_file
from otel_wf.recording.folder import TO_BE_SENT_FILE, RunFolder

_FILE = "alerted.json"


def read_alerted(folder: RunFolder) -> dict[str, int] | None:
    """Read the failures that an endpoint was told of. None means that nobody has watched the run."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {kind: int(count) for kind, count in json.loads((folder.path / _FILE).read_bytes()).items()}
    return {} if (folder.path / TO_BE_SENT_FILE).exists() else None


def write_alerted(folder: RunFolder, counts: Mapping[str, int]) -> None:
    replace_file(folder.path / _FILE, json.dumps(counts).encode())
