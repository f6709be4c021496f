"""Reads a table's rows as numbers, sizes, durations and times. A row lacks the cells that are unknown."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import KIB, ReadNumber, parse_duration, parse_size
from otel_wf.importing.table import Table, TableLine
from otel_wf.importing.times import Clock

Row = dict[str, Any]
ReadCell = Callable[["Cells", str], Any]

_UNKNOWN = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "not measured"})  # noqa: RUF001
_LARGEST = 2**63 - 1
_LONGEST_S = 10**9
_PLAIN = re.compile(r"(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[+-]?\d{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?")
_BEYOND_DOUBT = re.compile(r"(?![1-9]\d{0,2}\.\d{3}$)[0-9]{1,9}(?:\.[0-9]{1,20})?").fullmatch
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_MOST_KNOWN = 100_000
_ENOUGH_PROOF = 1000


class Layout(NamedTuple):
    """Says which columns one kind of table may have, and how their cells are written."""

    columns: Mapping[str, ReadCell | None]  # None for one that is known, and not read.
    other_numbers: Collection[str] = ()  # Columns that show the decimal mark, and have no reader of Cells.
    kilo: int = KIB  # What a K stands for where it is not written Ki.
    bare_unit: str = "s"  # Of a duration that is only a number.
    has_minutes: bool = False  # 10:00 is ten minutes, where otherwise it may be hours.
    no_value: Collection[str] = ()  # Its own words for unknown, in lower case.
    unfinished: Collection[str] = ()  # A row with such a status, in lower case, is left out unread.
    is_strict: bool = False  # A bad cell refuses the file. Otherwise it is unknown, and gets a note.


class BadCell(Exception):
    """Says what is wrong with the cell that is being read, as in "is negative"."""


class _TwoReadings(BadCell):
    """Says that a number can be read in two ways. That concerns the whole file, so no cell is skipped."""


class Cells:
    """Reads one table. ``count`` is the number of the row that is being read."""

    def __init__(self, table: Table, layout: Layout, decimal_mark: str | None = None) -> None:
        self.table, self.count = table, 0
        self._layout, self._chosen_mark = layout, decimal_mark
        self._readers = {name: read for name in table.columns if (read := layout.columns.get(name))}
        self._line, self._column = TableLine(0, []), ""
        self._bad: dict[str, tuple[int, str]] = {}  # By column: how many, and what was wrong with the first.
        self._marks: dict[str, set[str]] = {}
        self._known: dict[tuple[str, str], float] = {}  # Sizes and durations are rounded, and so repeat.
        self._clocks = {name: Clock(name, self._cells_in(name)) for name in self._read_as(Cells.time)}

    def rows(self, holding: re.Pattern[str] | None = None) -> Iterator[Row]:
        """Yield each row's values by their columns. Rows without ``holding`` may be left out."""
        readers = [(self.table.columns.index(name), name, read) for name, read in self._readers.items()]
        unknown, unfinished = _UNKNOWN.union(self._layout.no_value), self._layout.unfinished
        for self.count, self._line in enumerate(self.table.rows(holding), 1):  # noqa: B020
            if unfinished and self.verbatim("status").lower() in unfinished:
                continue
            row, cells = {}, self._line.cells
            for index, self._column, read in readers:
                try:
                    if cells[index].lower() not in unknown:
                        row[self._column] = read(self, cells[index])
                except BadCell as problem:
                    error = self.error(self._column, str(problem))
                    if self._layout.is_strict or isinstance(problem, _TwoReadings):
                        raise error from None
                    count, first = self._bad.get(self._column, (0, str(error)))
                    self._bad[self._column] = count + 1, first
            yield row

    def verbatim(self, column: str) -> str:
        return self._line.cells[self.table.columns.index(column)] if column in self.table.columns else ""

    def error(self, column: str, problem: str) -> UserError:
        cell = one_line(self.verbatim(column), 60)
        return UserError(f"line {self._line.line}, column {column}: {cell!r} {problem}.")

    def notes(self) -> list[str]:
        found = (note for clock in self._clocks.values() for note in clock.notes())
        bad = (f"{counted(count, 'cell')} left unknown; {first}" for count, first in self._bad.values())
        return [*self.table.notes, *dict.fromkeys(found), *bad]

    def text(self, cell: str) -> str:
        return cell

    def number(self, cell: str) -> float:
        cell = cell.rstrip("% \xa0")
        return float(cell if _BEYOND_DOUBT(cell) else self._decimal("a number", cell, False))

    def integer(self, cell: str) -> int:
        if cell.isdecimal() and len(cell) < 19:
            return int(cell)
        if (value := self._decimal("a whole number", cell.removeprefix("-"), True)) % 1:
            raise BadCell("is not a whole number")
        return -int(value) if cell.startswith("-") else int(value)

    def flag(self, cell: str) -> bool:
        if cell.lower() not in ("true", "yes", "1", "false", "no", "0"):
            raise BadCell("is neither true nor false")
        return cell.lower() in ("true", "yes", "1")

    def size(self, cell: str) -> int:
        """Read bytes from ``1.5 GB`` or a bare number."""
        if cell.isdecimal() and len(cell) < 19:
            return int(cell)
        if known := self._known.get(("size", cell)):
            return round(known)
        parse = partial(parse_size, cell, self._layout.kilo)
        return round(self._quantity("size", "1500000000 or 1.5 GB", cell, parse, _LARGEST))

    def seconds(self, cell: str) -> float:
        """Read seconds from ``2m 3s``, ``0:02:03`` or a bare number."""
        if (known := self._known.get(("duration", cell))) is not None:
            return known
        if _BEYOND_DOUBT(cell):
            return float(cell) / 1000 if self._layout.bare_unit == "ms" else float(cell)
        parse = partial(parse_duration, cell, self._layout.bare_unit, slurm=self._layout.has_minutes)
        return self._quantity("duration", "2m 3s", cell, parse, _LONGEST_S)

    def time(self, cell: str) -> int | None:
        return self._clocks[self._column].read(cell, self._line.line)

    def _quantity(
        self, kind: str, example: str, cell: str, parse: Callable[[ReadNumber], float], most: int
    ) -> float:
        expected = f"a {kind}, like {example}"
        try:
            value = parse(partial(self._decimal, expected))
        except UserError:
            raise _unlike(expected, cell) from None
        if value > most:
            raise BadCell("is too large")
        if len(self._known) < _MOST_KNOWN and (":" in cell or not _AMBIGUOUS.search(cell)):
            self._known[kind, cell] = value  # What 1,234 means differs from column to column.
        return value

    def _decimal(self, expected: str, text: str, is_whole: bool) -> Decimal:
        text = text.strip().lower()
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            mark = ambiguous[1]
            # Nobody writes bytes or milliseconds to three places, unless the rest of the column does.
            is_decimal = mark in self._marks_in(self._column) if is_whole else self._is_decimal(mark)
            text = text.replace(mark, "." if is_decimal else "")
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        if not _PLAIN.fullmatch(text := text.replace(",", ".")):
            raise _unlike(expected, text)
        if (value := Decimal(text)) > _LARGEST:
            raise BadCell("is too large")
        return value

    def _is_decimal(self, mark: str) -> bool:
        """True if the mark in ``1,234`` or ``1.234`` is the decimal one, going by the other numbers."""
        if self._chosen_mark:
            return mark == self._chosen_mark
        numeric = [name for name in self._layout.other_numbers if name in self.table.columns]
        numeric += self._read_as(Cells.number, Cells.integer, Cells.size, Cells.seconds)
        marks = self._marks_in(self._column) or set().union(*map(self._marks_in, numeric))
        if len(marks) == 1:
            return mark in marks
        if (mark == ",") == (self.table.separator == ";") and (mark == "." or not marks):
            return True
        raise _TwoReadings("can be read in two ways. Say which with --decimal-mark . or --decimal-mark ,")

    def _marks_in(self, column: str) -> set[str]:
        """Find the decimal marks that the column's numbers prove."""
        if column not in self._marks:
            cells = (cell[:100] for cell in self._cells_in(column))
            numbers = (number for cell in cells for number in re.findall(r"\d+(?:[.,]\d+)+", cell))
            self._marks[column] = set(islice(filter(None, map(_mark_proved_by, numbers)), _ENOUGH_PROOF))
        return self._marks[column]

    def _cells_in(self, column: str) -> Iterator[str]:
        index = self.table.columns.index(column)
        return (row.cells[index] for row in self.table.rows())

    def _read_as(self, *readers: ReadCell) -> Iterator[str]:
        return (name for name, read in self._readers.items() if read in readers)


def _unlike(expected: str, text: str) -> BadCell:
    return BadCell("is negative" if re.match(r"-\d", text) else f"is not {expected}")


def _mark_proved_by(number: str) -> str | None:
    if not (grouped := _GROUPED.fullmatch(number)):
        return "," if "," in number else "."
    return None if _AMBIGUOUS.fullmatch(number) else "," if grouped[1] == "." else "."
