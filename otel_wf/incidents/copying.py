"""Copies that keep a file's holes and leave the run the room that it needs."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from otel_wf.base.units import MIB, format_size

_PAGE_BYTES = 4096
_ZEROS = bytes(MIB)
_SHARE_OF_FREE_SPACE = 4


class NoRoom(Exception):
    """The message says why."""


class Room(NamedTuple):
    """A retry needs its inputs again and room for its outputs, and so do the jobs beside it."""

    scratch: str | None = None
    requested_bytes: int = 0  # The disk that the task asked for, which a retry must find in ``scratch``.

    def check(self, folder: Path, size_bytes: int, held_bytes: int) -> None:
        """``held_bytes`` is what the run's saved inputs take there already."""
        free_bytes = shutil.disk_usage(folder).free
        if (held_bytes + size_bytes) * _SHARE_OF_FREE_SPACE > free_bytes + held_bytes:
            raise NoRoom(
                f"saved inputs take at most a quarter of the free disk space, now {format_size(free_bytes)}"
            )
        if size_bytes > MIB and free_bytes - size_bytes < self.requested_bytes and self._is_beside(folder):
            raise NoRoom(
                f"a retry needs the {format_size(self.requested_bytes)} of disk that the task asked for"
            )

    def _is_beside(self, folder: Path) -> bool:
        places = (place for place in Path(self.scratch or folder).parents if place.exists())
        return self.scratch is None or next(places).stat().st_dev == folder.stat().st_dev


def disk_bytes(status: os.stat_result) -> int:
    """What a copy will take. A new file's blocks may not be counted yet, so small ones count whole."""
    return status.st_size if status.st_size <= MIB else min(status.st_size, status.st_blocks * 512)


def blocks_of(file: IO[bytes], step: Callable[[], None] = lambda: None) -> Iterator[bytes]:
    while block := file.read(MIB):
        step()
        yield block


def sha256_of(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def written(blocks: Iterable[bytes], target: IO[bytes]) -> Iterator[bytes]:
    """Passes each block on when it is in ``target``, with a hole for each page of zeros."""
    for block in blocks:
        size = len(block) if block == _ZEROS or _ZEROS[:_PAGE_BYTES] not in block else _PAGE_BYTES
        for piece in (block[start : start + size] for start in range(0, len(block), size or 1)):
            target.seek(len(piece), os.SEEK_CUR) if _ZEROS.startswith(piece) else target.write(piece)
        yield block
    target.truncate()


def copy_with_holes(source: IO[bytes], target: IO[bytes]) -> None:
    for _ in written(blocks_of(source), target):
        pass
