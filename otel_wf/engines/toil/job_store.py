"""Toil's job store as a way between a worker and the leader."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from otel_wf.base.threads import no_fork


class JobStore:
    def __init__(self, store: Any) -> None:
        self._store = store
        self._pid = os.getpid()
        self._numbers = itertools.count()
        self.shared_folder: str | None = getattr(store, "sharedFilesDir", None)

    def send(self, journal_name: str, lines: bytes) -> None:
        """Leave lines for the leader, under a name that sorts them as this process wrote them."""
        self._mailbox().put(f"{next(self._numbers):09}.{os.urandom(4).hex()}.{journal_name}", lines)

    def take(self, deliver: Callable[[str, bytes], None]) -> None:
        """Hand the leader all that has been sent, each with the name of its file."""
        self._mailbox().take(lambda name, lines: deliver(name.split(".", 2)[2], lines))

    def read_shared(self, name: str) -> bytes:
        from otel_wf.worker.watchdog import looked_up

        def read() -> bytes:
            with self._store.read_shared_file_stream(name) as file:
                return bytes(file.read())

        self._mailbox()
        if (content := looked_up(read)) is None:
            raise ImportError(f"the job store did not give {name}")
        return content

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

    def _mailbox(self) -> Any:
        """Give the store's mailbox. A fork first drops its parent's connections, which both would garble."""
        with no_fork:
            from otel_wf.engines.toil.mailbox import mailbox_in

        mailbox = mailbox_in(self._store)
        if self._pid != os.getpid():
            self._pid = os.getpid()
            mailbox.disconnect()
        return mailbox
