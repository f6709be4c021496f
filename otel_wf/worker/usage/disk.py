"""The most that a task's scratch folder has held."""

import time
from collections.abc import Callable

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.guard import ignoring
from otel_wf.base.quiet_files import listing, mounts_below, status_of

# How long a walk may hold up the job's own thread: in the task's course, and at its end.
_PATIENCE_S, _LAST_PATIENCE_S = 0.2, 3.0
TOO_MANY_FILES = "disk: the scratch folder has too many files to measure in time"


class DiskMeter:
    def __init__(self, folder: str | None) -> None:
        self.peak_bytes: int | None = None
        self.note: str | None = None
        self.recent_bytes: int | None = None  # The most since the curve's last point.
        self.stopped = False
        self._folder = folder
        self._budget = CpuBudget(share=0.003, allowance_s=0.1)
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

    def _measure(self, give_up: Callable[[], bool]) -> bool:
        """Add up the files, which the task may be removing meanwhile. Return False if that was given up."""
        if (top := self._folder) is None:
            return True
        folders, linked, size_bytes, mounts = [top], set(), 0, None
        while folders:
            with self._budget, ignoring(OSError), listing(folder := folders.pop()) as entries:
                for entry in entries:
                    if give_up():
                        return False
                    path = f"{folder}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False):
                        mounts = mounts_below(top) if mounts is None else mounts
                        folders += [] if path in mounts else [path]
                    elif (status := status_of(path, follow=False)) and status.st_ino not in linked:
                        size_bytes += status.st_blocks * 512
                        if status.st_nlink > 1:
                            linked.add(status.st_ino)
        self.peak_bytes = max(self.peak_bytes or 0, size_bytes)
        self.recent_bytes = max(self.recent_bytes or 0, size_bytes)
        return True
