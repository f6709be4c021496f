"""How much of a recording has reached an endpoint."""

import json
from collections.abc import Mapping
from pathlib import Path

from otel_wf.recording.folder import TO_BE_SENT_FILE, RunFolder
from otel_wf.recording.writer import SPANS


def read_mark(path: Path) -> dict[str, int]:
    """The acknowledged bytes of each spans file. With no readable mark, everything is sent: at least once."""
    try:
        return {name: int(offset) for name, offset in json.loads(path.read_bytes())["sent_bytes"].items()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}


def unsent_bytes(folder: RunFolder, mark: Mapping[str, int]) -> int:
    return sum(max(0, path.stat().st_size - mark.get(path.name, 0)) for path in folder.files(SPANS))


def is_undelivered(folder: RunFolder) -> bool:
    """It was meant for an endpoint, and none has all of it."""
    marks = [read_mark(path) for path in folder.files("sent", ".json")]
    if not marks and not (folder.path / TO_BE_SENT_FILE).exists():
        return False
    return bool(folder.journal_names()) or all(unsent_bytes(folder, mark) for mark in marks or [{}])
