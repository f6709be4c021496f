"""An engine's store, as a way between a worker and the leader."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import IO, Protocol


class Store(Protocol):
    def send(self, journal_name: str, lines: bytes) -> None:
        """Get these lines to the leader."""

    def upload(self, blocks: Iterable[bytes]) -> str:
        """Keep a file for the leader, and return its ID."""

    def read(self, file_id: str) -> AbstractContextManager[IO[bytes]]: ...

    def delete(self, file_id: str) -> None: ...
