"""A task's curve, bounded however long the task runs."""

from collections.abc import Sequence

from otel_wf.recording.usage import CurvePoint

MOST_POINTS = 400


def merge(earlier: CurvePoint, later: CurvePoint) -> CurvePoint:
    """Make one point of two, with the higher levels of both."""
    return later._replace(
        memory_bytes=_higher(earlier.memory_bytes, later.memory_bytes),
        disk_bytes=_higher(earlier.disk_bytes, later.disk_bytes),
    )


def thinned(points: Sequence[CurvePoint], most: int = MOST_POINTS) -> list[CurvePoint]:
    """Keep at most ``most`` points, spread evenly in time, with the peaks and the final totals."""
    ordered = sorted(points, key=lambda point: point.elapsed_s)
    if len(ordered) <= most:
        return ordered
    width_s = (ordered[-1].elapsed_s or 1.0) / most
    buckets: dict[int, CurvePoint] = {}
    for point in ordered:
        index = min(int(point.elapsed_s / width_s), most - 1)
        buckets[index] = merge(buckets[index], point) if index in buckets else point
    return list(buckets.values())


def _higher(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else max(first, second)
