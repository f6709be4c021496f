"""Gives one worker's failed spans their ``Failure``. A task and the command that failed it share one.

The rules are imported when a span has failed, since ``exec`` resolves every command that it runs.
"""

import json
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from otel_wf.conventions import attributes as attr, causes, journal_only, spans as kinds
from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import export_span_id, with_incident
from otel_wf.recording.journal import FileRead
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.span import Span, Value

_STDERR_CHARACTERS = 2000
# What a span takes over from the one that it fails for.
_SHARED = (
    *(attr.CAUSE, attr.REASON, attr.EVIDENCE, attr.ADVICE, attr.FAILED_PROGRAM, attr.CANDIDATES),
    *(attr.HANDLED, attr.SECONDARY, attr.HIDDEN, attr.SIGNAL, attr.EXIT_CODE, attr.STDERR_TAIL),
    *(attr.EMPTY_INPUTS, attr.TRUNCATED_INPUTS, attr.INPUT_MAKERS, attr.MISSING_OUTPUT, attr.OUTPUTS_MADE),
    *(attr.SEARCH_PATH, attr.FILE_SYSTEM, attr.TOOL_TIME_LIMIT, attr.NEXT_MEMORY, attr.HOST_CPU),
    *(attr.WRONG_INPUTS, attr.WAITING_ARGS, attr.WORDING, attr.FILES_NEW),
    *(attr.INCIDENT_ID, attr.INCIDENT_URI, attr.INCIDENT_REPLAY, attr.INCIDENT_HAS_COMMAND),
    *(attr.RECENT_CORES, attr.BUSY_FOR, attr.QUIET, attr.STALL_AFTER, attr.WAITS_ON),
)
_KILLED_IN_SAVING = "Its worker was then killed, while the inputs were being saved."


class UnsavedIncident(NamedTuple):
    """An incident that a killed worker's spans name already. The first writer of the recording saves it."""

    task: Span
    command: Span | None
    export: Span
    reads: Sequence[FileRead]


def with_failure(span: Span, failure: Failure) -> Span:
    span = span.without(attr.REASON, attr.NEXT_MEMORY).with_attributes(failure.attributes())
    return span._replace(error=failure.span_status)


def diagnosed(span: Span) -> Span:
    """Give a failed span the cause that its own facts show. In a journal of format 1 it has one already."""
    if not span.failed or attr.CAUSE in span.attributes:
        return span
    from otel_wf.diagnosis.facts import Facts
    from otel_wf.diagnosis.rules import diagnose

    if earlier := span.text(journal_only.EARLIER_FAILURE):
        evidence = diagnose(Facts.of(json.loads(earlier))).evidence
        span = span.with_attributes({journal_only.LET_PASS: "this: " + " ".join(evidence[:2])})
    return with_failure(span, diagnose(Facts.of(span.attributes)))


def judged(command: Span) -> Span:
    """Diagnose a command, and mark it if the job dealt with its failure or could not see it.

    Workers of formats 1 and 2 set those marks themselves, and did not say what a status means.
    """
    means = command.text(journal_only.STATUS_MEANS)
    if means == journal_only.SUCCESS:
        from otel_wf.diagnosis.facts import Facts
        from otel_wf.diagnosis.suspect import UnseenFailure, as_suspect

        unseen = UnseenFailure(*json.loads(command.text(journal_only.UNSEEN_FAILURE) or ""))
        failure = as_suspect(Facts.of(command.attributes), unseen)
        return with_failure(command.with_attributes({attr.HIDDEN: True}), failure)
    found = diagnosed(command)
    if means == journal_only.JOB_DECIDES and not command.flag(journal_only.RAISED):
        signal = found.text(attr.SIGNAL)
        is_shown = signal in (command.text(attr.SIGNAL), relayed_signal(command.integer(attr.EXIT_CODE)))
        is_crash = signal in causes.CRASH_SIGNALS
        is_limit = signal in causes.LIMIT_SIGNALS and not command.flag(journal_only.STOPPED_BY_JOB)
        if (is_crash or is_limit) and not is_shown:
            return diagnosed(command.with_attributes({attr.HIDDEN: True}))
        if not is_crash:  # A crash is a failure, whatever the job does next.
            return found.with_attributes({attr.HANDLED: True})
    return found


def failing_as(failed: Span, *, onto: Span) -> Span:
    """Make a span fail for the same reason as another, and lead to the same incident."""
    shared = {name: failed.attributes.get(name) for name in _SHARED}
    links = tuple(link for link in failed.links if link.type == kinds.EXPORTED_BY and link not in onto.links)
    return onto.with_attributes(shared)._replace(error=failed.error, links=onto.links + links)


def for_recording(span: Span) -> Span:
    stderr = span.text(attr.STDERR_TAIL) or ""
    if len(stderr) > _STDERR_CHARACTERS:
        span = span.with_attributes({attr.STDERR_TAIL: stderr[-_STDERR_CHARACTERS:]})
    return span.without(*journal_only.ALL)


def _was_being_saved(command: Span, drafts: Container[str]) -> bool:
    """True if the worker ended in saving a failed command's inputs, before the job had its status."""
    if command.span_id not in drafts or attr.INCIDENT_ID not in command.attributes:
        return False
    if command.text(journal_only.STATUS_MEANS) == journal_only.JOB_DECIDES:
        return export_span_id(command.span_id) in drafts
    return not (command.flag(attr.HANDLED) or command.flag(attr.HIDDEN))


class WorkerFailures:
    """Changes ``spans`` in place. Those that were closed for a dead worker have failed, with no cause yet."""

    def __init__(self, spans: dict[str, Span]) -> None:
        self._spans, self._reported = spans, dict(spans)
        for span in list(spans.values()):
            if span.type == kinds.SUBPROCESS and attr.CLOSED_BY not in span.attributes:
                self._put(judged(span))

    def of_ended_task(self, task: Span, job_end: Mapping[str, Value | None]) -> None:
        """Diagnose a task that its worker saw fail."""
        from otel_wf.diagnosis.facts import Facts
        from otel_wf.diagnosis.phrases import disk_evidence, who
        from otel_wf.diagnosis.rules import raised_in, reconsidered

        command = self._spans.get(task.text(journal_only.RAISED_FOR) or "")
        task = diagnosed(failing_as(command, onto=task) if command else task)
        task, own = task.with_attributes(job_end), Failure.of(task.attributes)
        facts = Facts.of(task.attributes)
        failure = reconsidered(own, facts)
        if command and failure is not own:
            failure = failure.with_evidence(f"{who(Facts.of(command.attributes))} was running then.")
            self._put(with_failure(command, failure))
        if task.flag(journal_only.IS_INFERRED):  # So that the reader can judge the link between the two.
            failure = failure.with_evidence(f"The task then raised {raised_in(facts)}")
        self._put(with_failure(task, failure.with_evidence(disk_evidence(facts))))

    def of_killed_task(
        self, task: Span, job_end: Mapping[str, Value | None], worker: JournalState
    ) -> UnsavedIncident | None:
        below = [s for s in self._spans.values() if task.span_id in (s.text(attr.TASK_ID), s.parent_id)]
        cut = [span for span in below if attr.CLOSED_BY in span.attributes and span.span_id != task.span_id]
        drafts = {span.span_id for span in worker.drafts()}
        commands = [span for span in below if span.type == kinds.SUBPROCESS]
        unsaved = None
        if failed := next((span for span in commands if _was_being_saved(span, drafts)), None):
            self._put(failed := diagnosed(self._reported[failed.span_id]))
            task = failing_as(failed, onto=task)
            task = task.with_attributes({attr.EVIDENCE: (*task.texts(attr.EVIDENCE), _KILLED_IN_SAVING)})
        else:
            running = (span for span in commands if attr.CLOSED_BY in span.attributes)
            failed = max(running, key=lambda span: span.integer(attr.MEMORY_PEAK) or 0, default=None)
            task = diagnosed(task.with_attributes(job_end))  # The task's figures are the ones that tell.
            if failed:
                program = failed.text(attr.PROGRAM) or failed.name
                task = with_failure(task, Failure.of(task.attributes)._replace(program=program))
                failed = failing_as(task, onto=failed)
            if task.text(attr.CAUSE) != causes.CANCELLED and not task.flag(journal_only.SAVES_NOTHING):
                run, reads = RunFolder(worker.path.parent.parent), worker.files_read.get(task.span_id, ())
                linked, export = with_incident(failed or task, task, run, task.end_ns or 0)
                task, failed = failing_as(linked, onto=task), failed and linked
                unsaved = UnsavedIncident(task, failed, export.ended(export.start_ns), reads)
                self._put(unsaved.export)
        for span in cut:
            is_other = span.type == kinds.SUBPROCESS and (failed is None or span.span_id != failed.span_id)
            self._put(failing_as(task, onto=span).with_attributes({attr.SECONDARY: is_other or None}))
        self._put(task)
        return unsaved

    def as_secondary(self) -> None:
        """Mark these failures as caused by another job's, which the leader knows."""
        for span in [span for span in self._spans.values() if span.failed and not span.flag(attr.HANDLED)]:
            self._put(span.with_attributes({attr.SECONDARY: True}))

    def of_suspect_tasks(self) -> None:
        """Mark each task that passed, though a program in it failed where the job could not see it."""
        hidden = {span.text(attr.TASK_ID) for span in self._spans.values() if span.flag(attr.HIDDEN)}
        for task in filter(None, map(self._spans.get, filter(None, hidden))):
            if task.end_ns is not None and not task.failed:
                self._put(task.with_attributes({attr.SUSPECT: True}))

    def of_stages(self) -> None:
        """Mark as failed each program inside a command that a signal is known to have ended."""
        stages: dict[tuple[str | None, str], list[Span]] = {}
        for span in self._spans.values():
            if span.type == kinds.STAGE:
                stages.setdefault((span.parent_id, span.name), []).append(span)
        for (parent_id, name), alike in stages.items():
            command = self._spans.get(parent_id or "")
            signal = command and command.text(attr.FAILED_PROGRAM) == name and command.text(attr.SIGNAL)
            if command and signal and len(alike) == 1:
                self._put(alike[0].with_attributes({attr.SIGNAL: signal})._replace(error=command.error))

    def _put(self, span: Span) -> None:
        self._spans[span.span_id] = span
