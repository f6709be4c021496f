"""How a command was started: all that is needed to start it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

StreamKind = Literal[
    "inherit",
    "null",
    "file",
    "pipe",  # To or from the job's own code. What it wrote to stdin this way is not known.
    "data",  # stdin only: given to communicate(), and saved as the input file at ``path``.
    "previous",  # stdin only: the stdout of the launch before this one.
    "stdout",  # stderr only: merged into stdout.
]


@dataclass(frozen=True)
class Stream:
    kind: StreamKind = "inherit"
    path: str | None = None
    offset: int = 0  # Where in the file reading or writing began.
    append: bool = False

    _replace = replace


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False

    _replace = replace


@dataclass(frozen=True)
class Container:
    runtime: str  # docker, podman, singularity or apptainer
    image: str
    mounts: tuple[Mount, ...] = ()
    command: tuple[str, ...] = ()  # What runs inside.
    workdir: str | None = None

    _replace = replace


@dataclass(frozen=True)
class Launch:
    """``shell=True`` is spelled out as ``/bin/sh -c``, and a Docker SDK call as its ``docker run``."""

    argv: tuple[str, ...]
    cwd: str
    executable: str | None = None  # Where it differs from argv[0].
    environment: Mapping[str, str] = field(default_factory=dict)
    stdin: Stream = Stream()
    stdout: Stream = Stream()
    stderr: Stream = Stream()
    container: Container | None = None

    _replace = replace
