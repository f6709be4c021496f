"""What becomes of a task's failed commands, and of its own failure."""

import subprocess
import sys
import time
from collections.abc import Iterable, Sequence

from otel_wf.base.guard import guard
from otel_wf.base.units import MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, causes, journal_only
from otel_wf.diagnosis.culprit import culprit_of, signal_reported_by_sh
from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.rules import diagnose
from otel_wf.recording import journal
from otel_wf.recording.span import Span
from otel_wf.worker import blame, symptoms
from otel_wf.worker.child_commands import failed_in_children, left_to_the_task
from otel_wf.worker.command import Command
from otel_wf.worker.exceptions import chain_of, exception_facts
from otel_wf.worker.kept_inputs import KeptInputs
from otel_wf.worker.lost_stages import is_stopped_on_purpose
from otel_wf.worker.saving import save_command, save_policy, save_task, tidy_up
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.usage import system

# A non-zero exit may yet fail the task, so the last few are remembered, and the very last with their inputs.
_MOST_SUSPECTS = 64
_MOST_WITH_INPUTS = 2  # Beside the one that has just failed.
_STDIN_S = 30
_NAME_THEIR_COMMAND = subprocess.SubprocessError | OSError | KeyboardInterrupt
# What a healthy job may have to wait for, when it removes the inputs of a failure that it has dealt with.
_MOST_ON_SUSPICION_BYTES = 256 * MIB


class Failures:
    """Writes their facts, and saves inputs where those may be needed. ``resolve`` tells the causes."""

    def __init__(self, task: TaskScope) -> None:
        self._task = task
        self._saves = save_policy(task).mode != "off"
        self._suspects: list[Command] = []
        self._undecided: set[Command] = set()  # Those of them that the job may yet deal with.
        self._hiding: set[Command] = set()  # Those of these whose status hides that a stage died.
        self._kept: dict[Command, KeptInputs] = {}

    def command_failed(self, command: Command, beside: Sequence[Command]) -> None:
        kept = KeptInputs(command)
        command.span = symptoms.of_command(command, kept.files, beside)
        signal = culprit_of(Facts.of(command.span.attributes))[1]
        command.lost_its_reader = signal == "SIGPIPE"
        is_told = signal in (command.span.text(attr.SIGNAL), relayed_signal(command.returncode))
        is_limit = signal in causes.LIMIT_SIGNALS and not is_stopped_on_purpose(command, beside)
        if self._task.in_fork:
            command.span = left_to_the_task(command)
        self._suspect(command)
        if command.interrupted_by is None and (command.tool or (signal in causes.CRASH_SIGNALS and is_told)):
            self._save(command)
            self._write_final(command, handled=False)
        elif self._task.in_fork:
            handled = command.span.with_attributes({attr.HANDLED: True})
            self._task.worker.write(journal.Draft(handled))
        else:
            if is_limit or signal in causes.CRASH_SIGNALS:
                self._save(command)
                self._hiding.update([] if is_told else [command])
            elif self._saves:
                self._kept[command] = kept
            self._undecided.add(command)
            self._task.worker.write(journal.Draft(command.span.with_attributes({attr.HANDLED: True})))

    def look_for_hidden_crash(self, command: Command, beside: Sequence[Command]) -> None:
        """In a command that has passed. Its task goes on as the engine sees it."""
        span = symptoms.of_command(command, {}, beside)
        if (facts := Facts.of(span.attributes)).lost_stages or signal_reported_by_sh(facts):
            command.span = span.with_attributes({attr.HIDDEN: True})._replace(error="failed")
            self._save(command)
            self._task.worker.channel.hurry()

    def before_removal(self, paths: Iterable[str], last_success: Command | None) -> None:
        """The job is about to remove these, perhaps in cleaning up while its exception rises."""
        error = sys.exc_info()[1]
        raised_for = blame.blamed(error, self._suspects, last_success) if error and self._kept else None
        for path in paths if self._kept else ():
            for command, kept in list(self._kept.items()):
                if kept.concerns(path, raised=command is raised_for):
                    went_on = last_success is not None and last_success.span.start_ns > command.span.start_ns
                    most_bytes = _MOST_ON_SUSPICION_BYTES if blame.complained(command) and not went_on else 0
                    with system.excluded_from_usage():
                        kept.before_removal(path, sys.maxsize if command is raised_for else most_bytes)

    def release_old_stdin(self) -> None:
        for command in list(self._suspects):
            if time.time_ns() - (command.span.end_ns or 0) > _STDIN_S * NS_PER_S:
                command.release_stdin()

    def conclude(self, span: Span, error: BaseException | None, last_success: Command | None) -> Span:
        """The task's final span."""
        raised_for = None if error is None else blame.blamed(error, self._suspects, last_success)
        if error is not None and raised_for is None and self._task.has_children:
            raised_for = blame.blamed(error, list(failed_in_children(self._task)), last_success)
            if raised_for is not None and attr.INCIDENT_ID not in raised_for.span.attributes:
                self._undecided.add(raised_for)
        for command in self._suspects:
            if command is not raised_for:
                self._dismiss(command)
        try:
            return span if error is None else self._failed(span, error, raised_for)
        finally:
            tidy_up(self._task)

    def _failed(self, span: Span, error: BaseException, command: Command | None) -> Span:
        task, redactor = self._task, self._task.worker.redactor
        exception, files = exception_facts(error, redactor), list(map(redactor.text, task.files.accessed()))
        span = span.with_attributes({**exception, attr.TASK_FILES: files or None})
        span = span.with_event("exception", span.end_ns or 0, exception)
        if command is None:
            span = span.with_attributes(
                symptoms.of_task(task, span, next(filter(blame.complained, reversed(self._suspects)), None))
            )
            if self._saves and diagnose(Facts.of(span.attributes)).cause != causes.CANCELLED:
                with guard("saving a failure's inputs"):
                    span = save_task(task, span)
            return span
        is_inferred = command.tool is None and not isinstance(error, _NAME_THEIR_COMMAND)
        span = span.with_attributes(
            {journal_only.RAISED_FOR: command.span.span_id, journal_only.IS_INFERRED: is_inferred}
        )
        if command in self._undecided:
            limits = [each.timeout for each in chain_of(error) if isinstance(each, subprocess.TimeoutExpired)]
            limit_s = limits[0] if limits and (command.returncode or 0) < 0 else None
            facts = {attr.TOOL_TIME_LIMIT: limit_s, attr.JOB_EXIT_REASON: span.text(attr.JOB_EXIT_REASON)}
            is_stopped = command.interrupted_by is not None
            command.span = command.span.with_attributes(
                {**facts, journal_only.INTERRUPTED: is_stopped or None}
            )
            # Ctrl-C needs no incident, but on a node it cannot be told from a scheduler's warning.
            is_wanted = not is_stopped or task.worker.assignment.scheduled or facts[attr.JOB_EXIT_REASON]
            task.worker.write(journal.Draft(span))  # The process may be killed during the copy.
            if is_wanted:
                self._save(command, span.text(attr.EXCEPTION_STACKTRACE))
            self._write_final(command, handled=False)
        return span

    def _suspect(self, command: Command) -> None:
        for earlier in list(self._kept)[:-_MOST_WITH_INPUTS]:
            self._kept.pop(earlier).release()
        if self._suspects:
            self._suspects[-1].release_stdin()
        self._suspects.append(command)
        if len(self._suspects) > _MOST_SUSPECTS:
            least = next((c for c in self._suspects[:-1] if not blame.complained(c)), self._suspects[0])
            self._suspects.remove(least)
            self._dismiss(least)

    def _save(self, command: Command, exception: str | None = None) -> None:
        if self._saves and attr.INCIDENT_ID not in command.span.attributes:
            kept = self._kept.get(command)
            with guard("saving a failure's inputs"):
                command.span = save_command(command, kept.files if kept else {}, exception)

    def _write_final(self, command: Command, *, handled: bool) -> None:
        span = command.span.with_attributes({attr.HANDLED: handled or None})
        self._task.worker.write(*command.stage_records(), journal.Final(span))
        if not handled:
            self._task.worker.channel.hurry()

    def _dismiss(self, command: Command) -> None:
        """The job dealt with it. A crash is already final, and stays a failure."""
        if kept := self._kept.pop(command, None):
            kept.release()
        if command in self._undecided:
            self._undecided.remove(command)
            command.span = command.span.with_attributes({attr.HIDDEN: command in self._hiding or None})
            self._write_final(command, handled=command not in self._hiding)
