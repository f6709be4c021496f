"""Tells, after a failure, how files were when the command started.

Before a command, only the task's own folder is looked at: never through a link or into a mount, which may be
dead. Everything else is judged afterwards, by its time stamps.
"""

import itertools
import os
import re
import stat
import struct
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otel_wf.base.guard import ignoring
from otel_wf.base.quiet_files import listing, mounts_below, status_of
from otel_wf.base.threads import no_fork

_MOST_ENTRIES = 500
_CROWDED_S = 0.5
# Folders too full to list, until when, and the mounts in them. Meanwhile only the named files are looked up.
_crowded: dict[str, tuple[float, set[str]]] = {}
_AT_FDCWD, _STATX_BTIME, _BTIME_OFFSET = -100, 0x800, 80


class FileState(NamedTuple):
    size_bytes: int
    mtime_ns: int
    mode: int

    @staticmethod
    def of(status: os.stat_result) -> "FileState":
        return FileState(status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode))


class Start(NamedTuple):
    stamp_ns: int  # A file with a later stamp was written after the start.
    files: Mapping[str, FileState] = {}  # The plain files whose names are in the command.
    names: Mapping[str, frozenset[str]] = {}  # All names in each folder that was listed to its end.

    def listed(self, path: str) -> bool | None:
        """Say whether the path was there, or give None if no listing tells."""
        folder, name = os.path.split(path)
        if folder in self.names:
            return name in self.names[folder]
        return False if name and self.listed(folder) is False else None

    def existed(self, path: str) -> bool:
        if (listed := self.listed(path)) is not None:
            return listed
        if (status := status_of(path)) is None:
            return False
        if status.st_ctime_ns <= self.stamp_ns:
            return True
        if (born_ns := _birth_ns(path)) is not None:
            return born_ns <= self.stamp_ns
        return stat.S_ISDIR(status.st_mode) or status.st_mtime_ns <= self.stamp_ns

    def was_written(self, path: str) -> bool:
        """True if the file is new or has changed. A file server's clock may be off."""
        status = status_of(path)
        return status is not None and (status.st_mtime_ns >= self.stamp_ns or not self.existed(path))


def start_now(words: Iterable[str], cwd: str, scratch: str | None) -> Start:
    """Note the files below ``scratch`` that the words name. Without one, look only in ``cwd`` itself."""
    text = "/".join((cwd, *words))
    names = {*re.split(r"""[/\s=,:;|&<>()\[\]'"@]""", text), *re.split(r"""[/'"]""", text)}
    files: dict[str, FileState] = {}
    folders: dict[str, frozenset[str]] = {}
    top = scratch or cwd
    if scratch and not (cwd + "/").startswith(scratch + "/") and scratch not in text:
        top = os.path.realpath(scratch)  # A working folder is known by its real path.
    waiting, mounts = [top], None
    for folder in waiting:
        until_s, its_mounts = _crowded.get(folder, (0.0, set()))
        if time.monotonic() < until_s and len(names) < _MOST_ENTRIES // 5:
            for path in {f"{folder}/{name}" for name in names - {"", ".", ".."}} - its_mounts:
                if (status := status_of(path, follow=False)) and stat.S_ISREG(status.st_mode):
                    files[path] = FileState.of(status)
                elif status and scratch and stat.S_ISDIR(status.st_mode):
                    waiting.append(path)
            continue
        with ignoring(OSError), listing(folder) as found:
            entries = list(itertools.islice(found, _MOST_ENTRIES))
            for entry in (entry for entry in entries if entry.name in names):
                path = os.path.join(folder, entry.name)
                if entry.is_file(follow_symlinks=False):
                    files[path] = FileState.of(entry.stat(follow_symlinks=False))
                elif scratch and entry.is_dir(follow_symlinks=False):
                    mounts = mounts_below(top) if mounts is None else mounts
                    waiting += [] if path in mounts else [path]
            if len(entries) < _MOST_ENTRIES:
                folders[folder] = frozenset(entry.name for entry in entries)
            else:
                _crowded[folder] = time.monotonic() + _CROWDED_S, mounts_below(folder)
    return Start(_file_clock_ns(), files, folders)


def _file_clock_ns() -> int:
    """Linux stamps files by a clock that moves in ticks of up to 10 ms.

    From 6.13, changing a file whose stamp has been read moves that clock on at once. Before, what a command
    writes within its first tick counts as older than the command.
    """
    if not hasattr(os, "memfd_create"):
        return time.time_ns()
    descriptor = os.memfd_create("clock")
    try:
        stamp_ns = os.fstat(descriptor).st_ctime_ns
        os.utime(descriptor)
        return max(stamp_ns, os.fstat(descriptor).st_ctime_ns - 1)
    finally:
        os.close(descriptor)


def _birth_ns(path: str) -> int | None:
    """Python's stat lacks it on Linux, and not every file system keeps it."""
    with no_fork:
        import ctypes

    statx, answer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return seconds * 10**9 + nanoseconds if struct.unpack_from("I", answer)[0] & _STATX_BTIME else None
