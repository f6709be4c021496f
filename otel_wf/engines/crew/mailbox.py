"""A private folder through which R asks and Python answers. startup.R is the other side.

R keeps no connection open, since a task may close them all, and neither side can block the other for long.
"""

import contextlib
import os
import select
from collections.abc import Callable, Sequence
from pathlib import Path

from otel_wf.base.guard import guard

_MOST_BYTES = 2**20


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with contextlib.suppress(FileExistsError):
            os.mkfifo(folder / "bell", 0o600)
        self._bell = os.open(folder / "bell", os.O_RDWR | os.O_NONBLOCK)
        self._waiting = select.poll()
        self._waiting.register(self._bell, select.POLLIN)

    def serve(self, answer: Callable[[list[str]], Sequence[str]], patience_s: float) -> None:
        """Answer what R has asked, and then wait for its next question."""
        for question in [self.folder / name for name in os.listdir(self.folder) if name.endswith(".ask")]:
            lines: Sequence[str] = ()
            with guard("answering R"), question.open("rb") as file:
                lines = answer(file.read(_MOST_BYTES).decode(errors="backslashreplace").split("\0")[:-1])
            question.with_suffix(".answer").write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
            question.unlink()
        if self._waiting.poll(1000 * patience_s):
            os.read(self._bell, 4096)

    def ring(self) -> None:
        os.write(self._bell, b"\1")

    def close(self) -> None:
        """Tell R to ask no more."""
        with contextlib.suppress(OSError):
            (self.folder / "closed").touch()
