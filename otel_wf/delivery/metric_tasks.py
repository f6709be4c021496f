"""Series for single tasks, from which Grafana makes a table. Only so many get them, to bound their number."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import metrics
from otel_wf.delivery.metric_failures import replay_label
from otel_wf.delivery.metric_series import Labels, SeriesStore, is_amount, label
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span

MOST = {"first": 200, "failed": 200, "record": 100}
_RECORD_MARGIN = 1.05
_REPEATED_S = 600  # After that a live run leaves a task out, until its last export.
_FIGURES = (metrics.LISTED_DURATION, metrics.LISTED_PEAK, metrics.LISTED_REQUEST)


class _Listed(NamedTuple):
    labels: Labels
    ended_s: float
    figures: tuple[float | None, ...]
    since_s: float


class ListedTasks:
    """The first tasks, then those that fail, or take more time or memory than any of their step before."""

    def __init__(self, store: SeriesStore, sends_text: Callable[[], bool]) -> None:
        self._store, self._sends_text = store, sends_text
        self._listed: list[_Listed] = []
        self._counts: Counter[str] = Counter()
        self._records: dict[str, tuple[float, ...]] = {}

    def add(self, span: Span, task: TaskRecord, step: str) -> None:
        figures = (task.duration_s, task.peak_memory_bytes, task.requested_memory_bytes)
        pairs = list(zip((each or 0 for each in figures), self._records.get(step, (0, 0)), strict=False))
        self._records[step] = tuple(max(pair) for pair in pairs)
        is_record = any(figure > record * _RECORD_MARGIN for figure, record in pairs)
        fits = {"failed": span.failed, "first": not task.internal, "record": is_record and not task.internal}
        reason = next((name for name, so in fits.items() if so and self._counts[name] < MOST[name]), None)
        if reason is None:
            return
        self._counts[reason] += 1
        sends_text = self._sends_text()
        sample = (task.label if sends_text else task.label and step) or task.name
        texts = (sample, task.host, task.batch_id, task.partition, task.status, task.cause, task.trace_id)
        described = (label(text) if text else "" for text in texts)
        labels = step, task.id, *described, replay_label(span, sends_text)
        self._listed.append(_Listed(labels, (task.end_ns or 0) / NS_PER_S, figures, time.monotonic()))

    def publish(self, *, everything: bool) -> None:
        shown = [each for each in self._listed if everything or time.monotonic() - each.since_s < _REPEATED_S]
        self._store.replace(metrics.LISTED_END, {each.labels: each.ended_s for each in shown})
        for index, metric in enumerate(_FIGURES):
            known = {each.labels[:2]: each.figures[index] for each in shown}
            self._store.replace(metric, {key: value or 0 for key, value in known.items() if is_amount(value)})
