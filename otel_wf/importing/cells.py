"""Reads a table's cells as numbers, sizes, durations and times. An empty cell is ``None``, never 0."""

import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from typing import TypeVar

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import ReadNumber, parse_duration, parse_size
from otel_wf.importing.table import Table, TableLine
from otel_wf.importing.times import Clock

_UNKNOWN = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "not measured"})  # noqa: RUF001
_LARGEST = 2**63 - 1
_LONGEST_S = 10**9
_PLAIN = re.compile(r"(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[+-]?\d{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?")
_BEYOND_DOUBT = re.compile(r"(?![1-9]\d{0,2}\.\d{3}$)[0-9]{1,9}(?:\.[0-9]{1,20})?").fullmatch
_PLAIN_SIZE = re.compile(r"([0-9]{1,4}(?:\.[0-9]{1,2})?) ?([KMGT])B?").fullmatch
_POWERS = {"K": 1, "M": 2, "G": 3, "T": 4}
_A_SIZE = "a size, like 1500000000 or 1.5 GB"
Read = TypeVar("Read")
_MOST_KNOWN = 100_000
_ENOUGH_PROOF = 1000
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class _BadCell(UserError):
    """The message names its line and column."""


class _TwoReadings(_BadCell):
    """Says that a number can be read in two ways. That concerns the whole file, so no row is skipped."""


class Cells:
    """One table's cells. ``row`` is the row being read, and ``count`` its number.

    With ``lenient``, for what a program wrote, a bad cell is unknown and gets a note. ``no_value`` are its
    words for unknown.
    """

    def __init__(
        self,
        table: Table,
        numeric: Collection[str],
        decimal_mark: str | None,
        *,
        lenient: bool = False,
        no_value: Collection[str] = (),
    ) -> None:
        self._is_lenient, self._unknown = lenient, _UNKNOWN | {word.lower() for word in no_value}
        self._bad: dict[str, tuple[int, str]] = {}  # By column: how many, and what was wrong with the first.
        self.table = table
        self.row, self.count = TableLine(0, []), 0
        self.text: Callable[[str], str | None] = dict[str, str]().get  # Of a cell that is there and known.
        self._index = {name: index for index, name in enumerate(table.columns)}
        self._numeric = [name for name in numeric if name in self._index]
        self._chosen_mark = decimal_mark
        self._marks: dict[str, set[str]] = {}
        self._known: dict[tuple[str, str], float] = {}  # Durations are rounded, and so repeat.
        self._clocks: dict[str, Clock] = {}

    def verbatim(self, column: str) -> str:
        index = self._index.get(column)
        return "" if index is None else self.row.cells[index]

    def rows(self, holding: re.Pattern[str] | None = None) -> Iterator[None]:
        """Make each row in turn the one that is read."""
        columns, unknown = self.table.columns, self._unknown
        for self.count, self.row in enumerate(self.table.rows(holding), 1):  # noqa: B020
            found = dict(zip(columns, self.row.cells))  # noqa: B905
            if not unknown.isdisjoint(map(str.lower, self.row.cells)):
                found = {name: cell for name, cell in found.items() if cell.lower() not in unknown}
            self.text = found.get
            yield

    def number(self, column: str) -> float | None:
        if (cell := self.text(column)) is None:
            return None
        cell = cell.rstrip("% \xa0")
        if _BEYOND_DOUBT(cell):
            return float(cell)
        return self._or_unknown(column, lambda: float(self._decimal(column, cell, "a number")))

    def integer(self, column: str) -> int | None:
        if (cell := self.text(column)) is None:
            return None
        if cell.isdecimal() and len(cell) < 19:
            return int(cell)
        return self._or_unknown(column, partial(self._whole_number, column, cell))

    def _whole_number(self, column: str, cell: str) -> int:
        value = self._decimal(column, cell.removeprefix("-"), "a whole number", whole=True)
        if value % 1:
            raise self.error(column, "is not a whole number")
        return -int(value) if cell.startswith("-") else int(value)

    def flag(self, column: str) -> bool:
        cell = (self.text(column) or "no").lower()
        if cell not in ("true", "yes", "1", "false", "no", "0"):
            raise self.error(column, "is neither true nor false")
        return cell in ("true", "yes", "1")

    def size(self, column: str, kilo: int = 1000) -> int | None:
        """Bytes. ``kilo`` is what a K stands for where it is not written Ki."""
        if (cell := self.text(column)) is None:
            return None
        if cell.isdecimal() and len(cell) < 19:
            return int(cell)
        if (plain := _plain_size(cell, kilo)) is not None:
            return plain
        parse = partial(parse_size, cell, kilo)
        size = self._or_unknown(column, lambda: self._quantity(column, parse, _A_SIZE, _LARGEST))
        return None if size is None else round(size)

    def seconds(self, column: str, *, bare_ms: bool = False, slurm: bool = False) -> float | None:
        """Read seconds from ``2m 3s``, ``0:02:03`` or a bare number."""
        if (cell := self.text(column)) is None:
            return None
        if (known := self._known.get((column, cell))) is not None:
            return known
        if _BEYOND_DOUBT(cell):
            return float(cell) / 1000 if bare_ms else float(cell)
        parse = partial(parse_duration, cell, "ms" if bare_ms else "s", slurm=slurm)
        return self._or_unknown(
            column, lambda: self._quantity(column, parse, "a duration, like 2m 3s", _LONGEST_S)
        )

    def _or_unknown(self, column: str, read: Callable[[], Read]) -> Read | None:
        try:
            return read()
        except _BadCell as error:
            if not self._is_lenient or isinstance(error, _TwoReadings):
                raise
            self.leave_unknown(column, error)
            return None

    def leave_unknown(self, column: str, error: UserError) -> None:
        count, first = self._bad.get(column, (0, str(error)))
        self._bad[column] = count + 1, first

    def _quantity(self, column: str, parse: Callable[[ReadNumber], float], expected: str, most: int) -> float:
        try:
            value = parse(lambda digits, whole: self._decimal(column, digits, expected, whole=whole))
        except _BadCell:
            raise
        except UserError:
            raise self.error(
                column, "is negative" if re.match(r"-\d", self.verbatim(column)) else f"is not {expected}"
            ) from None
        if value > most:
            raise self.error(column, "is too large")
        if len(self._known) < _MOST_KNOWN:
            self._known[column, self.verbatim(column)] = value
        return value

    def time_ns(self, column: str) -> int | None:
        if (cell := self.text(column)) is None:
            return None
        if column not in self._clocks:
            self._clocks[column] = Clock(
                column, (row.cells[self._index[column]] for row in self.table.rows())
            )
        return self._clocks[column].read(cell, self.row.line)

    def notes(self) -> list[str]:
        found = (note for clock in self._clocks.values() for note in clock.notes())
        bad = (f"{counted(count, 'cell')} left unknown; {first}" for count, first in self._bad.values())
        return [*self.table.notes, *dict.fromkeys(found), *bad]

    def error(self, column: str, problem: str) -> UserError:
        cell = one_line(self.verbatim(column), 60)
        return _BadCell(f"line {self.row.line}, column {column}: {cell!r} {problem}.")

    def _decimal(self, column: str, text: str, expected: str, *, whole: bool = False) -> Decimal:
        text = text.strip().lower()
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            # Nobody writes bytes or milliseconds to three places, unless the rest of the column does.
            decimal = (
                ambiguous[1] in self._marks_in(column) if whole else self._is_decimal(column, ambiguous[1])
            )
            text = text.replace(ambiguous[1], "." if decimal else "")
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        text = text.replace(",", ".")
        if not _PLAIN.fullmatch(text):
            raise self.error(column, "is negative" if re.match(r"-\d", text) else f"is not {expected}")
        if (value := Decimal(text)) > _LARGEST:
            raise self.error(column, "is too large")
        return value

    def _is_decimal(self, column: str, mark: str) -> bool:
        """True if the mark in ``1,234`` or ``1.234`` is the decimal one, going by the other numbers."""
        if self._chosen_mark:
            return mark == self._chosen_mark
        marks = self._marks_in(column) or set().union(*map(self._marks_in, self._numeric))
        if len(marks) == 1:
            return mark in marks
        if (mark == ",") == (self.table.separator == ";") and (mark == "." or not marks):
            return True
        problem = "can be read in two ways. Say which with --decimal-mark . or --decimal-mark ,"
        raise _TwoReadings(self.error(column, problem))

    def _marks_in(self, column: str) -> set[str]:
        """Find the decimal marks that the column's numbers prove."""
        if column not in self._marks:
            cells = (row.cells[self._index[column]][:100] for row in self.table.rows())
            numbers = (number for cell in cells for number in re.findall(r"\d+(?:[.,]\d+)+", cell))
            self._marks[column] = set(islice(filter(None, map(_mark_proved_by, numbers)), _ENOUGH_PROOF))
        return self._marks[column]


@lru_cache(maxsize=_MOST_KNOWN)
def _plain_size(cell: str, kilo: int) -> int | None:
    plain = _PLAIN_SIZE(cell)
    return int(float(plain[1]) * kilo ** _POWERS[plain[2]] + 0.5) if plain else None


def _mark_proved_by(number: str) -> str | None:
    if not (grouped := _GROUPED.fullmatch(number)):
        return "," if "," in number else "."
    return None if _AMBIGUOUS.fullmatch(number) else "," if grouped[1] == "." else "."
