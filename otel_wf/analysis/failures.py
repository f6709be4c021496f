"""A run's root failures, grouped over retries and shards."""

import os
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from otel_wf.analysis.input_origins import InputOrigins
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of, titled
from otel_wf.recording.span import Span

_MOST_NAMES = 10


class FailedTask(NamedTuple):
    name: str
    label: str | None
    id: str  # Of one of its failed attempts.

    @property
    def title(self) -> str:
        return titled(self.name, self.label)


@dataclass(frozen=True)
class FailureGroup:
    """The failure, the place and the commands are those of one example."""

    step: str
    failure: Failure
    count: int  # Failed attempts.
    recovered: int  # Those of them whose task succeeded in a later attempt.
    latest_ns: int | None
    batch_id: str | None
    host: str | None
    trace_id: str
    commands: tuple[str, ...]  # To go on with.
    tasks: tuple[FailedTask, ...]  # The first few.

    @property
    def headline(self) -> str:
        return f"{self.step}: {self.failure.headline}"


def root_failures(recording: Recording, *, by_path: bool = False) -> list[FailureGroup]:
    """Those that still stand come first, then by time. ``by_path``: commands name incidents so."""
    failed = [span for span in recording.task_spans(failed_only=True) if not span.flag(attr.SECONDARY)]
    runs = sorted(recording.notable_spans(kinds.RUN), key=lambda span: span.start_ns)
    failed += [run for run in runs[-1:] if run.text(attr.CAUSE) == causes.WORKFLOW_ERROR]
    hidden = hidden_crashes(recording)
    retried = (
        (span for span in recording.notable_spans(kinds.TASK) if span.flag(attr.RETRIED)) if failed else ()
    )
    recovered = {span.text(attr.JOB_ID) for span in retried if span.end_ns and not span.failed} - {None}
    groups: dict[tuple[object, ...], list[Span]] = {}
    for span in sorted((*failed, *hidden), key=lambda span: span.end_ns or 0):
        groups.setdefault((span.text(attr.STEP), Failure.of(span.attributes).likeness), []).append(span)
    examples = [_example(spans, recovered) for spans in groups.values()]
    origins = InputOrigins(recording, examples, hidden)
    incidents = recording.folder.incidents if by_path else Path()
    found = [
        _group(*pair, recovered, origins, incidents) for pair in zip(groups.values(), examples, strict=True)
    ]
    return sorted(found, key=lambda g: (g.recovered == g.count, g.failure.cause == causes.CANCELLED))


def hidden_crashes(recording: Recording) -> list[Span]:
    return [span for span in recording.spans(kinds.SUBPROCESS, failed_only=True) if span.flag(attr.HIDDEN)]


def _example(spans: list[Span], recovered: set[str | None]) -> Span:
    """The earliest incidents of a kind are the ones whose inputs were copied."""
    standing = [span for span in spans if span.text(attr.JOB_ID) not in recovered]
    return min(standing or spans, key=lambda span: attr.INCIDENT_ID not in span.attributes)


def _group(
    spans: list[Span], example: Span, recovered: set[str | None], origins: InputOrigins, incidents: Path
) -> FailureGroup:
    failure, facts = Failure.of(example.attributes), Facts.of(example.attributes)
    named = list(islice({title_of(span): span for span in spans}.values(), _MOST_NAMES))
    return FailureGroup(
        step=example.text(attr.STEP) or example.name,
        failure=replace(failure, evidence=(*failure.evidence, *origins.evidence(example))),
        count=len(spans),
        recovered=sum(span.text(attr.JOB_ID) in recovered for span in spans),
        latest_ns=None if example.flag(attr.UNTIMED) else spans[-1].end_ns,
        batch_id=facts.batch_id,
        host=facts.host or facts.batch_node,
        trace_id=example.trace_id,
        commands=tuple(
            failure.next_commands(str(incidents / (failure.incident or "")), _if_kept(facts.job_store))
        ),
        tasks=tuple(
            FailedTask(
                s.text(attr.TASK_NAME) or s.name, s.text(attr.LABEL), s.text(attr.TASK_ID) or s.span_id
            )
            for s in named
        ),
    )


def _if_kept(job_store: str | None) -> str | None:
    """Toil may have deleted it. Where this host does not see the folder above, that is not known."""
    path = Path((job_store or "").removeprefix("file:"))
    return (
        None if path.is_absolute() and os.path.isdir(path.parent) and not os.path.exists(path) else job_store
    )
