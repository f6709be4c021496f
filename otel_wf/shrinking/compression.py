"""Reads a text file however it is compressed, and writes another in the same way."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from otel_wf.base.errors import UserError


def need_pysam() -> Any:
    try:
        import pysam
    except ImportError as error:
        raise UserError(
            "cutting BAM, CRAM, BCF, bgzipped and indexed files needs pysam, from otel-wf's extra `shrink`. "
            "Install it beside otel-wf: pip install pysam"
        ) from error
    return pysam


class Compression(NamedTuple):
    read: Callable[[Path], Any]
    write: Callable[[Path], Any]


PLAIN = Compression(lambda path: path.open("rb"), lambda path: path.open("wb"))
BGZF = Compression(gzip.open, lambda path: need_pysam().BGZFile(str(path), "wb"))
# Speed counts for more than size, and the same records must give the same bytes.
_BY_MAGIC = {
    b"\x1f\x8b": Compression(gzip.open, lambda path: gzip.GzipFile(path, "wb", 1, mtime=0)),
    b"BZh": Compression(bz2.open, partial(bz2.open, mode="wb", compresslevel=1)),
    b"\xfd7zXZ": Compression(lzma.open, partial(lzma.open, mode="wb", preset=0)),
    b"\x28\xb5\x2f\xfd": Compression(
        lambda path: io.BufferedReader(zstandard.open(path, "rb")), lambda path: zstandard.open(path, "wb")
    ),
}
ENDINGS = r"\.(?:b?gz|bz2|xz|zst)$"
ERRORS = (OSError, EOFError, lzma.LZMAError, zstandard.ZstdError, zlib.error)


def compression_of(path: Path) -> Compression:
    with path.open("rb") as file:
        start = file.read(14)
    if start.startswith(b"\x1f\x8b\x08\x04") and start.endswith(b"BC"):
        return BGZF
    return next((each for magic, each in _BY_MAGIC.items() if start.startswith(magic)), PLAIN)
