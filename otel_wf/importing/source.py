"""A trace file's text, however it was saved."""

import gzip
import io
import os
import re
import zlib
from typing import BinaryIO

from otel_wf.base.errors import UserError
from otel_wf.base.text import saved_text
from otel_wf.base.units import MIB, format_size

MAX_BYTES = 256 * MIB
MAX_LINES = 1_000_000
READS = (
    "`import` reads Nextflow's launch folder, log or trace, Cromwell's metadata, sacct's output, "
    "Snakemake's benchmark files, or a table with the columns of `otel-wf tasks --csv`."
)
_WORKBOOKS, _WEB_PAGES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), (b"<!doctype", b"<html")


def read_text(file: BinaryIO) -> str:
    """Read a file's text with plain line ends. It may be a pipe, and may be compressed with gzip."""
    content = _within_limit(file, _size_of(file))
    if content.startswith(b"\x1f\x8b"):
        try:
            content = _within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)), 0)
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"the compressed file is damaged ({error}). Copy it again.") from error
    if content.startswith(_WORKBOOKS):
        raise UserError("this is a workbook or an archive. Save the sheet as CSV and import that.")
    if content[:200].lstrip().lower().startswith(_WEB_PAGES):
        raise UserError("this is a web page. Import the file of `nextflow run -with-trace`, not the report.")
    text = saved_text(content)
    del content  # Each step may make a copy of what can be 256 MiB.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(r"\x1b\[[0-9;]*m", "", text).replace("\ufeff", "")  # Joined files have a BOM each.


def refuse_unless_table(text: str) -> None:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"line {line} holds a NUL byte, so the file is damaged or is not text.")
    if text.count("\n") > MAX_LINES:
        raise UserError(f"it has more than the limit of {MAX_LINES:,} lines. Import it in parts.")
    if re.match(r"\s*\[?\s*\{", text[:200]):
        raise UserError(f"this is JSON of a kind that we do not know. {READS}")


def _size_of(file: BinaryIO) -> int:
    try:
        return os.fstat(file.fileno()).st_size
    except OSError:
        return 0


def _within_limit(file: BinaryIO | gzip.GzipFile, size_bytes: int) -> bytes:
    if size_bytes > MAX_BYTES or len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise UserError(f"it is larger than the limit of {format_size(MAX_BYTES)}. Import it in parts.")
    return content
