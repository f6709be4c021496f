"""One run's series, with their number and their labels bounded, and the SDK's metric data made of them."""

import hashlib
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any

from opentelemetry.sdk.metrics import Exemplar, export as sdk

from otel_wf.base.text import for_terminal
from otel_wf.conventions import attributes as attr, metrics
from otel_wf.conventions.metrics import Metric
from otel_wf.recording.span import Attributes, Span

# Together these keep a request under gRPC's usual 4 MiB.
MAX_LABEL_BYTES = 100
MAX_SERIES = 350  # For each metric, before the overflow series.
# These have few values, and totals and alerts depend on them, so an overflow series keeps them.
_CLOSED_LABELS = (metrics.STATUS, metrics.DIRECTION, metrics.SIDE, attr.SPAN_TYPE, attr.CAUSE)
_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE

Labels = tuple[str, ...]  # In the order of Metric.labels. Empty for a series of the whole run.


@lru_cache(maxsize=1024)
def label(text: str | None) -> str:
    """Make a label's value: one line of valid UTF-8. Long names that differ only at the end stay apart."""
    if not text:
        return metrics.NONE
    encoded = for_terminal(text).replace("\n", "\\n").replace("\t", "\\t").encode()
    if len(encoded) <= MAX_LABEL_BYTES:
        return encoded.decode()
    ending = "..." + hashlib.sha256(encoded).hexdigest()[:8]
    return encoded[: MAX_LABEL_BYTES - len(ending)].decode(errors="ignore") + ending


class Vocabulary:
    """The first ``limit`` values of a label keep their names."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._names: set[str] = set()

    def name(self, text: str | None) -> str:
        name = label(text)
        if len(self._names) < self._limit:
            self._names.add(name)
        return name if name in self._names else metrics.OTHER

    def early_name(self, text: str | None) -> str | None:
        """Name work that has not ended, or give None if its name must wait until then.

        A restart replays only what has ended, and has to arrive at the same names. So the last half of
        the places go in the order of ending.
        """
        undecided = self._limit // 2 <= len(self._names) < self._limit and label(text) not in self._names
        return None if undecided else self.name(text)


@dataclass(slots=True)
class Series:
    value: float = 0  # For a histogram, its sum.
    running: float = 0  # What a counter's unfinished work has added so far.
    reported: float = 0
    buckets: list[int] = field(default_factory=list)
    exemplar: tuple[float, Span] | None = None  # An amount, and the span that added it.
    to_beat: float = 0  # The largest amount since the last snapshot, which is the one worth a look.


class SeriesStore:
    """Takes None for what was not measured, and then makes no series."""

    def __init__(self) -> None:
        self.series: dict[Metric, dict[Labels, Series]] = {metric: {} for metric in metrics.ALL}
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
        if span and amount >= series.to_beat:
            series.exemplar, series.to_beat = (amount, span), amount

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
        for metric, family in self.series.items():
            for series in family.values():
                series.running = series.to_beat = 0
                if metric.kind == "level":
                    series.value = 0

    def for_sdk(self, run: Attributes, start_ns: int, now_ns: int) -> list[sdk.Metric]:
        """Give every metric that has a series. ``run`` has the labels that all series share."""
        made = []
        for metric, family in self.series.items():
            if points := [_point(metric, *each, run, start_ns, now_ns) for each in family.items()]:
                made.append(sdk.Metric(metric.name, metric.description, metric.unit, _data(metric, points)))
        return made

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


def _point(
    metric: Metric, labels: Labels, series: Series, run: Attributes, start_ns: int, now_ns: int
) -> Any:
    named, exemplars = dict(run), []
    named.update(filter(itemgetter(1), zip(metric.labels, labels, strict=False)))  # Without empty labels.
    if series.exemplar:
        amount, span = series.exemplar
        time_ns = max(0, min(span.end_ns or span.start_ns, now_ns))
        exemplars = [Exemplar({}, float(amount), time_ns, int(span.span_id, 16), int(span.trace_id, 16))]
    if metric.kind == "histogram":
        counts = sum(series.buckets), series.value, tuple(series.buckets), metric.bounds
        return sdk.HistogramDataPoint(named, start_ns, now_ns, *counts, None, None, exemplars)
    # Between a task's last reading and the arrival of its span, it is in neither part.
    series.reported = max(series.reported, series.value + series.running)
    value = series.reported if metric.kind == "counter" else series.value
    return sdk.NumberDataPoint(named, start_ns, now_ns, float(value), exemplars)


def _data(metric: Metric, points: list[Any]) -> sdk.Gauge | sdk.Histogram | sdk.Sum:
    if metric.kind == "histogram":
        return sdk.Histogram(points, _CUMULATIVE)
    return sdk.Sum(points, _CUMULATIVE, is_monotonic=True) if metric.kind == "counter" else sdk.Gauge(points)
