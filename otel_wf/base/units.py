"""Sizes and durations, as people type and read them."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from otel_wf.base.errors import UserError

if TYPE_CHECKING:
    from decimal import Decimal

KIB, MIB, GIB = 2**10, 2**20, 2**30
NS_PER_S = 10**9
NOT_MEASURED = "not measured"

_NUMBER = r"[\d.,](?:[\d.,'\s]{0,40}[\d.,])?(?:e[+-]?\d{1,3})?"
_SIZE = rf"({_NUMBER})\s*(?:([kmgtp])(i?))?(?:b|bytes?)?"
_PERIOD = rf"({_NUMBER})\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?)(?![a-z])\s*"
_CLOCK = r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?([0-5]?\d):([0-5]\d(?:[.,]\d{1,9})?)"
_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}  # In the order of D-HH:MM:SS.
# Reads a number's digits. It is told if the unit is too small to have a fraction, and raises ValueError.
ReadNumber = Callable[[str, bool], "Decimal"]


def _plain_number(text: str, is_whole: bool) -> Decimal:
    from decimal import Decimal  # Workers import this module, and parse nothing.

    if not re.fullmatch(r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?", text):
        raise ValueError(text)
    return Decimal(text)


def parse_size(text: str, kilo: int = 1000, number: ReadNumber = _plain_number) -> int:
    """Read ``32G``, ``32gb`` or ``32 GiB`` as bytes. G is 10^9 unless ``kilo`` says otherwise."""
    with contextlib.suppress(ValueError):
        if match := re.fullmatch(_SIZE, text.strip().lower()):
            digits, prefix, binary = match.groups()
            scale: int = (1024 if binary else kilo) ** ("kmgtp".index(prefix) + 1) if prefix else 1
            return round(number(digits, not prefix) * scale)
    raise UserError(f"{text!r} is not a size; write it like 500M, 32G or 1.5 GiB")


def parse_duration(
    text: str, bare: str = "", number: ReadNumber = _plain_number, *, slurm: bool = False
) -> float:
    """Read ``90min``, ``1h 30m`` or ``1-12:00:00`` as seconds. A lone number needs the unit ``bare``.

    ``10:00`` may be hours or minutes, so it is read only as ``slurm`` prints it.
    """
    typed = text.strip().lower()
    typed += bare if re.fullmatch(_NUMBER, typed) else ""
    with contextlib.suppress(ValueError):
        if (clock := re.fullmatch(_CLOCK, typed)) and (slurm or clock[2]):
            parts = (float((part or "0").replace(",", ".")) for part in clock.groups())
            return sum(part * unit for part, unit in zip(parts, _SECONDS_IN.values(), strict=True))
        if 0 < len(typed) < 100 and not re.sub(_PERIOD, "", typed):
            periods = ((number(digits, unit == "ms"), unit) for digits, unit in re.findall(_PERIOD, typed))
            return float(sum(n / 1000 if unit == "ms" else n * _SECONDS_IN[unit[0]] for n, unit in periods))
    raise UserError(f'{text!r} is not a duration; write it like "90m", "2h", "1d 12h" or "1-12:00:00"')


def format_size(size_bytes: float | None) -> str:
    if size_bytes is None:
        return NOT_MEASURED
    value = float(size_bytes)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(value) < 1023.5 or unit == "PiB":
            break
        value /= 1024
    return f"{value:.0f} {unit}" if unit == "B" or abs(value) >= 99.95 else f"{value:.1f} {unit}"


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    if seconds == 0:
        return "0 s"  # Only a clock of whole seconds gives exactly 0, and "0 ms" would claim more.
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def format_hours(hours: float) -> str:
    """Give two digits that tell, down to a hundredth."""
    if 0 < abs(hours) < 0.00995:
        return "<0.01" if hours > 0 else "0"
    if abs(hours) >= 9.95 or not hours:
        return f"{hours:,.0f}"
    return f"{hours:.{1 - math.floor(math.log10(abs(hours)))}f}"


def format_gb_hours(byte_seconds: float) -> str:
    return format_hours(byte_seconds / 1e9 / 3600)


def format_money(amount: float | None) -> str:
    if amount is None:
        return NOT_MEASURED
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else format_hours(amount)


def lower_bound(figure: str) -> str:
    """Mark a figure as a lower bound. One that was too small to show then says nothing of the truth."""
    return "≥ 0" if figure.startswith("<") else f"≥ {figure}"
