"""Decides what is worth a message, and words it."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.analysis.activity import is_task
from otel_wf.analysis.failures import root_failures
from otel_wf.analysis.live import LiveView
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.conventions import attributes as attr, causes, outcomes, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.notifications.posting import Message
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Span

_MOST_ITEMS = 5
_STALL_IS_NEWS_AGAIN_NS = 6 * 3600 * NS_PER_S


def kind_of_news(span: Span) -> tuple[object, ...] | None:
    """Return a key that spans with the same news share, or None if a span is worth no message."""
    step = span.text(attr.STEP)
    if span.type == kinds.MARKER:
        return (step, span.start_ns // _STALL_IS_NEWS_AGAIN_NS) if attr.QUIET in span.attributes else None
    if not span.failed or not (is_task(span) or span.flag(attr.HIDDEN)) or span.flag(attr.SECONDARY):
        return None
    failure = Failure.of(span.attributes)
    was_taken_away = span.text(attr.BATCH_OUTCOME) in (outcomes.CANCELLED, outcomes.PREEMPTED)
    if failure.cause == causes.CANCELLED and not was_taken_away:
        return None  # It was stopped with the run, whose end is told.
    exception = failure.exception_type if failure.cause == causes.EXCEPTION else None
    return step, failure.cause, failure.program, failure.signal, failure.reason, exception, failure.hidden


class Wording(NamedTuple):
    folder: RunFolder
    workflow: str
    sends_text: bool

    def of_news(self, spans: Sequence[Span]) -> Message:
        items = [self._stall(s) if s.type == kinds.MARKER else self._failure(s) for s in spans[:_MOST_ITEMS]]
        more = [[f"And {counted(len(spans) - _MOST_ITEMS, 'more kind')}."]] if spans[_MOST_ITEMS:] else []
        has_failed = any(span.failed for span in spans)
        title = f"{self.workflow}: {items[0][0]}" + (f", and {len(spans) - 1:,} more" if spans[1:] else "")
        body = [*items, *more, self._next("why" if has_failed else "status")]
        return Message(one_line(title), _paragraphs(body), "failure" if has_failed else "warning")

    def of_end(self, status: str) -> Message:
        recording = Recording(self.folder)
        state, groups = recording.state(), root_failures(recording)
        lasted = format_duration(((state.ended_ns or state.started_ns) - state.started_ns) / NS_PER_S)
        now = LiveView(recording)
        engines = now.engines_counts[kinds.SUCCEEDED]
        done = f"{counted(now.counts[kinds.SUCCEEDED] - engines, 'task')} succeeded"
        lines = [f"Run {recording.info.id} {status} after {lasted}: {done}."]
        for group in groups[:_MOST_ITEMS]:
            recovered = f", {group.recovered:,} made good by a retry" if group.recovered else ""
            lines.append(f"{one_line(group.headline)}, {counted(group.count, 'attempt')}{recovered}")
        if len(groups) > _MOST_ITEMS:
            lines.append(f"And {counted(len(groups) - _MOST_ITEMS, 'more kind')} of failure.")
        is_clean = not any(group.failure.hidden for group in groups)
        kind = "failure" if status != kinds.SUCCEEDED else "success" if is_clean else "warning"
        body = _paragraphs([lines, self._next("why" if groups else "report")])
        return Message(one_line(f"{self.workflow} {status}"), body, kind)

    def _failure(self, span: Span) -> list[str]:
        failure = Failure.of(span.attributes)
        lines = [f"{span.text(attr.STEP) or span.name}: {failure.headline}", self._place(span)]
        if self.sends_text:
            lines += [*failure.evidence[:3], failure.advice]
            lines += failure.next_commands(failure.incident or "", span.text(attr.JOB_STORE))[:1]
        return lines

    def _stall(self, span: Span) -> list[str]:
        idle = f"{span.text(attr.STEP)}: idle for {format_duration(span.number(attr.QUIET))}"
        waits = (waits_on := span.text(attr.WAITS_ON)) and f"It waits on {waits_on}."
        return [idle, self._place(span), waits or "", f"otel-wf logs {span.text(attr.TASK_ID)}"]

    def _place(self, span: Span) -> str:
        host, job = span.text(attr.HOST) or span.text(attr.BATCH_NODE), span.text(attr.BATCH_JOB_ID)
        task = f"Task {title_of(span)}" if self.sends_text else "One task"  # Its name may hold its sample.
        return task + (f" on {host}" if host else "") + (f", batch job {job}" if job else "")

    def _next(self, command: str) -> list[str]:
        place = f"(with OTEL_WF_DIR={shlex.quote(str(self.folder.path.parent))})" if self.sends_text else ""
        return [f"otel-wf {command} {self.folder.path.name}", place]


def _paragraphs(paragraphs: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(one_line(line, 300) for line in lines if line) for lines in paragraphs)
