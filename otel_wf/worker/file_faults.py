"""Tells from a file's content whether it is cut short, or is not what its name says."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, BinaryIO

from otel_wf.base.quiet_files import open_quietly
from otel_wf.base.units import KIB, MIB
from otel_wf.worker.files import ends_too_early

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
_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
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


def wrong_content(path: str, name: str) -> str | None:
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
def is_cut_short(path: str, name: str, stamp: tuple[int, int]) -> bool | None:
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
        with _UNPACKERS[packing](file) as content:
            is_read = any(not content.read(MIB) for _ in range(_MOST_UNPACKED_BYTES // MIB))
    except EOFError:
        return True
    except (OSError, zlib.error, lzma.LZMAError):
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
