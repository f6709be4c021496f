"""Toil's job store as a way between a worker and the leader."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from otel_wf.base.guard import guard

_KEY = "otel_wf"


class JobStore:
    def __init__(self, store: Any) -> None:
        self._store = store

    def send(self, journal_name: str, lines: bytes) -> None:
        """Send lines as statistics, which Toil's leader reads anyway, ignoring keys it does not know."""
        self._store.write_logs(json.dumps({_KEY: [journal_name, lines.decode()]}))

    def upload(self, blocks: Iterable[bytes]) -> str:
        file_id = None
        try:
            with self._store.write_file_stream() as (target, file_id):
                for block in blocks:
                    target.write(block)
        except Exception:
            if file_id is not None:
                self.delete(file_id)
            raise
        return str(file_id)

    @contextmanager
    def read(self, file_id: str) -> Iterator[IO[bytes]]:
        from toil.jobStores.abstractJobStore import NoSuchFileException

        try:
            with self._store.read_file_stream(file_id) as source:
                yield source
        except NoSuchFileException as error:
            raise FileNotFoundError(file_id) from error

    def delete(self, file_id: str) -> None:
        self._store.delete_file(file_id)


def intercepting(callback: Callable[[Any], Any], relay: Callable[[str, bytes], None]) -> Callable[[Any], Any]:
    """Wrap a ``read_logs`` callback so that it takes out our messages and hands Toil the rest."""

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
