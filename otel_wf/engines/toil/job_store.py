"""Toil's job store as a way between a worker and the leader."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from otel_wf.guard import guard

_KEY = "otel_wf"


class JobStore:
    def __init__(self, store: Any) -> None:
        self._store = store

    def send(self, journal_name: str, lines: bytes) -> None:
        """Toil's leader reads this channel anyway, and ignores a key that it does not know."""
        self._store.write_logs(json.dumps({_KEY: [journal_name, lines.decode()]}))

    def upload(self, path: Path) -> str:
        with path.open("rb") as source, self._store.write_file_stream() as (target, file_id):
            while block := source.read(2**20):
                target.write(block)
        return str(file_id)

    def fetch(self, file_id: str, path: Path) -> None:
        """A stream, because a link to the stored file would share its permissions and its fate."""
        from toil.jobStores.abstractJobStore import NoSuchFileException

        try:
            with self._store.read_file_stream(file_id) as source, path.open("wb") as target:
                while block := source.read(2**20):
                    target.write(block)
        except NoSuchFileException as error:
            raise FileNotFoundError(file_id) from error

    def delete(self, file_id: str) -> None:
        self._store.delete_file(file_id)


def intercepting(callback: Callable[[Any], Any], relay: Callable[[str, bytes], None]) -> Callable[[Any], Any]:
    """A ``read_logs`` callback that takes out our messages and hands Toil the rest."""

    def read(file: Any) -> Any:
        content = file.read()
        data = content.encode() if isinstance(content, str) else content
        if not data.startswith(b'{"%b"' % _KEY.encode()):
            return callback(io.StringIO(content) if isinstance(content, str) else io.BytesIO(content))
        with guard("taking records from the job store"):
            name, lines = json.loads(data)[_KEY]
            relay(name, lines.encode())
        return None

    return read
