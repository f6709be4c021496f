"""Reads a column of times. One that cannot be trusted is left unknown: only the timeline needs it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone
from decimal import Decimal

from otel_wf.text import counted, one_line
from otel_wf.units import NS_PER_S

_DATE = re.compile(
    r"(?i)(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})[T ,]+(\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,9}))?"
    r" ?([ap]m)? ?(z|utc|[+-]\d\d(?::?\d\d)?)?"
)
_EPOCH = re.compile(r"\d{9,13}(?:\.\d{1,12})?")
_SECONDS_BELOW = 10**11  # As milliseconds, that is 1973.
_LATEST_S = 2**32


class Clock:
    def __init__(self, column: str, cells: Sequence[str]) -> None:
        self._column = column
        self._unread: list[tuple[int, str]] = []
        self._zoneless = False
        dates = [date for cell in cells if cell[:4].count("/") and (date := _DATE.fullmatch(cell))]
        day_first, month_first = (any(int(date[at]) > 12 for date in dates) for at in (1, 3))
        self._day_first = day_first if day_first != month_first else None

    def read(self, cell: str, line: int) -> int | None:
        try:
            date = _DATE.fullmatch(cell)
            seconds = self._date(date) if date else _epoch(cell)
        except (ValueError, OverflowError, OSError):
            seconds = None
        if seconds is None or not 0 < seconds < _LATEST_S:
            self._unread.append((line, cell))
            return None
        return round(seconds * NS_PER_S)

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

    def _date(self, date: re.Match[str]) -> Decimal | None:
        first, mark, second, third, hour, minute, sec, fraction, half, zone = date.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        elif len(third) != 4 or (mark == "/" and self._day_first is None and int(first) != int(second)):
            return None
        else:
            day, month, year = (
                (first, second, third) if mark != "/" or self._day_first else (second, first, third)
            )
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        moment = datetime(int(year), int(month), int(day), hours, int(minute), int(sec), tzinfo=_zone(zone))
        self._zoneless |= not zone
        return int(moment.timestamp()) + Decimal(f"0.{fraction or 0}")


def _zone(text: str | None) -> timezone | None:
    if not text or text[0] not in "+-":
        return timezone.utc if text else None
    offset = timedelta(hours=int(text[1:3]), minutes=int(text[3:].lstrip(":") or 0))
    return timezone(-offset if text[0] == "-" else offset)


def _epoch(cell: str) -> Decimal | None:
    """Seconds or milliseconds since 1970. Not ``1.7E+12``, which has lost the hour."""
    if grouped := re.match(r"\d{1,3}([.,'\s])", cell):
        cell = cell.replace(grouped[1], "")
    if not _EPOCH.fullmatch(cell := cell.replace(",", ".")):
        return None
    return Decimal(cell) if Decimal(cell) < _SECONDS_BELOW else Decimal(cell) / 1000
