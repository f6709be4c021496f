"""The most that a task's scratch folder has held."""

from __future__ import annotations

import os
import stat

from otel_wf.ration import Ration

# A walk in the job's own thread gives up here. The sampler's goes on.
_MOST_ENTRIES_IN_JOBS_PATH = 20_000


class DiskMeter:
    def __init__(self, folder: str | None) -> None:
        self.peak_bytes: int | None = None
        self.stopped = False
        self._folder = folder
        self._ration = Ration(share=0.003, allowance_s=0.1)
        self._recent_bytes: int | None = None
        self._entries = 0

    def measure(self, *, in_background: bool = False, regardless_of_cost: bool = False) -> None:
        if self._folder is None or not (regardless_of_cost or self._ration.allows()):
            return
        if in_background or self._entries <= _MOST_ENTRIES_IN_JOBS_PATH:
            with self._ration:
                size_bytes = self._walk(self._folder, in_background)
            if size_bytes is not None:
                self.peak_bytes = max(self.peak_bytes or 0, size_bytes)
                self._recent_bytes = max(self._recent_bytes or 0, size_bytes)

    def take_recent_bytes(self) -> int | None:
        """The most since the last call, for the curve."""
        recent, self._recent_bytes = self._recent_bytes, None
        return recent

    def _walk(self, top: str, in_background: bool) -> int | None:
        folders, linked, size_bytes, entries = [top], set(), 0, 0
        while folders:
            try:
                with os.scandir(folders.pop()) as listing:
                    for entry in listing:
                        entries += 1
                        if self.stopped if in_background else entries > _MOST_ENTRIES_IN_JOBS_PATH:
                            self._entries = max(self._entries, entries)
                            return None
                        try:
                            status = entry.stat(follow_symlinks=False)
                        except OSError:
                            continue
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(entry.path)
                        elif status.st_ino not in linked:
                            size_bytes += status.st_blocks * 512
                            if status.st_nlink > 1:
                                linked.add(status.st_ino)
            except OSError:
                continue  # The task removes folders as it goes.
        self._entries = entries
        return size_bytes
