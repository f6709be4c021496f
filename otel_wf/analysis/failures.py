"""A run's root failures, grouped over retries and shards."""

import math
import os
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from otel_wf.analysis.input_origins import input_origins
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord, title_of
from otel_wf.recording.span import Span

_MOST_NAMES = 10


class FailureGroup(NamedTuple):
    """The failure, the place and the commands are those of one example."""

    step: str
    failure: Failure
    count: int  # type: ignore[assignment]  # Failed attempts. It hides the method of tuples.
    recovered: int  # Those of them whose task succeeded in a later attempt.
    latest_ns: int | None
    batch_id: str | None
    host: str | None
    trace_id: str
    commands: tuple[str, ...]  # To go on with.
    tasks: tuple[TaskRecord, ...]  # The first few, each by its last failed attempt.
    batch_log: str | None = None  # The path of the scheduler's log of the job, if the leader saw it.
    ignored: int = 0  # The attempts of jobs whose failure the workflow was told to ignore.

    @property
    def headline(self) -> str:
        return f"{self.step}: {self.failure.headline}"


def root_failures(
    recording: Recording, *, by_path: bool = False, incident: str | None = None
) -> list[FailureGroup]:
    """Group the failures, or only those of one incident: those that stand first, then by time.

    ``by_path`` names incidents by path.
    """
    retried = recording.flagged(kinds.TASK, attr.RETRIED)
    recovered = {span.text(attr.JOB_ID) for span in retried if span.end_ns and not span.failed} - {None}
    # Only a job's last attempt says that it was ignored.
    handled = (span for kind in (kinds.TASK, kinds.JOB) for span in recording.flagged(kind, attr.HANDLED))
    ignored = {span.text(attr.JOB_ID) for span in handled} - {None}
    groups: dict[tuple[object, ...], _Alike] = {}
    for span in (each for each in _roots(recording) if incident in (None, each.text(attr.INCIDENT_ID))):
        key = span.text(attr.STEP), Failure.of(span.attributes).likeness
        alike = groups.get(key) or groups.setdefault(key, _Alike(span))
        job_id = span.text(attr.JOB_ID)
        alike.add(span, is_recovered=job_id in recovered, is_ignored=job_id in ignored)
    incidents = recording.folder.incidents if by_path else Path()
    # A failure that the workflow was told to ignore did not end the run.
    ordered = sorted(groups.values(), key=lambda g: (0 < g.ignored == g.count - g.recovered, g.first_ns))
    origins = input_origins(recording, [alike.example for alike in ordered])
    folders = _work_folders(recording, [alike.example for alike in ordered])
    found = [_group(*each, incidents) for each in zip(ordered, origins, folders, strict=True)]
    rank = {causes.WORKFLOW_ERROR: 0, causes.CANCELLED: 2}  # The first is what ended the run.
    return sorted(found, key=lambda g: (g.recovered == g.count, rank.get(g.failure.cause, 1)))


def _roots(recording: Recording) -> Iterator[Span]:
    yield from (span for span in recording.task_spans(failed_only=True) if not span.flag(attr.SECONDARY))
    runs = sorted(recording.notable_spans(kinds.RUN), key=lambda span: span.start_ns)
    yield from (run for run in runs[-1:] if run.text(attr.CAUSE) == causes.WORKFLOW_ERROR)
    yield from recording.hidden_crashes()


def _work_folders(recording: Recording, failures: list[Span]) -> list[str | None]:
    """Give the folder that the engine keeps for each failure's task. A command stands for a suspect task."""
    ids = {span.text(attr.TASK_ID) for span in failures if span.type == kinds.SUBPROCESS}
    suspects = recording.flagged(kinds.TASK, attr.SUSPECT) if ids else ()
    kept: dict[str | None, str | None] = {
        task.span_id: task.text(attr.WORKING_DIRECTORY) for task in suspects if task.span_id in ids
    }
    return [
        kept.get(span.text(attr.TASK_ID))
        if span.type == kinds.SUBPROCESS
        else span.text(attr.WORKING_DIRECTORY)
        for span in failures
    ]


class _Alike:
    """Takes a group's spans in any order and keeps few, since every job of a run may have failed."""

    def __init__(self, first: Span) -> None:
        self.example, self.count, self.recovered, self.ignored = first, 0, 0, 0
        self.first_ns = self.latest_ns = first.end_ns or 0
        self._rank: tuple[bool, bool, float] = (True, True, math.inf)
        self.tasks: dict[str, tuple[int, Span]] = {}  # By title: its first end, and its last attempt.

    def add(self, span: Span, *, is_recovered: bool, is_ignored: bool) -> None:
        end_ns = span.end_ns or 0
        self.ignored += is_ignored
        self.count, self.recovered = self.count + 1, self.recovered + is_recovered
        self.first_ns, self.latest_ns = min(self.first_ns, end_ns), max(self.latest_ns, end_ns)
        # The earliest incidents of a kind are the ones whose inputs were copied.
        if (rank := (is_recovered, attr.INCIDENT_ID not in span.attributes, end_ns)) < self._rank:
            self.example, self._rank = span, rank
        first_ns, last = self.tasks.get(title := title_of(span), (end_ns, span))
        self.tasks[title] = min(first_ns, end_ns), last if (last.end_ns or 0) > end_ns else span
        if len(self.tasks) > _MOST_NAMES:
            del self.tasks[max(reversed(self.tasks), key=lambda title: self.tasks[title][0])]


def _group(alike: _Alike, origins: list[str], folder: str | None, incidents: Path) -> FailureGroup:
    example = alike.example
    failure, facts = Failure.of(example.attributes), Facts.of(example.attributes)
    if failure.cause == causes.CANCELLED and alike.recovered == alike.count:
        failure = failure._replace(advice="")  # It was to run it again, and that has been done.
    if folder and folder not in " ".join(failure.evidence):  # An import has said what became of it.
        origins = [f"Its work folder is {folder}", *origins]
    incident = str(incidents / (failure.incident or ""))
    earliest = sorted(alike.tasks.values(), key=itemgetter(0))
    return FailureGroup(
        step=example.text(attr.STEP) or example.name,
        failure=failure._replace(evidence=(*failure.evidence, *origins)),
        count=alike.count,
        recovered=alike.recovered,
        latest_ns=None if example.flag(attr.UNTIMED) else alike.latest_ns or None,
        batch_id=facts.batch_id,
        host=facts.host or facts.batch_node,
        trace_id=example.trace_id,
        commands=tuple(failure.next_commands(incident, _if_kept(facts.job_store))),
        tasks=tuple(TaskRecord.of(s)._replace(id=s.text(attr.TASK_ID) or s.span_id) for _, s in earliest),
        batch_log=facts.batch_stderr_path if facts.batch_log_found else None,
        ignored=alike.ignored,
    )


def _if_kept(job_store: str | None) -> str | None:
    """Return the job store unless it is known to be deleted, which takes sight of the folder above."""
    path = Path((job_store or "").removeprefix("file:"))
    is_deleted = path.is_absolute() and os.path.isdir(path.parent) and not os.path.exists(path)
    return None if is_deleted else job_store
