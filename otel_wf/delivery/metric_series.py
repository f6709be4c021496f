"""A bounded store of one run's series."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_wf.conventions import attributes as attr, metrics
from otel_wf.conventions.metrics import Metric
from otel_wf.recording.span import Span

MAX_SERIES = 350  # For each metric, before the overflow series.
# These have few values, and totals and alerts depend on them, so an overflow series keeps them.
_CLOSED_LABELS = (metrics.STATUS, metrics.DIRECTION, metrics.SIDE, attr.SPAN_TYPE, attr.CAUSE)

Labels = tuple[str, ...]  # In the order of Metric.labels. Empty for a series of the whole run.


class Exemplar(NamedTuple):
    value: float
    time_ns: int
    trace_id: str
    span_id: str
    round: int


@dataclass(slots=True)
class Series:
    value: float = 0  # For a histogram, its sum.
    running: float = 0  # What a counter's unfinished work has added so far.
    reported: float = 0
    buckets: list[int] = field(default_factory=list)
    exemplar: Exemplar | None = None


class SeriesStore:
    """Takes None for what was not measured, and then makes no series."""

    def __init__(self) -> None:
        self.series: dict[Metric, dict[Labels, Series]] = {metric: {} for metric in metrics.ALL}
        self._round = 0
        for metric in metrics.ALL:
            if metric.kind != "gauge":
                self._find(metric, ())  # Before any step is known, there is a zero to count up from.

    def add(self, metric: Metric, labels: Labels, amount: float | None, span: Span | None = None) -> None:
        if amount is None or not is_amount(amount):
            return
        series = self._find(metric, labels)
        series.value += amount
        if metric.bounds:
            series.buckets[bisect_left(metric.bounds, amount)] += 1
        # The largest of each interval is the one worth a look.
        best = series.exemplar
        if span and (best is None or best.round < self._round or amount >= best.value):
            time_ns = span.end_ns or span.start_ns
            series.exemplar = Exemplar(amount, time_ns, span.trace_id, span.span_id, self._round)

    def add_running(self, metric: Metric, labels: Labels, amount: float | None) -> None:
        if amount is not None and is_amount(amount):
            self._find(metric, labels).running += amount

    def raise_to(self, metric: Metric, labels: Labels, value: float | None) -> None:
        if value is not None and is_amount(value):
            series = self._find(metric, labels)
            series.value = max(series.value, value)

    def replace(self, metric: Metric, values: dict[Labels, float]) -> None:
        self.series[metric] = {labels: Series(value) for labels, value in values.items()}

    def begin_snapshot(self) -> None:
        """Forget what was going on. Its series stay, since Prometheus would keep showing a vanished one."""
        self._round += 1
        for metric, family in self.series.items():
            for series in family.values():
                series.running = 0
                if metric.kind == "level":
                    series.value = 0

    def _find(self, metric: Metric, labels: Labels) -> Series:
        family = self.series[metric]
        if labels not in family and len(family) > MAX_SERIES:
            pairs = zip(metric.labels, labels, strict=True)
            labels = tuple(value if name in _CLOSED_LABELS else metrics.OTHER for name, value in pairs)
        if labels not in family:
            family[labels] = Series(buckets=[0] * (len(metric.bounds) + 1) if metric.bounds else [])
        return family[labels]


def is_amount(value: object) -> bool:
    """True if a figure may be added up. One NaN or negative would spoil a total for good."""
    return isinstance(value, int | float) and 0 <= value < 2**100
