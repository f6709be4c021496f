"""Picks and orders the rows of ``otel-wf tasks`` by their public columns."""

import difflib
import marshal
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor

from otel_wf.base.errors import UserError
from otel_wf.base.units import parse_duration, parse_size
from otel_wf.recording.records import COLUMNS, Cell, TaskRecord

Row = Mapping[str, Cell]
_HELD_WHOLE = 5000
SHORT_NAMES = {
    "time": "duration_s",
    "queue": "queue_s",
    "cpu": "cpu_s",
    "cores": "cores_used",
    "memory": "peak_memory_bytes",
    "disk": "peak_disk_bytes",
    "read": "read_bytes",
    "written": "written_bytes",
    "input": "input_bytes",
    "start": "start_time",
}
_COUNTS = ("attempt", "cores_used", "requested_cores", "oom_kills", "gpu_percent", "exit_code", "start_time")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)"


def column_named(name: str) -> str:
    name = name.strip().lower()
    column = SHORT_NAMES.get(name, name)
    if column not in COLUMNS:
        close = difflib.get_close_matches(name, [*COLUMNS, *SHORT_NAMES], n=1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"there is no column {name!r}.{guess} The columns are: {', '.join(COLUMNS)}")
    return column


def is_numeric(column: str) -> bool:
    return column.endswith(("_bytes", "_s")) or column in _COUNTS


def fits(text: str, pattern: str) -> bool:
    """A name such as ``align[3]`` fits itself, though it is a pattern for something else."""
    return text == pattern or fnmatchcase(text, pattern)


def has_label(label: str | None, pattern: str) -> bool:
    """A task of nested scatters has a part from each."""
    return label is not None and any(fits(part, pattern) for part in (label, *label.split(",")))


def condition(text: str) -> Callable[[TaskRecord], bool]:
    """From ``memory>4G`` or ``host=node1*``. What was not measured meets no comparison but ``=null``."""
    match = re.fullmatch(r"\s*(\w+)\s*(!=|>=|<=|==?|>|<)\s*(.*?)\s*", text, re.DOTALL)
    if not match:
        raise UserError(f"{text!r} is not a condition; write it in quotes, like 'memory>4G' or 'host=node1*'")
    column, value = column_named(match[1]), match[3]
    sign, wanted = ("=", match[2] != "!=") if match[2] in ("!=", "==") else (match[2], True)
    if sign == "=" and value == "null":
        return lambda row: (row[column] is None) == wanted
    if is_numeric(column):
        limit, compare = _number(column, value), _COMPARISONS[sign]
        return lambda row: row[column] is not None and compare(row[column], limit) == wanted
    if sign != "=":
        raise UserError(f"{column} is text, so it takes = or !=, not {sign}")
    return lambda row: row[column] is not None and fits(plain(row[column]), value) == wanted


def ordering(text: str | None) -> list[tuple[str, bool]]:
    """From ``step,-memory``: each column, and whether its largest comes first."""
    keys = (key.strip() for key in text.split(",")) if text else ()
    return [(column_named(key.removeprefix("-")), key.startswith("-")) for key in keys]


class _Packer:
    """Rows have much in common, so each is compressed against the first."""

    def __init__(self) -> None:
        self._has_model = False

    def packed(self, cells: list[Cell]) -> bytes:
        content = marshal.dumps(cells)
        if not self._has_model:
            model, self._has_model = ZstdCompressionDict(content, DICT_TYPE_RAWCONTENT), True
            self._compressor, self._decompressor = ZstdCompressor(1, model), ZstdDecompressor(model)
        return bytes(memoryview(self._compressor.compress(content)))  # A copy, without the spare room.

    def unpacked(self, content: bytes) -> list[Cell]:
        cells: list[Cell] = marshal.loads(self._decompressor.decompress(content))
        return cells


class SortedRows:
    """Only the sort keys stay as objects, so a million rows fit. What was not measured comes last."""

    def __init__(
        self,
        tasks: Iterable[TaskRecord],
        keys: Sequence[tuple[str, bool]],
        columns: Sequence[str],
        limit: int | None,
    ) -> None:
        self.matching = 0  # Also those beyond the limit.
        self._keys, self._columns, self._limit = keys, columns, limit
        self._entries: list[tuple[Any, ...]] = []
        self._packer = _Packer()
        getters, key_getters = [COLUMNS[name] for name in columns], [COLUMNS[name] for name, _ in keys]
        for self.matching, task in enumerate(tasks, 1):
            is_whole = self.matching <= _HELD_WHOLE or (limit is not None and limit <= _HELD_WHOLE)
            cells = task if is_whole else self._packer.packed([get(task) for get in getters])
            self._entries.append((cells, task.order, *(get(task) for get in key_getters)))
            if limit is not None and len(self._entries) > limit + _HELD_WHOLE:
                self._sort()
        self._sort()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Row]:
        for cells, *_ in self._entries:
            values = (
                self._packer.unpacked(cells)
                if isinstance(cells, bytes)
                else map(cells.__getitem__, self._columns)
            )
            yield dict(zip(self._columns, values, strict=True))

    def _sort(self) -> None:
        self._entries.sort(key=operator.itemgetter(1))
        for index, (column, descending) in reversed(list(enumerate(self._keys, 2))):
            known = [entry for entry in self._entries if entry[index] is not None]
            known.sort(key=_sort_key(column, index), reverse=descending)
            self._entries = known + [entry for entry in self._entries if entry[index] is None]
        self._entries = self._entries[: self._limit]


def plain(cell: Cell) -> str:
    """A cell as JSON spells it, but with null empty and text bare."""
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def _sort_key(column: str, index: int) -> Callable[[Any], Any]:
    if is_numeric(column):
        return operator.itemgetter(index)
    return lambda row: re.sub(r"\d+", lambda digits: digits[0].zfill(20), plain(row[index]))  # 2 before 10.


def _number(column: str, text: str) -> float:
    if column.endswith("_bytes"):
        return parse_size(text)
    if column.endswith("_s"):
        return parse_duration(text, bare="s")
    if not re.fullmatch(_NUMBER, text):
        raise UserError(f"{text!r} is not a value for {column}; write it like 2 or 0.5")
    return float(text)
