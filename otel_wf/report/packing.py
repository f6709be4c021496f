"""Data as the page carries it: compressed, and in letters that cannot end a script element."""

import base64
import gzip
import json
import math

_DIGITS = 5  # Two more than the page shows.


def packed_text(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def packed(value: object) -> str:
    return packed_text(json.dumps(value, separators=(",", ":"), allow_nan=False))


def rounded(value: float | None, digits: int = _DIGITS) -> float | None:
    """Drop digits that nobody sees, which do not compress. Totals are made earlier, from exact figures."""
    if value is None or not math.isfinite(value):
        return None
    short = float(f"{value:.{digits}g}")
    return int(short) if short.is_integer() else short
