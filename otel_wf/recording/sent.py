"""How much of a recording has reached an endpoint."""

import json
from contextlib import suppress
from pathlib import Path

from otel_wf.recording.files import replace_file
from otel_wf.recording.folder import TO_BE_SENT_FILE, RunFolder
from otel_wf.recording.stored import span_files


class Mark:
    """Holds how far each spans file has been offered to an endpoint, and which stretches it refused."""

    def __init__(self, path: Path, endpoint: str = "") -> None:
        self.path, self._endpoint = path, endpoint
        self.sent_bytes: dict[str, int] = {}
        self.refused: dict[str, list[tuple[int, int]]] = {}
        self._is_saved = True
        self.read()

    def read(self) -> None:
        """Read the mark. If that cannot be done everything is sent, so each span arrives at least once."""
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            found = json.loads(self.path.read_bytes())
            for name, offset in found["sent_bytes"].items():
                self.sent_bytes[name] = max(self.sent_bytes.get(name, 0), int(offset))
            refused = {name: [(int(a), int(b)) for a, b in each] for name, each in found["refused"].items()}
            self.refused = refused if self._is_saved else self.refused

    def write(self) -> None:
        self._is_saved = False
        content = {"endpoint": self._endpoint, "sent_bytes": self.sent_bytes, "refused": self.refused}
        self._is_saved = replace_file(self.path, json.dumps(content).encode())

    def passed(self, name: str, start: int, end: int) -> None:
        self.sent_bytes[name] = max(self.sent_bytes.get(name, 0), end)
        if start < end and self.refused.get(name):
            parts = (part for a, b in self.refused[name] for part in ((a, min(b, start)), (max(a, end), b)))
            self.refused[name] = [(a, b) for a, b in parts if a < b]

    def set_aside(self, name: str, start: int, end: int) -> None:
        self.passed(name, start, end)
        joined: list[tuple[int, int]] = []
        for a, b in sorted([*self.refused.get(name, ()), (start, end)]):
            joined.append((joined.pop()[0] if joined and joined[-1][1] == a else a, b))
        self.refused[name] = joined

    def unsent_bytes(self, folder: RunFolder) -> int:
        new = (max(0, path.stat().st_size - self.sent_bytes.get(path.name, 0)) for path in span_files(folder))
        return sum(new) + sum(end - start for each in list(self.refused.values()) for start, end in each)


def is_undelivered(folder: RunFolder) -> bool:
    """True if the run was meant for an endpoint, and none has all of it."""
    marks = [Mark(path) for path in folder.files("sent", ".json")]
    if not marks and not (folder.path / TO_BE_SENT_FILE).exists():
        return False
    return bool(folder.journal_names()) or all(mark.unsent_bytes(folder) for mark in marks)
