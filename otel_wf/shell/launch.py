"""How a command was started: all that is needed to start it again."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

StreamKind = Literal[
    "inherit",
    "null",
    "file",
    "pipe",  # To or from the job's own code. What it wrote to stdin this way is not known.
    "data",  # stdin only: given to communicate(), and saved as the input file at ``path``.
    "previous",  # stdin only: the stdout of the launch before this one.
    "stdout",  # stderr only: merged into stdout.
]


class Stream(NamedTuple):
    kind: StreamKind = "inherit"
    path: str | None = None
    offset: int = 0  # Where in the file reading or writing began.
    append: bool = False


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool = False


class Container(NamedTuple):
    runtime: str  # docker, podman, singularity or apptainer
    image: str
    mounts: tuple[Mount, ...] = ()
    command: tuple[str, ...] = ()  # What runs inside.
    workdir: str | None = None


class Launch(NamedTuple):
    """Holds how a command was started. ``shell=True`` is ``/bin/sh -c``, and an SDK call ``docker run``."""

    argv: tuple[str, ...]
    cwd: str
    executable: str | None = None  # Where it differs from argv[0].
    environment: Mapping[str, str] = {}
    stdin: Stream = Stream()
    stdout: Stream = Stream()
    stderr: Stream = Stream()
    container: Container | None = None

    @property
    def words(self) -> tuple[str, ...]:
        """Give the user's own command, which is the one inside its container if it has one."""
        return self.container.command if self.container else self.argv

    @property
    def search_path(self) -> str:
        return self.environment.get("PATH", os.defpath)
