"""A task's curve in few bytes: each series as whole steps of its own highest value, so peaks are kept."""

from collections.abc import Sequence

from otel_wf.recording.curve import thinned
from otel_wf.recording.usage import CurvePoint
from otel_wf.report.packing import rounded

_Steps = list[float | None]  # The highest value, then each point's steps.
# The kernel counts CPU time in ticks of 10 ms, so a rate over less than this is noise.
_SHORTEST_RATE_S = 0.25


def curve_series(points: Sequence[CurvePoint], most: int, steps: int) -> dict[str, _Steps]:
    """Turn points into series, leaving out those that were never measured."""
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
