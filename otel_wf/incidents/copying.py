"""Reads, hashes and copies files in blocks, and keeps their holes."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from otel_wf.base.units import MIB

_PAGE_BYTES = 4096
_ZEROS = bytes(MIB)


def disk_bytes(status: os.stat_result) -> int:
    """Tell what a copy will take. A new file's blocks may not be counted yet, so small ones count whole."""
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
    """Pass each block on when it is in ``target``, with a hole for each page of zeros."""
    for block in blocks:
        size = len(block) if block == _ZEROS or _ZEROS[:_PAGE_BYTES] not in block else _PAGE_BYTES
        for piece in (block[start : start + size] for start in range(0, len(block), size or 1)):
            target.seek(len(piece), os.SEEK_CUR) if _ZEROS.startswith(piece) else target.write(piece)
        yield block
    target.truncate()


def copy_with_holes(source: IO[bytes], target: IO[bytes]) -> None:
    for _ in written(blocks_of(source), target):
        pass
