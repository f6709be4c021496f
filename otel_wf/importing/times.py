"""Reads a column of times. One that cannot be trusted is left unknown: only the timeline needs it."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from dateutil.parser import UnknownTimezoneWarning, parse

from otel_wf.base.text import counted, one_line
from otel_wf.base.units import NS_PER_S

# With its seconds and century. A spreadsheet cuts a time short, and dateutil would fill the rest in.
_WHOLE = re.compile(r"(?=.*\d{4})(?=.*\d:\d\d:\d\d).{16,40}")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{3})?")  # Fifty times quicker without dateutil.
_SLASHED = re.compile(r"(\d\d?)/(\d\d?)/")
_EPOCH = re.compile(r"\d{9,13}(?:\.\d{1,12})?")
_SECONDS_BELOW = 10**11  # As milliseconds, that is 1973.
_LATEST_S = 2**32


class Clock:
    def __init__(self, column: str, cells: Iterable[str]) -> None:
        self._column = column
        self._unread: list[tuple[int, str]] = []
        self._zoneless = False
        self._cells = cells

    @cached_property
    def _day_first(self) -> bool | None:
        dates = {date.groups() for date in map(_SLASHED.match, self._cells) if date}
        day_first, month_first = (any(int(date[at]) > 12 for date in dates) for at in (0, 1))
        return day_first if day_first != month_first else None

    def read(self, cell: str, line: int) -> int | None:
        if len(cell) == 10 and cell.isdecimal() and 0 < int(cell) < _LATEST_S:
            return int(cell) * NS_PER_S
        with suppress(ValueError, OverflowError, OSError, UnknownTimezoneWarning):
            if _ISO.fullmatch(cell):
                time_ns = self._ns_of(datetime.fromisoformat(cell))
            else:
                time_ns = self._ns_of(self._parsed(cell)) if _WHOLE.fullmatch(cell) else _epoch_ns(cell)
            if 0 < time_ns < _LATEST_S * NS_PER_S:
                return time_ns
        self._unread.append((line, cell))
        return None

    def notes(self) -> Iterator[str]:
        if self._zoneless:
            yield "The file's times name no time zone, and were read in that of the importing computer (TZ)."
        if self._unread:
            line, cell = self._unread[0]
            yield (
                f"{counted(len(self._unread), 'time')} in column {self._column} left out as incomplete or "
                f"ambiguous, first {one_line(cell, 40)!r} on line {line}. Spreadsheets cut times short; "
                "2025-01-31 14:05:09 is read."
            )

    def _ns_of(self, moment: datetime) -> int:
        self._zoneless |= moment.tzinfo is None
        return int(moment.timestamp()) * NS_PER_S + moment.microsecond * 1000

    def _parsed(self, cell: str) -> datetime:
        slashed = _SLASHED.match(cell)
        if slashed and self._day_first is None and int(slashed[1]) != int(slashed[2]):
            raise ValueError("day or month may be first")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return parse(cell, dayfirst=bool(self._day_first) if slashed else not cell[:4].isdigit())


def _epoch_ns(cell: str) -> int:
    """Read seconds or milliseconds since 1970, but not ``1.7E+12``, which has lost the hour."""
    if grouped := re.match(r"\d{1,3}([.,'\s])", cell):
        cell = cell.replace(grouped[1], "")
    if not _EPOCH.fullmatch(cell := cell.replace(",", ".")):
        raise ValueError(cell)
    return round(Decimal(cell) * (NS_PER_S if Decimal(cell) < _SECONDS_BELOW else 10**6))
