"""Reads a job's files without a trace: their access times stay as they are."""

import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from otel_wf.base.guard import ignoring

TAIL_BYTES = 16 * 1024
SMALL_BYTES = 2**20
_END_BYTES = 2**15


def open_quietly(path: str | Path) -> BinaryIO:
    return open(_descriptor(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


@contextmanager
def listing(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """List a folder and leave its access time. The entries' names are usable, but not their paths."""
    descriptor = _descriptor(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


def status_of(path: str | Path, *, follow: bool = True) -> os.stat_result | None:
    """Give a file's status, or None if there is none to be had. Without ``follow``, a link's own."""
    with ignoring(OSError, ValueError):
        return os.stat(path, follow_symlinks=follow)
    return None


def small_content(path: str | Path) -> bytes | None:
    """Read a plain file of up to 1 MiB, or give None."""
    with ignoring(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= SMALL_BYTES:
            with open_quietly(path) as file:
                return file.read(SMALL_BYTES)
    return None


def as_script(content: bytes | None) -> str | None:
    """Return the content as text, if it may be a script or a list of paths."""
    return None if content is None or b"\0" in content else os.fsdecode(content)


def file_tail(path: str | None, offset: int = 0) -> bytes | None:
    with ignoring(OSError):
        if path is not None and os.path.isfile(path):
            with open_quietly(path) as file:
                file.seek(max(offset, file.seek(0, os.SEEK_END) - TAIL_BYTES))
                return file.read(TAIL_BYTES)
    return None


def ends_checksum(path: str) -> str:
    """Return a checksum of a file's first and last 32 KiB, which tells most changes at any size."""
    with open_quietly(path) as file:
        checksum, size_bytes = zlib.crc32(file.read(_END_BYTES)), file.seek(0, os.SEEK_END)
        file.seek(max(_END_BYTES, size_bytes - _END_BYTES))
        return f"{zlib.crc32(file.read(_END_BYTES), checksum):08x}"


def tail_text(tail: bytes) -> str:
    """Decode a log's end without its cut first line, since half a secret would not be recognised."""
    whole = (tail.partition(b"\n")[2] or tail[256:]) if len(tail) >= TAIL_BYTES else tail
    return whole.decode(errors="backslashreplace")


def mounts_below(folder: str) -> set[str]:
    """List the mounts below a folder without touching them, since a look at a dead one blocks."""
    real = os.path.realpath(folder)
    try:
        table = Path("/proc/self/mountinfo").read_bytes()
    except FileNotFoundError:
        return set()
    places = (line.split(b" ")[4] for line in table.splitlines())
    plain = (os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), p)) for p in places)
    return {folder + place[len(real) :] for place in plain if place.startswith(real + "/")}


def _descriptor(path: str | Path, flags: int) -> int:
    try:
        return os.open(path, flags | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # Only a file's owner may ask for that.
        return os.open(path, flags)
