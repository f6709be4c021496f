"""The two ways from a worker to the leader: a file in the run's folder, or the engine's store."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from otel_wf.base import guard as guards
from otel_wf.base.guard import guard
from otel_wf.base.threads import Thread
from otel_wf.conventions import spans as kinds
from otel_wf.recording.assignment import OUTPUT_SUFFIX
from otel_wf.recording.files import CannotRecord, append, replace_file, whole_lines
from otel_wf.worker.usage import system

if TYPE_CHECKING:
    from otel_wf.recording.store import Store

RELAY_EVERY_S = 60.0


class FileChannel:
    name = "folder"

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._locks: dict[int, threading.RLock] = {}  # By process: a fork may inherit one that is held.
        self._is_whole = False  # The last write ended its line, so the next need not look.

    def write(self, lines: bytes) -> None:
        was_whole, self._is_whole = self._is_whole, False
        try:
            with self._lock():
                append(self._path, lines, as_lines=not was_whole)
        except CannotRecord:
            guards.contained["writing the journal"] += 1  # The leader warns, once for all workers.
        else:
            self._is_whole = True
            system.note_written(len(lines))

    def move_to(self, path: Path) -> None:
        """Go on with the journal at another path. If that cannot be written, raise ``CannotRecord``."""
        with self._lock():
            old = Path(self._path)
            append(path, lines := b"".join(whole_lines(old)))
            system.note_written(len(lines))
            self._path = str(path)
            old.unlink(missing_ok=True)
            old.with_suffix(OUTPUT_SUFFIX).unlink(missing_ok=True)

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def replace_output(self, line: bytes) -> None:
        with self._lock(), contextlib.suppress(CannotRecord):  # The journal's writes count that.
            replace_file(Path(self._path).with_suffix(OUTPUT_SUFFIX), line)

    def hurry(self) -> None:
        """Do nothing, since writes to a file are not held back."""

    def close(self) -> None:
        """Do nothing, since no file is held open."""


class RelayChannel:
    """Sends from a thread: when hurried, and otherwise once a minute."""

    name = kinds.RELAYED

    def __init__(self, store: Store, journal_name: str) -> None:
        self._store = store
        self._journal_name = journal_name
        self._pid = os.getpid()
        self._waiting: list[bytes] = []
        self._output: list[bytes] = []  # The latest, until it is sent.
        self._wake = threading.Event()
        self._closed = self._has_sent_output = False
        self._thread = Thread(self._run)

    def write(self, lines: bytes) -> None:
        if os.getpid() == self._pid:
            self._waiting.append(lines)
        else:
            self._store.send(self._journal_name, lines)  # A fork has no thread, and may end at any time.

    def replace_output(self, line: bytes) -> None:
        self._output[:] = [line]
        if not self._has_sent_output:
            self.hurry()

    def hurry(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join(RELAY_EVERY_S)

    def _run(self) -> None:
        last = False
        while not last:
            self._wake.wait(RELAY_EVERY_S)
            self._wake.clear()
            last, count = self._closed, len(self._waiting)
            if self._output and not last:
                with guard("sending records through the job store"), system.excluded_from_usage():
                    self._has_sent_output = True
                    self._store.send(
                        str(Path(self._journal_name).with_suffix(OUTPUT_SUFFIX)), self._output.pop()
                    )
            if count:
                with guard("sending records through the job store"), system.excluded_from_usage():
                    self._store.send(self._journal_name, b"".join(self._waiting[:count]))
                    del self._waiting[:count]
