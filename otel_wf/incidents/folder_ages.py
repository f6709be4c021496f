"""Tells, after a failure, which folders were there when the command started."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable

from otel_wf.incidents.named_paths import Named

# The kernel stamps files by a clock that lags by up to one tick.
_TICK_NS = 10_000_000
_AT_FDCWD, _STATX_BTIME, _BTIME_OFFSET = -100, 0x800, 80


class FolderAges:
    def __init__(self, start_ns: int) -> None:
        self._start_ns = start_ns
        self._known: dict[str, bool] = {"/": True, "//": True}
        self._made: set[str] = set()
        self._vanished = False

    def learn(self, cwd: str, named: Named, present: Iterable[str], made: Iterable[str]) -> None:
        """``present`` was there at the start, and ``made`` is what the command gives to mkdir."""
        for path in named.tokens:
            self._known.setdefault(path, False)
        for path in (*named.folders, *map(os.path.dirname, named.files), cwd, *present):
            while not self._known.get(path):
                self._known[path], path = True, os.path.dirname(path)
        self._made.update(made)
        self._vanished |= not os.path.isdir(cwd)

    def existed(self, folder: str) -> bool:
        if folder not in self._known:
            self._known[folder] = self.existed(os.path.dirname(folder)) and self._looks_older(folder)
        return self._known[folder]

    def outermost_absent(self, folder: str) -> str | None:
        """If the command's own folder has gone since, or is on another host, only mkdir tells."""
        if self.existed(folder):
            return None
        told = folder in self._made or not self._vanished
        return self.outermost_absent(os.path.dirname(folder)) or (folder if told else None)

    def _looks_older(self, folder: str) -> bool:
        if not os.path.isdir(folder):
            return False
        born_ns = _birth_ns(folder)
        if born_ns is not None and born_ns > self._start_ns:
            return False
        if folder in self._made:
            with contextlib.suppress(OSError):
                return (born_ns or os.stat(folder).st_mtime_ns) < self._start_ns - _TICK_NS
        return True


def _birth_ns(path: str) -> int | None:
    """Python's stat lacks it on Linux, and not every file system keeps it."""
    import ctypes

    statx, answer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return seconds * 10**9 + nanoseconds if struct.unpack_from("I", answer)[0] & _STATX_BTIME else None
