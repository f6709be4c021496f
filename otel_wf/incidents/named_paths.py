"""The files that a command line names, as they are when it starts. This is all that a success pays for."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_wf.guard import raise_if_the_jobs
from otel_wf.incidents import command_line
from otel_wf.incidents.container_line import host_path
from otel_wf.incidents.launch import Container

SYSTEM_FOLDERS = ("/bin/", "/dev/", "/etc/", "/lib/", "/lib64/", "/proc/", "/sbin/", "/sys/", "/usr/")
_MOST_TOKENS = 2000
_NOT_THE_PROJECTS = (
    r"(?:\w*(?:LIBRARY|PYTHON|CLASS|MODULE|CONFIG|NODE)_?|MAN|GO)?PATH|\w*(?:HOME|PREFIX|_ENV|LIBS?)(?:_\w+)?"
    r"|(?:OLD)?PWD|_|TMP|TMPDIR|TEMP|(?:OTEL|TOIL|XDG|CONDA|MAMBA|APPTAINER|SINGULARITY)_\w*"
)
_SEPARATORS = r"""[\s=,:;|&<>()\[\]'"@]+"""


class FileState(NamedTuple):
    size_bytes: int
    mtime_ns: int
    mode: int

    @staticmethod
    def of(status: os.stat_result) -> FileState:
        return FileState(status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode))


class Named(NamedTuple):
    files: dict[str, FileState]
    folders: list[str]
    tokens: list[str]  # Every path that it may mean, existing or not.


def is_projects_variable(name: str) -> bool:
    """Others lead to installed software or belong to the session, even when they point into the project."""
    return not re.fullmatch(_NOT_THE_PROJECTS, name)


def path_words(words: Iterable[str]) -> list[str]:
    """Paths hide in shell strings, in ``--option=path``, ``-Ipath``, ``a,b`` and ``file[option]``."""
    found: dict[str, None] = {}
    for word in words:
        quoted = command_line.shell_words(word) if re.search(r"""['"\\]""", word) else ()
        for piece in (word, word.partition("=")[2], *quoted, *re.split(_SEPARATORS, word)):
            if piece.startswith("-"):
                piece = "" if piece.startswith("--") else piece[2:]
            if piece and len(piece) < 4096 and "\n" not in piece and "\0" not in piece:
                found[piece] = None
        if len(found) > _MOST_TOKENS:
            break
    return list(found)[:_MOST_TOKENS]


def snapshot(argv: Sequence[str], cwd: str, container: Container | None, stdin: str | None) -> Named:
    paths = [os.path.normpath(os.path.join(cwd, word)) for word in path_words(argv)]
    if container is not None:
        inside = (os.path.join(container.workdir or "/", word) for word in path_words(container.command))
        paths += filter(None, (host_path(os.path.normpath(path), container) for path in inside))
        paths += [mount.source for mount in container.mounts]
    named = Named({}, [], list(dict.fromkeys([*filter(None, [stdin]), *paths])))
    for path in named.tokens:
        try:
            status = os.stat(path)
        except OSError as error:
            raise_if_the_jobs(error)
            continue
        if stat.S_ISREG(status.st_mode):
            named.files[path] = FileState.of(status)
        elif stat.S_ISDIR(status.st_mode):
            named.folders.append(path)
    return named
