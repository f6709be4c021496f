"""Failures in groups, for counting and for alerts.

A counter cannot alert on a run's first failure: ``increase()`` needs an earlier sample. So each group also
has a gauge with the time when its latest failure was news, which one sample is enough to judge.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from otel_wf.base.text import one_line
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, causes, metrics, spans as kinds
from otel_wf.delivery.metric_series import Labels, SeriesStore, Vocabulary, label
from otel_wf.diagnosis.failure import rerun_command
from otel_wf.recording.span import Span

HIDDEN = "hidden"  # In place of a span's type, for a crash that its command's status hid.
MAX_GROUPS = 200
_MOST_CAUSES = 32  # More than there are of ours. An imported table may have any.
_MOST_REPLAY_CHARACTERS = 300
_ALERT_LASTS_NS = 15 * 60 * NS_PER_S  # As in alerts.yml.


@dataclass
class _Group:
    ways: Labels = ()  # To the failure that raised the group's latest alert.
    count: int = 0
    ended_ns: int = 0
    news_ns: int = 0
    start: int = -1  # Of the run, in which that failure came.


class FailureGroups:
    """Counts failures by kind. ``alerted`` has how many an endpoint was told of; None means all so far."""

    def __init__(
        self, store: SeriesStore, alerted: Mapping[str, int] | None, sends_text: Callable[[], bool]
    ) -> None:
        self.alerted = dict(alerted or {})
        self.starts = 0
        self._store, self._sends_text = store, sends_text
        self._causes = Vocabulary(_MOST_CAUSES)
        self._groups: dict[Labels, _Group] = {}
        self._history_until_ns = time.time_ns() if alerted is None else 0

    def cause_of(self, span: Span) -> str:
        return self._causes.name(span.text(attr.CAUSE) or causes.UNKNOWN)

    def add(self, span: Span) -> None:
        """Count a failed run, command or task. A job that stands in for a task counts as one."""
        if span.type == kinds.RUN:
            self._note((kinds.RUN, "", "", self.cause_of(span)), span)
        elif span.type != kinds.SUBPROCESS:
            self._add(kinds.TASK, metrics.TASK_FAILURES, span)
            if not span.flag(attr.SECONDARY):
                node = label(span.text(attr.BATCH_NODE) or span.text(attr.HOST))
                self._store.add(metrics.NODE_FAILURES, (node, self.cause_of(span)), 1, span)
        elif not span.flag(attr.HANDLED) and not span.flag(attr.SECONDARY):
            self._add(HIDDEN if span.flag(attr.HIDDEN) else span.type, metrics.SUBPROCESS_FAILURES, span)

    def publish(self, now_ns: int) -> dict[str, int]:
        """Publish the counts, and return them. A failure is news until an endpoint has had it."""
        for key, group in self._groups.items():
            if group.count > self.alerted.get(_name(key), 0):
                group.news_ns = now_ns
        latest = {(*key, *group.ways): group.news_ns / NS_PER_S for key, group in self._groups.items()}
        self._store.replace(metrics.FAILURE_LATEST, latest)
        return {_name(key): group.count for key, group in self._groups.items()}

    def _add(self, kind: str, counter: metrics.Metric, span: Span) -> None:
        program, cause = span.text(attr.FAILED_PROGRAM) or span.text(attr.PROGRAM), self.cause_of(span)
        key: Labels = (kind, label(span.text(attr.STEP) or span.name), label(program), cause)
        if key not in self._groups and len(self._groups) >= MAX_GROUPS:
            key = (kind, metrics.OTHER, metrics.OTHER, cause)
        self._store.add(counter, key[1:], 1, span)
        self._note(key, span)

    def _note(self, key: Labels, span: Span) -> None:
        if span.flag(attr.SECONDARY) or _was_stopped_on_purpose(span):
            return
        group = self._groups.setdefault(key, _Group())
        ended_ns = 0 if span.flag(attr.UNTIMED) else span.end_ns or span.start_ns  # An import made those up.
        if group.start != self.starts or ended_ns - group.ended_ns > _ALERT_LASTS_NS:
            incident = label(incident_id) if (incident_id := span.text(attr.INCIDENT_ID)) else ""
            group.ways = span.trace_id, incident, replay_label(span, self._sends_text())
        group.count, group.start = group.count + 1, self.starts
        group.ended_ns, group.news_ns = max(group.ended_ns, ended_ns), max(group.news_ns, ended_ns)
        if ended_ns < self._history_until_ns and self.alerted.get(_name(key), 0) == group.count - 1:
            self.alerted[_name(key)] = group.count


def replay_label(span: Span, sends_text: bool) -> str:
    """Give the replay command: with its path if that fits, or else as it works in the run's folder."""
    incident, replay = span.text(attr.INCIDENT_ID), span.text(attr.INCIDENT_REPLAY) or ""
    if incident and not (sends_text and replay and one_line(replay, _MOST_REPLAY_CHARACTERS) == replay):
        return str(rerun_command(label(incident)))
    return replay


def _name(key: Labels) -> str:
    return "\t".join(key)


def _was_stopped_on_purpose(span: Span) -> bool:
    """True if it was stopped with its run. A job that was cancelled or preempted still alerts."""
    with_the_run = span.text(attr.JOB_EXIT_REASON) in (kinds.RUN_STOPPED, kinds.LEADER_DIED)
    is_interrupted = span.text(attr.EXCEPTION_TYPE) == "KeyboardInterrupt"
    is_cancelled = span.text(attr.CAUSE) == causes.CANCELLED
    return is_cancelled and (with_the_run or is_interrupted or span.type in (kinds.RUN, kinds.SUBPROCESS))
