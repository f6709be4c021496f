"""Sizes and durations, as people type and read them."""

from __future__ import annotations

import re

from otel_wf.errors import UserError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
NS_PER_S = 10**9
SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}  # In the order of D-HH:MM:SS.
NOT_MEASURED = "not measured"

_SIZE = r"(?i)(\d{1,20}(?:\.\d*)?|\.\d+)\s*(?:([kmgtp])(i?))?(?:b|bytes?)?"


def parse_size(text: str) -> int:
    """Bytes in ``32G``, ``32gb`` or ``32 GiB``. As in Toil, G is 10^9 and Gi is 2^30."""
    match = re.fullmatch(_SIZE, text.strip())
    if not match:
        raise UserError(f"{text!r} is not a size; write it like 500M, 32G or 1.5 GiB")
    number, prefix, binary = match.groups()
    scale: int = (1024 if binary else 1000) ** ("kmgtp".index(prefix.lower()) + 1) if prefix else 1
    return int(number) * scale if number.isdigit() else round(float(number) * scale)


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
