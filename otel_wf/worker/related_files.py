"""Where a command's words and variables lead: scripts, pipes, index files and folders' contents."""

import bisect
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from otel_wf.base.guard import ignoring
from otel_wf.base.quiet_files import listing
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import MOST_FILES, SYSTEM_FOLDERS, is_projects_variable, is_within

_MOST_INDEX_FILES = 50
_MOST_NAMES = 200_000
_INDEX_ENDINGS = (".bai", ".crai", ".csi", ".dict", ".idx")


def is_own_script(path: str, word: str, cwd: str, text: str) -> bool:
    """True if a script belongs to the work. An installed one needs what lies around it."""
    is_given = not os.access(path, os.X_OK)
    names_the_folder = cwd != "/" and re.search(rf"(?m)^(?!#).*{re.escape(cwd)}(?![\w.-])", text)
    is_nearby = not word.startswith("/") or (is_within(path, cwd) and "/bin/" not in path[len(cwd) :])
    return not path.startswith(SYSTEM_FOLDERS) and bool(is_given or names_the_folder or is_nearby)


def in_variables(launch: Launch) -> dict[str, str]:
    """Find paths below the command's folder in its variables, unless that folder is the user's home."""
    if launch.cwd in ("/", launch.environment.get("HOME")):
        return {}
    return {
        os.path.normpath(value): value
        for name, value in launch.environment.items()
        if re.fullmatch(rf"{re.escape(launch.cwd)}(?:/[^./:][^/:]*)+/?", value) and is_projects_variable(name)
    }


def is_pipe(path: str, launch: Launch) -> bool:
    """True for a named pipe, or for one that the caller's shell gives for ``<(...)``."""
    if path.startswith(("/dev/", "/proc/")):
        return path in launch.argv and bool(re.fullmatch(r"/(?:dev|proc/self)/fd/(?:[3-9]|\d\d+)", path))
    return Path(path).is_fifo() and "mkfifo" not in " ".join(launch.argv) if os.path.exists(path) else False


class Folders:
    """Lists each folder once, however many of its files a command names."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def names_in(self, folder: str) -> list[str]:
        if folder not in self._names:
            self._names[folder] = []
            with ignoring(OSError), listing(folder) as entries:
                self._names[folder] = sorted(entry.name for entry in itertools.islice(entries, _MOST_NAMES))
        return self._names[folder]

    def extending(self, path: str) -> list[str]:
        """List the files whose names are this one's, a dot, and more."""
        folder, name = os.path.split(path)
        names = self.names_in(folder)
        start, end = (bisect.bisect_left(names, name + mark) for mark in "./")
        return [os.path.join(folder, each) for each in names[start : min(end, start + _MOST_INDEX_FILES)]]

    def relatives(self, token: str, *, is_file: bool) -> list[str]:
        """List what a pattern matches, and the indexes that tools find by name, as x.bam.bai and x.bai."""
        if glob.has_magic(token) and not is_file:
            return self._matching(token)
        beside = self.extending(os.path.splitext(token)[0]) if is_file else ()
        indexes = [os.path.splitext(token)[0] + ending for ending in _INDEX_ENDINGS]
        return [*self.extending(token), *(path for path in beside if path in indexes)]

    def _matching(self, pattern: str) -> list[str]:
        """Match a pattern as glob does, without changing the folders' access times."""
        above, name = os.path.split(pattern)
        return [
            os.path.join(folder, each)
            for folder in (self._matching(above) if glob.has_magic(above) else [above])
            for each in fnmatch.filter(self.names_in(folder), name)
            if each[0] != "." or name[0] == "."
        ][:MOST_FILES]

    def entries_below(self, top: str) -> Iterator[str]:
        seen, waiting = set(), [top]
        for folder in waiting:
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                for path in (os.path.join(folder, name) for name in self.names_in(folder)):
                    waiting += [path] if os.path.isdir(path) else []
                    yield path
