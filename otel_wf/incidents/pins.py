"""Holds a failed command's inputs by hard links, in case the job deletes them while its exception rises."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable


class Pins:
    def __init__(self, scratch: str | None, paths: Iterable[str]) -> None:
        self.paths: dict[str, str] = {}
        self._folder: str | None = None
        for number, path in enumerate(paths if scratch else ()):
            real = os.path.realpath(path)
            with contextlib.suppress(OSError):
                if real.startswith(os.path.realpath(scratch or "") + "/"):
                    # Beside the scratch folder: on its file system, and out of the job's sight.
                    self._folder = self._folder or tempfile.mkdtemp(
                        prefix="otel-wf-", dir=os.path.dirname(scratch or "")
                    )
                    os.link(real, pin := os.path.join(self._folder, str(number)))
                    real = pin
                self.paths[path] = real

    def release(self) -> None:
        folder, self._folder = self._folder, None
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)
