"""Finds a failure's inputs that are empty, cut short or of another kind, and names each by its origin."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from otel_wf.base.threads import no_fork
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.reasons import TRUNCATED_INPUT, outputs_in, reason_for
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.shell.named_paths import SYSTEM_FOLDERS, is_within
from otel_wf.worker.failed_command import FailedCommand, TaskInputs
from otel_wf.worker.watchdog import Step, looked_up

_MOST = 20
_PACKED = (".gz", ".bgz", ".bam", ".bcf", ".cram", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".zip")


def empty_inputs(failed: FailedCommand, named: Iterable[str]) -> list[str]:
    inputs, read = failed.inputs, set(named) - {failed.launch.stdout.path, failed.launch.stderr.path}
    stored = [each.path for each in inputs.reads if each.size_bytes == 0 and each.path]
    if failed.tool and inputs.scratch:  # A runner makes empty files for a tool to write to.
        scratch, staged = os.path.realpath(inputs.scratch), set(inputs.staged_empty) & set(inputs.staged)
        return [*stored, *(path for path in staged if not is_within(os.path.realpath(path), scratch))][:_MOST]
    own = [path for path, state in failed.start.files.items() if not state.size_bytes]
    own = [path for path in own if not _is_output(failed, path)]
    return [path for path in dict.fromkeys((*own, *inputs.staged_empty, *stored)) if path in read][:_MOST]


def given_files(failed: FailedCommand, named: Sequence[str]) -> Iterator[str]:
    """List what a command was given, and the files that its script wrote and then named again."""
    yield from failed.inputs.staged
    command = " ".join(failed.launch.words)
    for path in (path for path in named if not path.startswith(SYSTEM_FOLDERS) and os.path.isfile(path)):
        if failed.start.was_written(path):
            if command.count(os.path.basename(path)) > 1 and not _is_declared(failed, path):
                yield path
        elif not _is_output(failed, path):
            yield path


def bad_input_facts(
    facts: Facts, inputs: TaskInputs, empty: Sequence[str], given: Iterable[str], redactor: Redactor
) -> dict[str, Value | None]:
    def find(step: Step) -> dict[str, Value | None]:
        files = _files(given, facts.said, step)
        wrong, cut = _faults(files, inputs, facts, step) if files else ({}, [])
        names = {path: redactor.text(inputs.origin_of(path)) for path in (*empty, *wrong, *cut)}
        makers = [f"{names[path]}\t{inputs.makers[path]}" for path in names if path in inputs.makers]
        return {
            attr.EMPTY_INPUTS: [names[path] for path in empty] or None,
            attr.TRUNCATED_INPUTS: [names[path] for path in cut] or None,
            attr.WRONG_INPUTS: [f"{names[path]}\t{what}" for path, what in wrong.items()] or None,
            attr.INPUT_MAKERS: makers or None,
        }

    return looked_up(find) or {}


def _files(paths: Iterable[str], said: Sequence[str], step: Step) -> list[str]:
    """Choose the files to open, each once, and first those that the error names."""
    files: dict[str, str] = {}
    for path in islice(paths, 50 * _MOST):
        step()
        if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path):
            files.setdefault(os.path.realpath(path), path)
    return sorted(files.values(), key=lambda path: not _is_named(path, said))[:_MOST]


def _faults(
    files: Sequence[str], inputs: TaskInputs, facts: Facts, step: Step
) -> tuple[dict[str, str], list[str]]:
    """Return what each file of the wrong kind is, and the files that are cut short."""
    with no_fork:
        from otel_wf.worker.file_faults import is_cut_short, wrong_content

    wrong, cut = {}, {}
    for path in files:
        step()
        status, name = os.stat(path), os.path.basename(inputs.origin_of(path))
        if what := wrong_content(path, name):
            wrong[path] = what
        else:
            cut[path] = is_cut_short(path, name, (status.st_size, status.st_mtime_ns))
    found = reason_for(facts)
    if any(cut.values()) or wrong or not (found and found.reason == TRUNCATED_INPUT):
        return wrong, [path for path in cut if cut[path]]
    # Of files that could not be checked, the tool's word is taken.
    unknown = [p for p in cut if cut[p] is None and (p.endswith(_PACKED) or not os.access(p, os.X_OK))]
    named = [path for path in unknown if _is_named(path, facts.said)]
    packed = [path for path in unknown if path.endswith(_PACKED)]
    return wrong, named or (packed if len(packed) == 1 else [])


def _is_named(path: str, said: Sequence[str]) -> bool:
    return any(os.path.basename(path) in line for line in said)


def _is_declared(failed: FailedCommand, path: str) -> bool:
    return failed.tool is not None and path in failed.tool.outputs


def _is_output(failed: FailedCommand, path: str) -> bool:
    """True also of what an earlier try has left under an output's name."""
    written = (os.path.join(failed.launch.cwd, word) for word in outputs_in(" ".join(failed.launch.words)))
    return _is_declared(failed, path) or path in map(os.path.normpath, written)
