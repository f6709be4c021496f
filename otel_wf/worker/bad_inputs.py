"""Finds a failure's inputs that are empty, cut short or of another kind, and names each by its origin."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import islice
from typing import BinaryIO

from otel_wf.base.quiet_files import open_quietly
from otel_wf.base.threads import no_fork
from otel_wf.base.units import KIB, MIB
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.reasons import TRUNCATED_INPUT, outputs_in, reason_for
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.shell.named_paths import SYSTEM_FOLDERS, is_within
from otel_wf.worker.failed_command import FailedCommand, TaskInputs
from otel_wf.worker.files import ends_too_early
from otel_wf.worker.watchdog import looked_up, step

_MOST = 20
_PACKED = (".gz", ".bgz", ".bam", ".bcf", ".cram", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".zip")

_TEXT = "plain text"
_HEAD_BYTES = 4 * KIB
_MOST_UNPACKED_BYTES = 32 * MIB  # About a fifth of a second.
_PACKINGS = {
    "gzip": b"\x1f\x8b",
    "bzip2": b"BZh",
    "xz": b"\xfd7zXZ\0",
    "zstd": b"(\xb5/\xfd",
    "zip": b"PK\3\4",
}
_UNPACKERS = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma"}  # Their modules.
# What a name promises, by its last suffix.
_PROMISES = {
    **dict.fromkeys(("gz", "bgz", "tgz", "bam", "tbi"), "gzip"),
    **dict.fromkeys(("zip", "jar", "xlsx"), "zip"),
    **dict.fromkeys(("fa", "faa", "fasta", "fna"), "FASTA"),
    **dict.fromkeys(("bed", "csv", "gff", "gff3", "gtf", "tsv", "txt"), _TEXT),
    **{"bz2": "bzip2", "xz": "xz", "zst": "zstd"},  # noqa: PIE800
    **{"fq": "FASTQ", "fastq": "FASTQ", "sam": "SAM", "vcf": "VCF", "json": "JSON"},  # noqa: PIE800
}
# How the kinds of text begin.
_TEXTS = {
    "FASTA": rb">.*\n[A-Za-z]",
    "FASTQ": rb"@.*\n[A-Za-z]+\r?\n\+",
    "SAM": rb"@(?:HD|SQ)\t",
    "VCF": rb"##fileformat=VCF",
    "JSON": rb'\{\s*"',
}
_MAY_BE_MARKUP = r"(?i)\.(?:html?|(?!ya?ml|toml)\w*ml|svg|php|j2|jinja2?|te?m?pl\w*|r?md|xs[dl]t?|rdf)\b"
_SERVERS_ERROR = rb"(?:<\?xml[^>]*>\s*)?<Error>\s*<Code>"  # As S3 and its like refuse a request.
_WEB_PAGE = rb"(?is)(?:<(?:\?xml[^>]*|!--(?:(?!-->).)*--)>\s*)*<(?:!doctype\s+html|html|head|body)\b"
_GIT_LFS = b"version https://git-lfs."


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
    def find() -> dict[str, Value | None]:
        files = _files(given, facts.said)
        wrong, cut = _faults(files, inputs, facts) if files else ({}, [])
        names = {path: redactor.text(inputs.origin_of(path)) for path in (*empty, *wrong, *cut)}
        makers = [f"{names[path]}\t{inputs.makers[path]}" for path in names if path in inputs.makers]
        return {
            attr.EMPTY_INPUTS: [names[path] for path in empty] or None,
            attr.TRUNCATED_INPUTS: [names[path] for path in cut] or None,
            attr.WRONG_INPUTS: [f"{names[path]}\t{what}" for path, what in wrong.items()] or None,
            attr.INPUT_MAKERS: makers or None,
        }

    return looked_up(find) or {}


def _files(paths: Iterable[str], said: Sequence[str]) -> list[str]:
    """Choose the files to open, each once, and first those that the error names."""
    files: dict[str, str] = {}
    for path in islice(paths, 50 * _MOST):
        step()
        if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path):
            files.setdefault(os.path.realpath(path), path)
    return sorted(files.values(), key=lambda path: not _is_named(path, said))[:_MOST]


def _faults(files: Sequence[str], inputs: TaskInputs, facts: Facts) -> tuple[dict[str, str], list[str]]:
    """Return what each file of the wrong kind is, and the files that are cut short."""
    wrong, cut = {}, {}
    for path in files:
        step()
        status, name = os.stat(path), os.path.basename(inputs.origin_of(path))
        if what := _wrong_content(path, name):
            wrong[path] = what
        else:
            cut[path] = _is_cut_short(path, name, (status.st_size, status.st_mtime_ns))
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


def _wrong_content(path: str, name: str) -> str | None:
    """Say what the file is, if that is not what ``name`` promises."""
    with open_quietly(path) as file:
        head = file.read(_HEAD_BYTES)
    if not head.strip():
        return None
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    if not re.search(_MAY_BE_MARKUP, name):
        if re.match(_SERVERS_ERROR, text):
            return "a server's error message"
        if re.match(_WEB_PAGE, text):
            return "a web page"
    if head.startswith(_GIT_LFS):
        return "a Git LFS pointer, whose content was never fetched"
    suffix, found = name.rpartition(".")[2], _packing_of(head)
    promised = _PROMISES.get(suffix.lower())
    if found == _TEXT:
        found = next((kind for kind, start in _TEXTS.items() if re.match(start, head)), _TEXT)
        if promised == _TEXT or (found == _TEXT and promised in _TEXTS):
            return None
    is_sound = promised is None or found in (None, promised)
    return None if is_sound else f"{found} data, though its name ends in .{suffix}"


@lru_cache(maxsize=64)
def _is_cut_short(path: str, name: str, stamp: tuple[int, int]) -> bool | None:
    """Give None where that is not known, as of a large gzip file. ``stamp`` changes when the file does."""
    with open_quietly(path) as file:
        head = file.read(_HEAD_BYTES)
        file.seek(max(0, stamp[0] - 64 * KIB))
        tail = file.read(64 * KIB)
        packing = _packing_of(head)
        if packing == "gzip" and head[12:14] == b"BC":  # BGZF has an end mark.
            return ends_too_early(path)
        if packing in _UNPACKERS and stamp[0] < _MOST_UNPACKED_BYTES / 2:
            file.seek(0)
            return _ends_in_unpacking(file, packing)
    return (packing == _TEXT and _ends_within_a_record(name, tail.split(b"\n"))) or None


def _ends_in_unpacking(file: BinaryIO, packing: str) -> bool | None:
    try:
        with no_fork:
            unpacker = import_module(_UNPACKERS[packing])
        with unpacker.open(file) as content:
            is_read = any(not content.read(MIB) for _ in range(_MOST_UNPACKED_BYTES // MIB))
    except EOFError:
        return True
    except Exception:  # Each module has errors of its own, and a Python may be built without one.
        return None
    return False if is_read else None


def _ends_within_a_record(name: str, lines: list[bytes]) -> bool:
    """A missing last line end alone proves nothing, since editors leave it out."""
    if len(lines) < 4 or not lines[-1]:
        return False
    if name.endswith((".fq", ".fastq")):
        return not (lines[-2].startswith(b"+") and len(lines[-1]) == len(lines[-3].rstrip(b"\r")))
    fields = [line.count(b"\t") + 1 for line in lines[-2:]]
    return (name.endswith(".vcf") and fields[1] < fields[0]) or (
        name.endswith(".sam") and fields[1] < 11 <= fields[0]
    )


def _packing_of(head: bytes) -> str | None:
    if not re.search(rb"[\0-\x08\x0e-\x1a]", head):  # Short signatures also begin some plain tables.
        return _TEXT
    return next((kind for kind, start in _PACKINGS.items() if head.startswith(start)), None)
