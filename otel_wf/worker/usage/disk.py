"""The most that a task's scratch folder has held."""

import os
import time
from collections.abc import Callable, Iterator

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.guard import reraise_if_from_job
from otel_wf.base.quiet_files import listing, mounts_below

# How long a walk may hold up the job's own thread: in the task's course, and at its end.
_PATIENCE_S, _LAST_PATIENCE_S = 0.2, 3.0
TOO_MANY_FILES = "disk: the scratch folder has too many files to measure in time"


class DiskMeter:
    def __init__(self, folder: str | None) -> None:
        self.peak_bytes: int | None = None
        self.note: str | None = None
        self.stopped = False
        self._folder = folder
        self._budget = CpuBudget(share=0.003, allowance_s=0.1)
        self._recent_bytes: int | None = None
        self._is_slow = False

    def measure(self) -> None:
        """Measure in the job's own thread, which is spared a second try if the first was too slow."""
        if not self._is_slow and self._budget.allows():
            deadline = time.monotonic() + _PATIENCE_S
            self._is_slow = not self._measure(lambda: time.monotonic() > deadline)

    def measure_in_background(self) -> None:
        if self._budget.allows():
            self._measure(lambda: self.stopped)

    def measure_last(self) -> None:
        deadline = time.monotonic() + _LAST_PATIENCE_S
        if not self._measure(lambda: time.monotonic() > deadline):
            self.peak_bytes, self.note = None, TOO_MANY_FILES

    def take_recent_bytes(self) -> int | None:
        """Return the most that was used since the last call, for the curve."""
        recent, self._recent_bytes = self._recent_bytes, None
        return recent

    def _measure(self, give_up: Callable[[], bool]) -> bool:
        if self._folder is None:
            return True
        with self._budget:
            size_bytes = _size_of(self._folder, give_up)
        if size_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, size_bytes)
            self._recent_bytes = max(self._recent_bytes or 0, size_bytes)
        return size_bytes is not None


def _size_of(top: str, give_up: Callable[[], bool]) -> int | None:
    folders, linked, size_bytes, mounts = [top], set(), 0, None
    for path, is_folder in _entries_in(folders):
        if give_up():
            return None
        if is_folder:
            mounts = mounts_below(top) if mounts is None else mounts
            folders += [] if path in mounts else [path]
            continue
        try:
            status = os.lstat(path)
        except OSError as error:  # The task removes files as it goes.
            reraise_if_from_job(error)
            continue
        if status.st_ino not in linked:
            size_bytes += status.st_blocks * 512
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return size_bytes


def _entries_in(folders: list[str]) -> Iterator[tuple[str, bool]]:
    """List the entries of ``folders``, to which the caller adds as it goes."""
    while folders:
        try:
            with listing(folder := folders.pop()) as entries:
                yield from ((f"{folder}/{e.name}", e.is_dir(follow_symlinks=False)) for e in entries)
        except OSError as error:
            reraise_if_from_job(error)
