"""A failure's empty and truncated inputs, each by a name that leads to where it came from."""

import os
from collections.abc import Callable, Sequence

from otel_wf.base.quiet_files import open_quietly
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.shell.named_paths import is_within, named_paths
from otel_wf.worker.command import Command
from otel_wf.worker.scope import TaskScope

_MOST = 20
_PACKED = (".gz", ".bgz", ".bam", ".bcf", ".cram", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".zip")
_BGZF_START, _BGZF_END = b"\x1f\x8b\x08\x04", b"BC\x02\x00\x1b\x00\x03\x00" + bytes(8)


def empty_inputs(command: Command) -> list[str]:
    files, named = command.task.files, set(named_paths(command.launch()))
    named -= {command.stdout.path, command.stderr.path}
    stored = [read.path for read in files.reads if read.size_bytes == 0 and read.path]
    if command.tool and command.task.scratch:  # A runner makes empty files for a tool to write to.
        return stored[:_MOST]
    own = [path for path, state in command.start.own.files.items() if not state.size_bytes]
    return [path for path in dict.fromkeys((*own, *files.staged_empty, *stored)) if path in named][:_MOST]


def truncated_inputs(paths: Sequence[str], said: Sequence[str], step: Callable[[], None]) -> list[str]:
    """For a program that says an input ends too early: which of ``paths`` that is, if anything shows it."""
    files = {}
    for path in paths:
        step()
        if (os.path.isfile(path) and not os.access(path, os.X_OK)) or (
            path.endswith(_PACKED) and os.path.isfile(path)
        ):
            files[os.path.realpath(path)] = path
    packed = [path for path in files.values() if path.endswith(_PACKED)]
    named = [path for path in files.values() if any(os.path.basename(path) in line for line in said)]
    cut = [path for path in packed[:_MOST] if _lacks_its_end(path)]
    return (cut or named or (packed if len(packed) == 1 else []))[:_MOST]


def input_facts(task: TaskScope, empty: Sequence[str], truncated: Sequence[str]) -> dict[str, Value | None]:
    names = {path: task.worker.redactor.text(_origin(task, path)) for path in (*empty, *truncated)}
    makers = [f"{names[path]}\t{task.files.makers[path]}" for path in names if path in task.files.makers]
    return {
        attr.EMPTY_INPUTS: [names[path] for path in empty] or None,
        attr.TRUNCATED_INPUTS: [names[path] for path in truncated if path not in empty] or None,
        attr.INPUT_MAKERS: makers or None,
    }


def _origin(task: TaskScope, path: str) -> str:
    """The user's own path, or else its ID in the engine's store, which leads to the task that wrote it."""
    known = (read.file_id for read in task.files.reads if path in (read.path, read.file_id))
    file_id = next(known, None) or task.files.stored_as.get(os.path.realpath(path))
    store = (task.span.text(attr.JOB_STORE) or "").removeprefix("file:")
    if file_id is None:
        return os.path.realpath(path) if task.scratch else path
    real = os.path.realpath(os.path.join(store, file_id))  # Toil imports a file as a link.
    return real if os.path.isabs(store) and not is_within(real, os.path.realpath(store)) else file_id


def _lacks_its_end(path: str) -> bool:
    with open_quietly(path) as file:
        start = file.read(16)
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_BGZF_END)))
        return start.startswith(_BGZF_START) and start[12:14] == b"BC" and file.read() != _BGZF_END
