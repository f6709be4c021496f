"""Follows what Nextflow puts in its cache as each task ends: the task's row of a trace.

Only there are a task's tag and requests, short of turning its trace on, which runs `ps` in every container.
The cache is a LevelDB that Nextflow has locked, so this reads that database's log. The values are Kryo's.
"""

import contextlib
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BLOCK_BYTES, _HEAD = 32768, struct.Struct("<4xHB")
_WHOLE, _LAST = 1, 4  # Kinds of fragment that end an entry.
_BATCH_HEAD_BYTES, _PUT = 12, 1
# Kryo's numbers for classes. Any other is given by name.
_NULL, _NAMED, _INTEGER, _STRING, _FLOAT, _BOOLEAN, _LONG, _DOUBLE = 0, 1, 2, 3, 4, 5, 9, 10
_NEW_OBJECT = 1


class CacheLog:
    """Reads the entries that are added to the database, from its present log on."""

    def __init__(self, log_path: Path) -> None:
        self._path, self._file = log_path, log_path.open("rb", buffering=0)
        self._offset, self._entry = 0, b""

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield each new row. One that cannot be read whole has the fields that came before the fault."""
        while True:
            later = [path for path in self._path.parent.glob("[0-9]*.log") if path.name > self._path.name]
            yield from map(_row, self._entries())
            if not later:
                return
            with contextlib.suppress(FileNotFoundError):
                self._path = min(later)
                self._file, self._offset = self._path.open("rb", buffering=0), 0

    def _entries(self) -> Iterator[bytes]:
        while True:
            if (left := -self._offset % _BLOCK_BYTES) < _HEAD.size:
                self._offset += left
            head = os.pread(self._file.fileno(), _HEAD.size, self._offset)
            size, kind = _HEAD.unpack(head.ljust(_HEAD.size, b"\0"))
            fragment = os.pread(self._file.fileno(), size, self._offset + _HEAD.size)
            ends = kind in (_WHOLE, _LAST)
            # The file is filled with zeros ahead of its writer, and no entry ends in one.
            if not kind or len(fragment) < size or (ends and fragment.endswith(b"\0")):
                return
            self._offset, self._entry = self._offset + _HEAD.size + size, self._entry + fragment
            if ends:
                entry, self._entry = self._entry, b""
                yield entry


def _row(entry: bytes) -> dict[str, Any]:
    row: dict[str, Any] = {}
    with contextlib.suppress(ValueError, LookupError, TypeError, struct.error):
        batch = _Kryo(entry[_BATCH_HEAD_BYTES:])
        if batch.byte() == _PUT:
            batch.read(batch.number())  # The key.
            fields = _Kryo(next(_Kryo(batch.read(batch.number())).items())).items()
            row.update(zip(fields, fields, strict=False))
    return row


class _Kryo(io.BytesIO):
    """Reads the few of Kryo 2's classes that a row holds."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._classes: dict[int, str] = {}
        self._objects: list[Any] = []  # A later one may only refer to one of these.

    def byte(self) -> int:
        return self.read(1)[0]

    def number(self) -> int:
        number = shift = 0
        while (byte := self.byte()) & 0x80 and shift < 56:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def items(self) -> Iterator[Any]:
        """Yield what the outermost list or map holds. A map gives each key and then its value."""
        self._class(self.number())
        self.number()
        self._objects.append(None)
        yield from (self._value() for _ in range(2 * self.number()))

    def _signed(self) -> int:
        return (number := self.number()) >> 1 ^ -(number & 1)

    def _text(self) -> str:
        first = self.byte()
        if not first & 0x80:  # ASCII, whose last character has the high bit.
            found = bytearray([first])
            while not found[-1] & 0x80:
                found.append(self.byte())
            return bytes(byte & 0x7F for byte in found).decode()
        count, found = (first & 0x3F | (self.number() << 6 if first & 0x40 else 0)) - 1, bytearray()
        for _ in range(count):  # UTF-16's units, each as UTF-8.
            found.append(lead := self.byte())
            found += self.read((lead >= 0xC0) + (lead >= 0xE0))
        units = found.decode(errors="surrogatepass")
        return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _class(self, number: int) -> str:
        if number != _NAMED:
            return "String" if number == _STRING else ""
        if (key := self.number()) not in self._classes:
            self._classes[key] = self._text().rpartition(".")[2]
        return self._classes[key]

    def _value(self) -> Any:
        number = self.number()
        if number in (_NULL, _INTEGER, _LONG):
            return self._signed() if number else None
        if form := {_FLOAT: ">f", _BOOLEAN: "?", _DOUBLE: ">d"}.get(number):
            return struct.unpack(form, self.read(struct.calcsize(form)))[0]
        name = self._class(number)
        if (reference := self.number()) != _NEW_OBJECT:
            return self._objects[reference - 2]
        place = len(self._objects)
        self._objects.append(None)
        self._objects[place] = value = self._object(name)
        return value

    def _object(self, name: str) -> Any:
        if name in ("String", "GStringImpl"):
            return self._text()
        if name == "TaskId":
            return self._signed()
        if name == "[B":
            return self.read(self.number() - 1)
        if name in ("ArrayList", "Collections$EmptyList"):
            return [self._value() for _ in range(self.number() if name == "ArrayList" else 0)]
        raise ValueError(name)
