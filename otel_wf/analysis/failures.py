"""A run's root failures, grouped over retries and shards."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from otel_wf.analysis.diagnosis import own_lines
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.conventions import spans as kinds
from otel_wf.recording.otlp_json import attribute_mark
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span

_MOST_NAMES = 10


@dataclass(frozen=True)
class FailureGroup:
    step: str
    cause: str
    count: int  # Failed attempts.
    recovered: int  # Those of them whose task succeeded in a later attempt.
    program: str | None
    signal: str | None
    exit_code: int | None
    batch_id: str | None
    host: str | None
    incident: str | None
    trace_id: str
    evidence: tuple[str, ...]
    advice: str
    commands: tuple[str, ...]  # To go on with.
    tasks: tuple[str, ...]  # The first few names.

    @property
    def headline(self) -> str:
        details = [
            self.program,
            self.signal or (None if self.exit_code is None else f"exit {self.exit_code}"),
        ]
        return f"{self.step}: {self.cause}" + (
            f" ({', '.join(filter(None, details))})" if any(details) else ""
        )


def root_failures(recording: Recording) -> list[FailureGroup]:
    """Those that still stand come first, then by time. Ancestors have no failed span to begin with."""
    failed = [span for span in recording.task_spans(failed_only=True) if not span.flag(attr.SECONDARY)]
    runs = sorted(recording.spans(kinds.RUN), key=lambda span: span.start_ns)
    failed += [run for run in runs[-1:] if run.text(attr.CAUSE) == causes.WORKFLOW_ERROR]
    if not failed:
        return []
    failed.sort(key=lambda span: span.end_ns or 0)
    marks = [attribute_mark(attr.RETRIED, True)]
    if any(attr.EMPTY_INPUTS in span.attributes for span in failed):
        marks.append(attribute_mark(attr.TASK_OUTPUTS_EMPTY))
    related = list(recording.spans(kinds.TASK, marks=marks))
    recovered = {span.text(attr.JOB_ID) for span in related if span.end_ns and not span.failed} - {None}
    writers = {file_id: span.name for span in related for file_id in span.texts(attr.TASK_OUTPUTS_EMPTY)}
    groups: dict[tuple[object, ...], list[Span]] = {}
    for span in failed:
        groups.setdefault(_likeness(span), []).append(span)
    found = [_group(spans, recovered, writers) for spans in groups.values()]
    return sorted(found, key=lambda group: (group.recovered == group.count, group.cause == causes.CANCELLED))


def _likeness(span: Span) -> tuple[object, ...]:
    cause = span.text(attr.CAUSE)
    exception = span.text(attr.EXCEPTION_TYPE) if cause == causes.EXCEPTION else None
    details = (attr.STEP, attr.FAILED_PROGRAM, attr.SIGNAL, attr.EXIT_CODE)
    return cause, exception, *(span.attributes.get(name) for name in details)


def _group(spans: list[Span], recovered: set[str | None], writers: Mapping[str, str]) -> FailureGroup:
    standing = [span for span in spans if span.text(attr.JOB_ID) not in recovered]
    # The earliest incidents of a kind are the ones whose inputs were copied.
    example = min(standing or spans, key=lambda span: attr.INCIDENT_ID not in span.attributes)
    return FailureGroup(
        step=example.text(attr.STEP) or example.name,
        cause=example.text(attr.CAUSE) or causes.UNKNOWN,
        count=len(spans),
        recovered=len(spans) - len(standing),
        program=example.text(attr.FAILED_PROGRAM),
        signal=example.text(attr.SIGNAL),
        exit_code=example.integer(attr.EXIT_CODE),
        batch_id=example.text(attr.BATCH_JOB_ID),
        host=example.text(attr.HOST) or example.text(attr.BATCH_NODE),
        incident=example.text(attr.INCIDENT_ID),
        trace_id=example.trace_id,
        evidence=(*example.texts(attr.EVIDENCE), *_empty_inputs(example, writers)),
        advice=example.text(attr.ADVICE) or "",
        commands=tuple(_commands(example)),
        tasks=tuple(dict.fromkeys(span.text(attr.TASK_NAME) or span.name for span in spans))[:_MOST_NAMES],
    )


def _empty_inputs(span: Span, writers: Mapping[str, str]) -> Iterable[str]:
    for name in span.texts(attr.EMPTY_INPUTS)[:3]:
        writer = f"; the task {writers[name]} wrote it" if name in writers else ""
        yield f"The input {os.path.basename(unquote(name))} is empty{writer}."


def _commands(span: Span) -> Iterable[str]:
    incident, store = span.text(attr.INCIDENT_ID), span.text(attr.JOB_STORE)
    if span.text(attr.CAUSE) == causes.NODE_LOST:
        return  # The step was not at fault, so there is nothing to debug.
    if incident and (span.text(attr.INCIDENT_REPLAY) or "").startswith("otel-wf replay"):
        crashed = span.text(attr.CAUSE) in (causes.CRASH, causes.ILLEGAL_INSTRUCTION)
        hidden = attr.CANDIDATES in span.attributes and not (own_lines(span) or span.text(attr.SIGNAL))
        yield f"otel-wf replay {incident}" + (" --gdb" if crashed or hidden else "")
        if crashed:
            yield f"otel-wf pack {incident} -o {incident}.tar.gz"
    elif incident and store:
        pdb = ["--pdb"] if attr.EXCEPTION_TYPE in span.attributes else []
        yield shlex.join(["otel-wf", "debug-job", store, incident, *pdb])
