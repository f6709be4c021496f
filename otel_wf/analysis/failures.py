"""A run's root failures, grouped over retries and shards."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.phrases import own_lines
from otel_wf.recording.otlp_json import attribute_mark
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span

_MOST_NAMES = 10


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
    tasks: Mapping[str, str]  # The first few names, each with the ID of a failed attempt.

    @property
    def headline(self) -> str:
        return f"{self.step}: {self.failure.headline}"


def root_failures(recording: Recording, *, by_path: bool = False) -> list[FailureGroup]:
    """Those that still stand come first, then by time. ``by_path``: commands name incidents so."""
    failed = [span for span in recording.task_spans(failed_only=True) if not span.flag(attr.SECONDARY)]
    runs = sorted(recording.spans(kinds.RUN), key=lambda span: span.start_ns)
    failed += [run for run in runs[-1:] if run.text(attr.CAUSE) == causes.WORKFLOW_ERROR]
    if not failed:
        return []
    marks = [attribute_mark(attr.RETRIED, True)]
    if any(attr.EMPTY_INPUTS in span.attributes for span in failed):
        marks.append(attribute_mark(attr.TASK_OUTPUTS_EMPTY))
    related = list(recording.spans(kinds.TASK, marks=marks))
    recovered = {span.text(attr.JOB_ID) for span in related if span.end_ns and not span.failed} - {None}
    writers = {file_id: span.name for span in related for file_id in span.texts(attr.TASK_OUTPUTS_EMPTY)}
    groups: dict[tuple[object, ...], list[Span]] = {}
    for span in sorted(failed, key=lambda span: span.end_ns or 0):
        groups.setdefault((span.text(attr.STEP), Failure.of(span.attributes).likeness), []).append(span)
    incidents = recording.folder.incidents if by_path else Path()
    found = [_group(spans, recovered, writers, incidents) for spans in groups.values()]
    return sorted(found, key=lambda g: (g.recovered == g.count, g.failure.cause == causes.CANCELLED))


def _group(
    spans: list[Span], recovered: set[str | None], writers: Mapping[str, str], incidents: Path
) -> FailureGroup:
    standing = [span for span in spans if span.text(attr.JOB_ID) not in recovered]
    # The earliest incidents of a kind are the ones whose inputs were copied.
    example = min(standing or spans, key=lambda span: attr.INCIDENT_ID not in span.attributes)
    failure, facts = Failure.of(example.attributes), Facts.of(example.attributes)
    names = {span.text(attr.TASK_NAME) or span.name: span.span_id for span in spans}
    return FailureGroup(
        step=example.text(attr.STEP) or example.name,
        failure=replace(failure, evidence=(*failure.evidence, *_empty_inputs(example, writers))),
        count=len(spans),
        recovered=len(spans) - len(standing),
        latest_ns=None if example.flag(attr.UNTIMED) else spans[-1].end_ns,
        batch_id=facts.batch_id,
        host=facts.host or facts.batch_node,
        trace_id=example.trace_id,
        commands=tuple(
            failure.next_commands(
                str(incidents / (failure.incident or "")), facts.job_store, said_why=bool(own_lines(facts))
            )
        ),
        tasks=dict(islice(names.items(), _MOST_NAMES)),
    )


def _empty_inputs(span: Span, writers: Mapping[str, str]) -> Iterable[str]:
    for name in span.texts(attr.EMPTY_INPUTS)[:3]:
        writer = f"; the task {writers[name]} wrote it" if name in writers else ""
        yield f"The input {os.path.basename(unquote(name))} is empty{writer}."
