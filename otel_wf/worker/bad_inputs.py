"""Finds a failure's empty and truncated inputs, and names each by where it came from."""

import os
from collections.abc import Iterable, Sequence

from otel_wf.base.quiet_files import open_quietly
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.reasons import TRUNCATED_INPUT, reason_for
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.shell.named_paths import is_within
from otel_wf.worker.failed_command import FailedCommand, TaskInputs
from otel_wf.worker.watchdog import Step, looked_up

_MOST = 20
_PACKED = (".gz", ".bgz", ".bam", ".bcf", ".cram", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".zip")
_BGZF_START, _BGZF_END = b"\x1f\x8b\x08\x04", b"BC\x02\x00\x1b\x00\x03\x00" + bytes(8)


def empty_inputs(failed: FailedCommand, named: Iterable[str]) -> list[str]:
    inputs, read = failed.inputs, set(named) - {failed.launch.stdout.path, failed.launch.stderr.path}
    stored = [each.path for each in inputs.reads if each.size_bytes == 0 and each.path]
    if failed.tool and inputs.scratch:  # A runner makes empty files for a tool to write to.
        return stored[:_MOST]
    own = [path for path, state in failed.start.files.items() if not state.size_bytes]
    return [path for path in dict.fromkeys((*own, *inputs.staged_empty, *stored)) if path in read][:_MOST]


def bad_input_facts(
    facts: Facts, inputs: TaskInputs, empty: Sequence[str], given: Iterable[str], redactor: Redactor
) -> dict[str, Value | None]:
    """The ``given`` files are looked at only if the failure says that an input ends too early."""
    is_cut = (reason_for(facts) or ("",))[0] == TRUNCATED_INPUT

    def find(step: Step) -> dict[str, Value | None]:
        truncated = _truncated(given, facts.said, step) if is_cut else []
        names = {path: redactor.text(_origin(inputs, path)) for path in (*empty, *truncated)}
        makers = [f"{names[path]}\t{inputs.makers[path]}" for path in names if path in inputs.makers]
        return {
            attr.EMPTY_INPUTS: [names[path] for path in empty] or None,
            attr.TRUNCATED_INPUTS: [names[path] for path in truncated if path not in empty] or None,
            attr.INPUT_MAKERS: makers or None,
        }

    return (looked_up(find) or {}) if is_cut or empty else {}


def _truncated(paths: Iterable[str], said: Sequence[str], step: Step) -> list[str]:
    files = {}
    for path in paths:
        step()
        if os.path.isfile(path) and (path.endswith(_PACKED) or not os.access(path, os.X_OK)):
            files[os.path.realpath(path)] = path
    packed = [path for path in files.values() if path.endswith(_PACKED)]
    named = [path for path in files.values() if any(os.path.basename(path) in line for line in said)]
    cut = [path for path in packed[:_MOST] if _lacks_its_end(path)]
    return (cut or named or (packed if len(packed) == 1 else []))[:_MOST]


def _origin(inputs: TaskInputs, path: str) -> str:
    """Give the user's own path, or else the ID in the engine's store, which leads to the file's maker."""
    known = (read.file_id for read in inputs.reads if path in (read.path, read.file_id))
    file_id, store = next(known, None) or inputs.stored_as.get(os.path.realpath(path)), inputs.store_folder
    if file_id is None:
        return os.path.realpath(path) if inputs.scratch else path
    real = os.path.realpath(os.path.join(store or "", file_id))  # An imported file may be a link.
    return real if store and not is_within(real, os.path.realpath(store)) else file_id


def _lacks_its_end(path: str) -> bool:
    with open_quietly(path) as file:
        start = file.read(16)
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_BGZF_END)))
        return start.startswith(_BGZF_START) and start[12:14] == b"BC" and file.read() != _BGZF_END
