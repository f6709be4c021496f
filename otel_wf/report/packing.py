"""Data as the page carries it: compressed, and in letters that cannot end a script element."""

import base64
import gzip
from collections.abc import Sequence

import msgspec

from otel_wf.recording.usage import CurvePoint, thinned

_DIGITS = 5  # Two more than the page shows.
# The kernel counts CPU time in ticks of 10 ms, so a rate over less than this is noise.
_SHORTEST_RATE_S = 0.25


def packed_text(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def packed(value: object) -> str:
    return packed_text(msgspec.json.encode(value).decode())


def rounded(value: float | None) -> float | None:
    """Drop digits that nobody sees, which do not compress. Totals are made earlier, from exact figures."""
    return None if value is None else float(f"{value:.{_DIGITS}g}")


def curve_series(points: Sequence[CurvePoint], most: int, steps: int) -> dict[str, list[float | None]]:
    """Give each measured series as its highest value, and then each point as whole steps of that."""
    kept = thinned(points, most)
    series: dict[str, Sequence[float | None]] = {
        "time": [point.elapsed_s for point in kept],
        "memory": [point.memory_bytes for point in kept],
        "disk": [point.disk_bytes for point in kept],
        "cores": _cores(kept),
        "read": [point.read_bytes for point in kept],
        "written": [point.written_bytes for point in kept],
    }
    found = {}
    for name, values in series.items():
        highest = max((value for value in values if value is not None), default=None)
        if highest is not None:
            scale = steps / highest if highest else 0
            found[name] = [rounded(highest), *(None if v is None else round(v * scale) for v in values)]
    return found


def _cores(points: Sequence[CurvePoint]) -> list[float | None]:
    rates: list[float | None] = []
    since_s = since_cpu_s = 0.0
    for point in points:
        waited_s = point.elapsed_s - since_s
        left_s = points[-1].elapsed_s - point.elapsed_s  # A short remainder joins the stretch before it.
        due = min(waited_s, left_s) >= _SHORTEST_RATE_S or (point is points[-1] and waited_s > 0)
        if point.cpu_s is not None and due:
            rates.append(max(0.0, point.cpu_s - since_cpu_s) / waited_s)
            since_s, since_cpu_s = point.elapsed_s, point.cpu_s
        else:
            rates.append(None)
    return rates
