"""Failures in groups, for counting and for alerts.

A counter cannot alert on a run's first failure: ``increase()`` needs an earlier sample. So each group also
has a gauge with the time of its latest failure, which one sample is enough to judge.
"""

import time

from otel_wf.conventions import attributes as attr, metrics, spans as kinds
from otel_wf.delivery.metric_labels import Vocabulary, label
from otel_wf.delivery.metric_series import Labels, SeriesStore
from otel_wf.diagnosis.failure import Failure, rerun_command
from otel_wf.recording.span import Span
from otel_wf.text import one_line
from otel_wf.units import NS_PER_S

MAX_GROUPS = 200
MAX_CAUSES = 32
MAX_REPLAY_CHARACTERS = 500


class FailureGroups:
    def __init__(self, store: SeriesStore) -> None:
        self._store = store
        self._causes = Vocabulary(MAX_CAUSES)
        self._first: dict[Labels, Labels] = {}
        self._watching_since_ns = time.time_ns()

    def cause_of(self, span: Span) -> str:
        return self._causes.name(Failure.of(span.attributes).cause)

    def add_subprocess(self, span: Span) -> None:
        if not span.flag(attr.HANDLED) and not span.flag(attr.SECONDARY):
            self._add(kinds.SUBPROCESS, metrics.SUBPROCESS_FAILURES, span)

    def add_task(self, span: Span, node: str | None) -> None:
        self._add(kinds.TASK, metrics.TASK_FAILURES, span)
        if not span.flag(attr.SECONDARY):
            self._store.add(metrics.NODE_FAILURES, (label(node), self.cause_of(span)), 1, span)

    def _add(self, kind: str, counter: metrics.Metric, span: Span) -> None:
        program = Failure.of(span.attributes).program or span.text(attr.PROGRAM)
        cause = self.cause_of(span)
        group: Labels = (kind, label(span.text(attr.STEP) or span.name), label(program), cause)
        if group not in self._first and len(self._first) >= MAX_GROUPS:
            group = (kind, metrics.OTHER, metrics.OTHER, cause)
        self._store.add(counter, group[1:], 1, span)
        if not span.flag(attr.SECONDARY):
            first = self._first.setdefault(group, _ways_to(span))
            self._store.raise_to(metrics.FAILURE_LATEST, (*group, *first), self._reported_ns(span) / NS_PER_S)

    def _reported_ns(self, span: Span) -> int:
        """News counts from its arrival, which saving large inputs can delay. History keeps its own time."""
        if span.flag(attr.UNTIMED):
            return 0  # An import made its times up.
        ended_ns = span.end_ns or span.start_ns
        return time.time_ns() if ended_ns >= self._watching_since_ns else ended_ns


def _ways_to(span: Span) -> Labels:
    incident = span.text(attr.INCIDENT_ID)
    if not incident:
        return span.trace_id, "", ""
    replay = span.text(attr.INCIDENT_REPLAY) or ""
    # A command that was cut or altered would not work. The short form does, in the run's folder.
    if not replay or one_line(replay, MAX_REPLAY_CHARACTERS) != replay:
        replay = str(rerun_command(label(incident)))
    return span.trace_id, label(incident), replay
