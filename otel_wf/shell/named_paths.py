"""The paths that a command line may name. Nothing on disk is looked at."""

import os
import re
from collections.abc import Iterable, Sequence

from otel_wf.base.engine import engines
from otel_wf.shell import command_line
from otel_wf.shell.container_line import host_path
from otel_wf.shell.launch import Launch

SYSTEM_FOLDERS = ("/bin/", "/dev/", "/etc/", "/lib/", "/lib64/", "/proc/", "/sbin/", "/sys/", "/usr/")
MOST_FILES = 10_000
_MOST_TOKENS = 2 * MOST_FILES
_NOT_THE_PROJECTS = (
    r"(?:\w*(?:LIBRARY|PYTHON|CLASS|MODULE|CONFIG|NODE)_?|MAN|GO)?PATH|\w*(?:HOME|PREFIX|_ENV|LIBS?)(?:_\w+)?"
    r"|(?:OLD)?PWD|_|TMP|TMPDIR|TEMP|(?:OTEL|XDG|CONDA|MAMBA|APPTAINER|SINGULARITY)_\w*"
)
_SEPARATORS = r"""[\s=,:;|&<>()\[\]'"@]+"""


def is_projects_variable(name: str) -> bool:
    """False for a variable that leads to installed software, or belongs to the session or an engine."""
    prefix, has_prefix, _ = name.partition("_")
    return not re.fullmatch(_NOT_THE_PROJECTS, name) and not (has_prefix and prefix.lower() in engines())


def path_words(words: Iterable[str]) -> list[str]:
    """Find paths in shell strings, ``--option=path``, ``-Ipath``, ``a,b`` and ``file[option]``."""
    found: dict[str, None] = {}
    for word in words:
        quoted = (text for _, text in re.findall(r"""(['"])(.+?)\1""", word))
        for piece in (
            word,
            word.partition("=")[2],
            *quoted,
            *re.split(_SEPARATORS, word),
            *re.findall(r"^file:(?://)?([^?]+)", word),
        ):
            if piece.startswith("-"):
                piece = "" if piece.startswith("--") else piece[2:]
            if piece and len(piece) < 4096 and "\n" not in piece and "\0" not in piece:
                found[piece] = None
        if len(found) > _MOST_TOKENS:
            break
    return list(found)[:_MOST_TOKENS]


def named_paths(launch: Launch) -> list[str]:
    """Every path that the command line may mean, existing or not."""
    paths = [os.path.normpath(os.path.join(launch.cwd, word)) for word in _words_in(launch.argv)]
    if (container := launch.container) is not None:
        inside = (os.path.join(container.workdir or "/", word) for word in _words_in(container.command))
        paths += filter(None, (host_path(os.path.normpath(path), container) for path in inside))
        paths += [mount.source for mount in container.mounts]
    return list(dict.fromkeys([*filter(None, [launch.stdin.path]), *paths]))


def _words_in(argv: Sequence[str]) -> list[str]:
    return path_words((*argv, *(word for stage in command_line.stages(argv) for word in stage)))


def paths_listed_in(text: str, path: str) -> list[str]:
    """List the paths that the text of the file at ``path`` may name."""
    return [
        os.path.normpath(os.path.join(os.path.dirname(path), word)) for word in path_words(text.splitlines())
    ]


def is_list(text: str) -> bool:
    """False for a script that an engine has generated, whose pickled paths each come with their length."""
    return not any(each.generated_scripts and each.generated_scripts in text for each in engines().values())


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)
