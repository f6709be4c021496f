"""A file of compressed frames. Each is appended whole and has a checksum, so damage costs only that frame."""

import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import zstandard

_MAGIC = b"\x89WF2"
_START = struct.Struct("<4sI")  # The magic, and the CRC-32 of all that follows.
# The content's length, the frame's count, when it was written, and a tally of the file up to an offset.
_HEADER = struct.Struct("<IIIQI")
_OVERHEAD = _START.size + _HEADER.size
_MOST_BYTES = 2**28
_BLOCK_BYTES = 2**16
Damaged = Callable[[Path, int], None]  # Told where each damaged stretch begins.


class Frame(NamedTuple):
    start: int
    end: int
    counted: int
    written_s: int
    tally_end: int
    tally: int
    packed: bytes


class Tally(NamedTuple):
    """The sum of the frames' counts up to an offset. Each frame holds one, to be continued from."""

    end: int = 0
    total: int = 0


def framed(content: bytes, counted: int = 0, before: Tally = Tally()) -> bytes:  # noqa: B008
    packed = zstandard.ZstdCompressor(3, _dictionary()).compress(content)
    rest = _HEADER.pack(len(packed), counted, int(time.time()), *before) + packed
    return _START.pack(_MAGIC, zlib.crc32(rest)) + rest


def contents(
    path: Path, offset: int, damaged: Damaged, *, counted_only: bool = False
) -> Iterator[tuple[Frame, bytes]]:
    """Read frames and their contents, from the one that holds ``offset``."""
    unpack = zstandard.ZstdDecompressor(_dictionary()).decompress
    return (
        (frame, unpack(frame.packed))
        for frame in _frames(path, offset, damaged)
        if frame.counted or not counted_only
    )


def tally(path: Path, damaged: Damaged = lambda path, offset: None) -> Tally:
    last = next(backwards(path), None)
    end, total = (last.tally_end, last.tally) if last else (0, 0)
    for frame in _frames(path, end, damaged):
        end, total = frame.end, total + frame.counted
    return Tally(end, total)


def backwards(path: Path, end: int | None = None) -> Iterator[Frame]:
    """List the frames that start before ``end``, the last first."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size if end is None else end
        while end > 0:
            file.seek(start := max(0, end - _BLOCK_BYTES))
            block = file.read(end - start + len(_MAGIC) - 1)
            at = len(block)
            while (at := block.rfind(_MAGIC, 0, at)) >= 0:
                yield from filter(None, [_frame_at(file, start + at)])
            end = start


def _frames(path: Path, offset: int, damaged: Damaged) -> Iterator[Frame]:
    with suppress(FileNotFoundError), path.open("rb", buffering=_BLOCK_BYTES) as file:
        size_bytes = os.fstat(file.fileno()).st_size
        if 0 < offset < size_bytes and _frame_at(file, offset) is None:
            around = next(backwards(path, offset), None)
            offset = around.start if around and around.end > offset else offset
        while offset < size_bytes:
            frame = _frame_at(file, offset)
            if frame is None:
                frame = _next_frame(file, offset)
                if frame or os.fstat(file.fileno()).st_size == size_bytes:  # Otherwise it is being written.
                    damaged(path, offset)
            if frame is None:
                return
            yield frame
            offset = frame.end


def _frame_at(file: BinaryIO, offset: int) -> Frame | None:
    file.seek(offset)
    head = file.read(_OVERHEAD)
    if len(head) < _OVERHEAD or not head.startswith(_MAGIC):
        return None
    length, *fields = _HEADER.unpack_from(head, _START.size)
    packed = file.read(length) if length <= _MOST_BYTES else b""
    if zlib.crc32(packed, zlib.crc32(head[_START.size :])) != _START.unpack_from(head)[1]:
        return None
    return Frame._make((offset, offset + _OVERHEAD + length, *fields, packed))


def _next_frame(file: BinaryIO, offset: int) -> Frame | None:
    while True:
        file.seek(offset)
        block, at = file.read(_BLOCK_BYTES + len(_MAGIC)), -1
        while (at := block.find(_MAGIC, at + 1)) >= 0:
            if frame := _frame_at(file, offset + at):
                return frame
        if len(block) <= _BLOCK_BYTES:
            return None
        offset += _BLOCK_BYTES


@cache
def _dictionary() -> zstandard.ZstdCompressionDict:
    """Load zstd's dictionary. A slow run's frames hold one job each, too little to learn names from."""
    words = Path(__file__).with_name("format_2_words.txt").read_bytes().split()
    content = b"".join(bytes([0xA0 + len(w)] if len(w) < 32 else [0xD9, len(w)]) + w for w in words)
    return zstandard.ZstdCompressionDict(content, zstandard.DICT_TYPE_RAWCONTENT)
