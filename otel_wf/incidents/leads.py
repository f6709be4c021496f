"""Where a command's words and variables lead: scripts, pipes, index files and folders' contents."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from otel_wf.incidents.launch import Launch
from otel_wf.incidents.named_paths import SYSTEM_FOLDERS, is_projects_variable
from otel_wf.incidents.rewriting import is_within, small_text

MOST_FILES = 10_000


def own_script(path: str, word: str, cwd: str) -> str | None:
    """The text of a script that belongs to the work. An installed one needs what lies around it."""
    text = None if path.startswith(SYSTEM_FOLDERS) else small_text(path)
    if text is None:
        return None
    is_given = not os.access(path, os.X_OK)
    names_the_folder = cwd != "/" and re.search(rf"(?m)^(?!#).*{re.escape(cwd)}(?![\w.-])", text)
    is_nearby = not word.startswith("/") or (is_within(path, cwd) and "/bin/" not in path[len(cwd) :])
    return text if is_given or names_the_folder or is_nearby else None


def in_variables(launch: Launch) -> dict[str, str]:
    """Paths below the command's folder, unless that is the home of all the user's settings."""
    if launch.cwd in ("/", launch.environment.get("HOME")):
        return {}
    return {
        os.path.normpath(value): value
        for name, value in launch.environment.items()
        if is_projects_variable(name) and re.fullmatch(rf"{re.escape(launch.cwd)}(?:/[^./:][^/:]*)+/?", value)
    }


def is_pipe(path: str, launch: Launch) -> bool:
    """As the caller's shell gives for ``<(...)``, or a named one."""
    if path.startswith(("/dev/", "/proc/")):
        return path in launch.argv and bool(re.fullmatch(r"/(?:dev|proc/self)/fd/(?:[3-9]|\d\d+)", path))
    return Path(path).is_fifo() and "mkfifo" not in " ".join(launch.argv) if os.path.exists(path) else False


def relatives(token: str, *, is_file: bool) -> Iterator[str]:
    """What a pattern matches, and the index files that tools find by a name's start: x.bam.bai, x.bai."""
    if glob.has_magic(os.path.basename(token)):
        yield from itertools.islice(glob.iglob(token), MOST_FILES)
    elif is_file or "." in os.path.basename(token) or os.path.isdir(os.path.dirname(token)):
        yield from itertools.islice(glob.iglob(glob.escape(token) + ".*"), 50)
        stem = os.path.splitext(token)[0]
        yield from (stem + ending for ending in (".bai", ".crai", ".csi", ".dict", ".idx") if is_file)


def entries_below(top: str) -> Iterator[str]:
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        yield from (os.path.join(folder, name) for name in sorted(files) + sorted(folders))
