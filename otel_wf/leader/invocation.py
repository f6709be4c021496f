"""Turns what an engine says of how it was started, and of its final outputs, into attributes of the run."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from otel_wf.base.quiet_files import ends_checksum, open_quietly
from otel_wf.conventions import attributes as attr
from otel_wf.recording.invocation import RunFile
from otel_wf.recording.span import Value, known
from otel_wf.redaction import Redactor
from otel_wf.redaction.names import is_secret
from otel_wf.schedulers.commands import ask

# They bound the run's span. What is beyond them is kept as one checksum, so that a change still shows.
_MOST_PARAMETERS, _LONGEST_VALUE, _MOST_FILES = 100, 1000, 200
MOST_FILES_SEEN = 10_000
_DEEPEST = 12  # YAML can make a table that holds itself.
# These options keep git from writing its index, and from starting a daemon.
_GIT = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=")
_GIT_PATIENCE_S = 5


class Start(NamedTuple):
    """What an engine knows of how a run was started."""

    workflow_file: str | None = None  # An absolute path, or a URL.
    parameters: Mapping[str, Any] | None = None
    inputs: Sequence[str] | None = None  # Absolute paths, or URLs.
    command: Sequence[str] | None = None  # By default, this process's own.


def start_attributes(start: Start) -> dict[str, Value]:
    """Return what needs no look at a file."""
    redactor = Redactor(os.environ)
    is_script = not sys.argv or sys.argv[0].endswith(".py") or sys.argv[0][:1] in ("", "-")
    # The parameters come first, so that a secret among them is known when the command is read.
    parameters = None if start.parameters is None else _parameters(start.parameters, redactor)
    command = redactor.arguments(start.command or (sys.orig_argv if is_script else sys.argv))
    file = start.workflow_file and redactor.text(start.workflow_file)
    return known({attr.RUN_PARAMETERS: parameters, attr.RUN_COMMAND: command, attr.WORKFLOW_FILE: file})


def file_attributes(start: Start) -> dict[str, Value]:
    """Return what the workflow's file, git and the inputs show. That is slow on a slow file system."""
    found: dict[str, Value] = {}
    if start.workflow_file and os.path.isfile(start.workflow_file):
        with contextlib.suppress(OSError), open_quietly(start.workflow_file) as file:
            found[attr.WORKFLOW_CHECKSUM] = hashlib.sha256(file.read()).hexdigest()
        found.update(_revision(*os.path.split(os.path.realpath(start.workflow_file))))
    if start.inputs is not None:
        found[attr.RUN_INPUTS] = listed_files(start.inputs, with_checksums=True)
    return found


def listed_files(places: Iterable[str], *, with_checksums: bool = False) -> str:
    """Return JSON text of each file's size. All past the first 200 share one entry."""
    redactor, ordered = Redactor(os.environ), sorted(set(places))
    files = {redactor.text(each): _look_at(each, with_checksums) for each in ordered[:_MOST_FILES]}
    if rest := {each: _look_at(each, False).size_bytes for each in ordered[_MOST_FILES:MOST_FILES_SEEN]}:
        is_whole = len(ordered) < MOST_FILES_SEEN and None not in rest.values()
        size_bytes = sum(filter(None, rest.values())) if is_whole else None
        files["(the others)"] = RunFile(size_bytes, _checksum(rest))
    return json.dumps(files)


def _look_at(place: str, with_checksum: bool) -> RunFile:
    with contextlib.suppress(OSError):
        if os.path.isfile(place):
            return RunFile(os.path.getsize(place), ends_checksum(place) if with_checksum else None)
    return RunFile(None)


def _parameters(given: Mapping[str, Any], redactor: Redactor) -> str:
    def plain(value: Any, name: str, depth: int) -> Any:
        if isinstance(value, Mapping) and depth < _DEEPEST:
            return {redactor.text(str(key)): plain(each, str(key), depth + 1) for key, each in value.items()}
        if isinstance(value, list | tuple) and depth < _DEEPEST:
            return [plain(each, name, depth + 1) for each in value]
        is_scalar = isinstance(value, str | int | float | os.PathLike)
        text = str(value) if is_scalar else str(getattr(value, "name", type(value).__name__))
        shown = redactor.hidden(text, name) if is_secret(name, text) else redactor.text(text)
        is_json = value is None or (isinstance(value, int | float) and text not in ("nan", "inf", "-inf"))
        return value if is_json and shown == text else shown

    values = plain(given, "", 0)
    kept = {
        name: value if len(json.dumps(value)) <= _LONGEST_VALUE else f"(long; checksum {_checksum(value)})"
        for name, value in islice(values.items(), _MOST_PARAMETERS)
    }
    if rest := {name: value for name, value in values.items() if name not in kept}:
        kept["(the others)"] = f"({len(rest):,} more; checksum {_checksum(rest)})"
    return json.dumps(kept)


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _revision(folder: str, name: str) -> dict[str, Value]:
    """Ask git for a file's commit. A file that git does not track has none, even in a repository."""

    def git(*words: str) -> str | None:
        return ask([*_GIT, "-C", folder, *words], _GIT_PATIENCE_S).output

    if not (git("ls-files", "--error-unmatch", "--", name) and (commit := git("rev-parse", "HEAD"))):
        return {}
    changes = git("status", "--porcelain", "--untracked-files=no")
    is_dirty = None if changes is None else bool(changes)
    return known({attr.REVISION: commit.strip(), attr.REVISION_DIRTY: is_dirty})
