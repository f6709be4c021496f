"""Writes the facts of a task's failures, and decides one thing: whether to save their inputs now.

``resolve`` tells the causes, and which of the failures the job dealt with.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from otel_wf.base.guard import guard
from otel_wf.base.units import MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, causes, journal_only
from otel_wf.diagnosis.culprit import Culprit
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.incidents.manifest import redacted_launch
from otel_wf.recording import journal
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Stream
from otel_wf.worker.blame import blamed
from otel_wf.worker.command import SMALL_STDIN_BYTES, Command
from otel_wf.worker.exceptions import chain_of, exception_facts
from otel_wf.worker.failed_command import FailedCommand, Log
from otel_wf.worker.gathering import gathered, inputs_of
from otel_wf.worker.kept_inputs import KeptInputs
from otel_wf.worker.lost_stages import unseen_failure
from otel_wf.worker.saving import TaskIncidents
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import Start
from otel_wf.worker.symptoms import examined, examined_task, with_input_faults
from otel_wf.worker.usage import system

# A non-zero exit may yet fail the task, so the last few are remembered, and the very last with their inputs.
_MOST_RECENT = 64
_MOST_WITH_INPUTS = 3
_STDIN_S = 30
_NAME_THEIR_COMMAND = subprocess.SubprocessError | OSError | KeyboardInterrupt
# What a healthy job may have to wait for, when it removes the inputs of a failure that it has dealt with.
_MOST_ON_SUSPICION_BYTES = 256 * MIB


class Failures:
    """A failed command's span stays a draft for as long as the task's exception may yet be about it."""

    def __init__(self, task: TaskScope) -> None:
        self._task = task
        self._incidents = TaskIncidents(task)
        self._recent: dict[str, FailedCommand] = {}  # By span ID, in the order of ending.
        self._drafts: dict[str, KeptInputs] = {}  # For those of them that are not final.
        self._is_suspect = False  # A program has failed where the job could not see it.

    def command_failed(self, command: Command, others: Sequence[Command]) -> None:
        failed = gathered(command, others)
        kept = KeptInputs(failed, command.pipeline()[0].stdin_data)
        command.stdin_data = None
        failed = examined(failed, self._task.worker.redactor, kept.files)
        if self._task.in_fork:
            packed = _packed(failed, self._task.worker.redactor)
            failed = failed._replace(span=failed.span.with_attributes({journal_only.FROM_CHILD: packed}))
        self._remember(failed, kept)
        signal = failed.culprit.signal
        is_tool = failed.span.text(journal_only.STATUS_MEANS) == journal_only.TASK_FAILS
        is_crash = signal in causes.CRASH_SIGNALS
        is_limit = signal in causes.LIMIT_SIGNALS and not failed.span.flag(journal_only.STOPPED_BY_JOB)
        is_shown = signal == signal_in(failed.returncode)
        self._is_suspect |= (is_crash or is_limit) and not is_shown
        if is_tool or is_crash or is_limit:
            failed = with_input_faults(self._saved(failed), self._task.worker.redactor)
        if failed.has_incident or not self._incidents.are_saved:
            kept.release()
        if is_tool or (is_crash and is_shown):
            self._write_final(failed)  # Nothing that the job does next makes it less of a failure.
            self._task.worker.channel.hurry()
        else:
            self._task.worker.write(journal.Draft(self._redacted(failed.span)))

    def look_inside(self, command: Command, others: Sequence[Command]) -> Span:
        """Give the span of a command that has passed. Its task goes on as the engine sees it."""
        failed = examined(gathered(command, others), redactor := self._task.worker.redactor, {})
        if (unseen := unseen_failure(failed)) is None:
            return command.span
        self._is_suspect = True
        losses = [loss._replace(shell=redactor.text(loss.shell)) for loss in unseen.lost_by]
        unseen = unseen._replace(programs=list(map(redactor.text, unseen.programs)), lost_by=losses)
        facts = {
            journal_only.STATUS_MEANS: journal_only.SUCCESS,
            journal_only.UNSEEN_FAILURE: json.dumps(unseen),
        }
        span = failed.span.with_attributes(facts)._replace(error="failed")
        return self._redacted(self._saved(failed._replace(span=span, culprit=Culprit(unseen.programs))).span)

    def before_removal(self, paths: Iterable[str], last_success_ns: int) -> None:
        """Keep the inputs that the job is about to remove, perhaps while its exception rises."""
        holding = {key: kept for key, kept in self._drafts.items() if not kept.is_released}
        error = sys.exc_info()[1] if holding else None
        raised = error and blamed(
            error, [*self._recent.values()], last_success_ns, self._task.worker.redactor
        )
        for path in paths if holding else ():
            for failed, kept in ((self._recent[key], kept) for key, kept in holding.items()):
                if kept.concerns(path, raised=failed is raised):
                    may_be_raised = failed.complained and last_success_ns <= failed.span.start_ns
                    most_bytes = sys.maxsize if failed is raised else may_be_raised * _MOST_ON_SUSPICION_BYTES
                    most_bytes = min(most_bytes, self._incidents.policy.limit_bytes)
                    with system.excluded_from_usage():
                        kept.before_removal(path, most_bytes, self._incidents.set_aside)

    def release_stdin(self, after_s: float = _STDIN_S) -> None:
        """Let go of large data that was given to commands which ended at least this long ago."""
        for key, kept in list(self._drafts.items()):
            if len(kept.stdin_data or "") > SMALL_STDIN_BYTES and (failed := self._recent.get(key)):
                is_old = time.time_ns() - (failed.span.end_ns or 0) >= after_s * NS_PER_S
                kept.stdin_data = None if is_old else kept.stdin_data

    def conclude(self, span: Span, error: BaseException | None, last_success_ns: int) -> Span:
        """Make every failed command final, and give the task's final span."""
        redactor, recent, raised = self._task.worker.redactor, list(self._recent.values()), None
        if error is not None and (raised := blamed(error, recent, last_success_ns, redactor)) is None:
            raised = blamed(error, list(self._failed_in_children()), last_success_ns, redactor)
        for failed in recent:
            if failed is not raised and failed.span.span_id in self._drafts:
                self._write_final(failed)
        try:
            if error is None:
                return span.with_attributes({attr.SUSPECT: self._is_suspect or None})
            files = list(map(redactor.text, self._task.files.accessed()))
            span = span.with_attributes({**exception_facts(error, redactor), attr.TASK_FILES: files or None})
            span = self._raised_for(span, error, raised) if raised else self._raised_alone(span)
            exception = exception_facts(error, redactor)  # Again: saved inputs may have shown a secret.
            return span.with_attributes(exception).with_event("exception", span.end_ns or 0, exception)
        finally:
            self._incidents.tidy_up()

    def _raised_for(self, task: Span, error: BaseException, failed: FailedCommand) -> Span:
        key, reason = failed.span.span_id, task.text(attr.JOB_EXIT_REASON)
        is_inferred = failed.tool is None and not isinstance(error, _NAME_THEIR_COMMAND)
        task = task.with_attributes({journal_only.RAISED_FOR: key, journal_only.IS_INFERRED: is_inferred})
        if key in self._drafts or key not in self._recent:
            limits = (each.timeout for each in chain_of(error) if isinstance(each, subprocess.TimeoutExpired))
            limit_s = next(limits, None) if (failed.returncode or 0) < 0 else None
            facts = {journal_only.RAISED: True, attr.TOOL_TIME_LIMIT: limit_s, attr.JOB_EXIT_REASON: reason}
            failed = failed._replace(span=failed.span.with_attributes(facts))
            self._task.worker.write(
                journal.Draft(failed.span), journal.Draft(task)
            )  # It may be killed in the copy.
            # Ctrl-C needs no incident, but on a node it cannot be told from a scheduler's warning.
            if failed.interrupted_by is None or self._task.worker.assignment.scheduled or reason:
                failed = self._saved(failed, task.text(attr.EXCEPTION_STACKTRACE))
                failed = with_input_faults(failed, self._task.worker.redactor)
            self._write_final(failed)
        return task

    def _raised_alone(self, task: Span) -> Span:
        inputs = inputs_of(self._task)
        task = examined_task(task, inputs, self._task.worker.redactor)
        if earlier := next((each for each in reversed(self._recent.values()) if each.complained), None):
            facts = json.dumps(self._redacted(earlier.span).attributes)
            task = task.with_attributes({journal_only.EARLIER_FAILURE: facts})
        is_interrupt = task.text(attr.EXCEPTION_TYPE) == "KeyboardInterrupt" and not task.text(
            attr.JOB_EXIT_REASON
        )
        if self._incidents.are_saved and not is_interrupt and not self._task.was_stopped:
            with guard("saving a failure's inputs"):
                task, export = self._incidents.linked(task)
                self._incidents.save_task(task, export, inputs)
        return task

    def _remember(self, failed: FailedCommand, kept: KeptInputs) -> None:
        self.release_stdin(after_s=0)
        if len(self._recent) >= _MOST_RECENT:
            least = min(self._recent.values(), key=lambda each: each.complained)
            if least.span.span_id in self._drafts and not self._task.in_fork:
                self._write_final(least)
            self._drafts.pop(least.span.span_id, None)
            del self._recent[least.span.span_id]
        self._recent[failed.span.span_id], self._drafts[failed.span.span_id] = failed, kept
        for earlier in [each for each in self._drafts.values() if not each.is_released][:-_MOST_WITH_INPUTS]:
            earlier.release()

    def _saved(self, failed: FailedCommand, exception: str | None = None) -> FailedCommand:
        if self._incidents.are_saved and not failed.has_incident:
            span, export = self._incidents.linked(failed.span)
            failed = failed._replace(span=span)
            if kept := self._drafts.get(failed.span.span_id):
                self._recent[failed.span.span_id] = (
                    failed  # Now: a signal may raise as soon as the copy ends.
                )
            with guard("saving a failure's inputs"):
                self._incidents.save_command(failed, export, kept.with_stdin() if kept else {}, exception)
        return failed

    def _write_final(self, failed: FailedCommand) -> None:
        if kept := self._drafts.pop(failed.span.span_id, None):
            kept.release()
        self._task.worker.write(*(journal.Final(self._redacted(s)) for s in (*failed.stages, failed.span)))

    def _redacted(self, span: Span) -> Span:
        """Hide in a command's span what its inputs have shown to be secret since it started."""
        redactor, logs = self._task.worker.redactor, span.texts(journal_only.STAGE_LOGS)
        texts = {name: span.text(name) for name in (attr.STDERR_TAIL, attr.EXCEPTION_MESSAGE)}
        if unseen := span.text(journal_only.UNSEEN_FAILURE):
            *found, line = json.loads(unseen)
            span = span.with_attributes(
                {journal_only.UNSEEN_FAILURE: json.dumps([*found, line and redactor.text(line)])}
            )
        return span.with_attributes(
            {
                **{name: text and redactor.text(text) for name, text in texts.items()},
                attr.COMMAND_ARGS: redactor.arguments(span.texts(attr.COMMAND_ARGS)),
                journal_only.STAGE_LOGS: list(map(redactor.text, logs)) or None,
            }
        )

    def _failed_in_children(self) -> Iterator[FailedCommand]:
        task, worker = self._task, self._task.worker
        if task.has_children:
            state = JournalState(Path(worker.assignment.folder, "journals", worker.journal_name)).read()
            spans = [*state.finals.values(), *state.drafts()]
            for span in sorted(spans, key=lambda span: span.end_ns or 0):
                if (
                    journal_only.FROM_CHILD in span.attributes
                    and span.text(attr.TASK_ID) == task.span.span_id
                ):
                    yield _unpacked(span, task)


def _packed(failed: FailedCommand, redactor: Redactor) -> str:
    """Give what the task's own process needs to save a command that failed in a child process."""
    launch = redacted_launch(failed.launch, redactor)
    return json.dumps([launch[:-1], failed.returncode, failed.start.stamp_ns, failed.culprit, failed.said])


def _unpacked(span: Span, task: TaskScope) -> FailedCommand:
    launch, returncode, stamp_ns, culprit, said = json.loads(span.text(journal_only.FROM_CHILD) or "")
    argv, cwd, executable, environment, *streams = launch
    stdin, stdout, stderr = (Stream(*stream) for stream in streams)
    container = parse_container(argv, cwd)[0]
    launch = Launch(tuple(argv), cwd, executable, environment, stdin, stdout, stderr, container)
    failed = FailedCommand(span, task.span, (launch,), returncode, Start(stamp_ns), inputs_of(task))
    return failed._replace(stderr=Log(span.text(attr.STDERR_TAIL)), culprit=Culprit(*culprit), said=said)
