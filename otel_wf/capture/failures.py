"""What becomes of a task's failed commands, and of its own failure."""

from __future__ import annotations

import re
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping

from otel_wf.analysis.causes import diagnosed, raised_in
from otel_wf.capture import blame, symptoms
from otel_wf.capture.command import Command
from otel_wf.capture.exceptions import chain_of, exception_facts
from otel_wf.capture.kept_inputs import KeptInputs
from otel_wf.capture.saving import save_command, save_task, tidy_up
from otel_wf.capture.task import Task
from otel_wf.capture.usage import system
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.guard import guard
from otel_wf.recording import journal
from otel_wf.recording.records import failure_facts
from otel_wf.recording.span import Span, Value
from otel_wf.units import MIB, NS_PER_S

# A non-zero exit may yet fail the task, so the last few are remembered, and the very last with their inputs.
_MOST_SUSPECTS = 64
_MOST_WITH_INPUTS = 3
_STDIN_S = 30
# What a healthy job may have to wait for, when it removes the inputs of a failure that it has dealt with.
_MOST_ON_SUSPICION_BYTES = 256 * MIB
_LIMIT_SIGNALS = ("SIGKILL", "SIGXCPU", "SIGXFSZ")
_SENDS_SIGNALS = r"(?:^|[\s/;&|(])(?:timeout|kill|pkill|killall)\s"


class Failures:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._suspects: list[Command] = []
        self._undecided: set[Command] = set()  # Those of them that the job may yet deal with.
        self._kept: dict[Command, KeptInputs] = {}

    def command_failed(self, command: Command, facts: Mapping[str, Value | None] | None = None) -> None:
        may_raise = command.tool is None and not self._task.in_fork
        kept = KeptInputs(command)
        command.span = symptoms.of_command(command, kept.files)
        _diagnose(command, facts or {})
        signal = command.span.text(attr.SIGNAL)
        if command.tool is not None or signal in causes.CRASH_SIGNALS:
            self._export(command)
            self._write(journal.Final(command.span))
        elif signal == "SIGPIPE" or not may_raise:
            return self._write(journal.Final(_handled(command)))
        else:
            if signal in _LIMIT_SIGNALS and not self._is_stopped_on_purpose(command):
                self._export(command)
            else:
                self._kept[command] = kept
            self._undecided.add(command)
            self._task.worker.write(journal.Draft(_handled(command)))
        for earlier in list(self._kept)[:-_MOST_WITH_INPUTS]:
            self._kept.pop(earlier).release()
        if self._suspects:
            self._suspects[-1].release_stdin()
        self._suspects.append(command)
        if len(self._suspects) > _MOST_SUSPECTS:
            least = next((c for c in self._suspects[:-1] if not blame.complained(c)), self._suspects[0])
            self._suspects.remove(least)
            self._dismiss(least)
        return None

    def fail_after_all(self, command: Command, facts: Mapping[str, Value | None]) -> None:
        """The engine has found fault with a tool that exited well."""
        self._task.provisional.remove(command)
        with system.excluded_from_usage():
            self.command_failed(command, facts)

    def before_removal(self, paths: Iterable[str]) -> None:
        """The job is about to remove these, perhaps in cleaning up while its exception rises."""
        error, last_success = sys.exc_info()[1], self._task.last_command
        raised_for = blame.blamed(error, self._suspects, last_success) if error and self._kept else None
        for path in paths if self._kept else ():
            for command, kept in list(self._kept.items()):
                if kept.concerns(path, raised=command is raised_for):
                    went_on = last_success is not None and last_success.span.start_ns > command.span.start_ns
                    suspected = blame.complained(command) and not went_on
                    with system.excluded_from_usage():
                        most_bytes = _MOST_ON_SUSPICION_BYTES if suspected else 0
                        kept.before_removal(path, sys.maxsize if command is raised_for else most_bytes)

    def release_old_stdin(self) -> None:
        for command in list(self._suspects):
            if time.time_ns() - (command.span.end_ns or 0) > _STDIN_S * NS_PER_S:
                command.release_stdin()

    def conclude(self, span: Span, error: BaseException | None) -> Span:
        """The task's final span, with the cause and the incident if it failed."""
        culprit = error and blame.blamed(error, self._suspects, self._task.last_command)
        for command in self._suspects:
            if command is not culprit:
                self._dismiss(command)
        try:
            return span if error is None else self._failed(span, error, culprit or None)
        finally:
            tidy_up(self._task)

    def _failed(self, span: Span, error: BaseException, culprit: Command | None) -> Span:
        redactor = self._task.worker.redactor
        exception = exception_facts(error, redactor)
        span = span.with_attributes(exception).with_event("exception", span.end_ns or 0, exception)
        span = span.with_attributes(
            {attr.TASK_FILES: [redactor.text(f) for f in self._task.files.accessed()] or None}
        )
        if not culprit:
            span = diagnosed(
                span.with_attributes(symptoms.of_surroundings(self._task, span, self._task.scratch))
            )
            with guard("exporting a failure's inputs"):
                return span if span.text(attr.CAUSE) == causes.CANCELLED else save_task(self._task, span)
            return span
        if culprit in self._undecided:
            timeouts = [e.timeout for e in chain_of(error) if isinstance(e, subprocess.TimeoutExpired)]
            context = {
                attr.TOOL_TIME_LIMIT: timeouts[0] if timeouts and culprit.span.text(attr.SIGNAL) else None,
                attr.JOB_EXIT_REASON: span.text(attr.JOB_EXIT_REASON),
            }
            _diagnose(culprit, context)
            if attr.INCIDENT_ID not in culprit.span.attributes:
                self._export(culprit, exception[attr.EXCEPTION_STACKTRACE])
            self._write(journal.Final(culprit.span))
        span = failure_facts(culprit.span, onto=span)
        if culprit.tool is None and not isinstance(error, subprocess.SubprocessError | OSError):
            # The link between the two is inferred, so let the reader judge it.
            then = f"The task then raised {raised_in(span)}"
            span = span.with_attributes({attr.EVIDENCE: [*span.texts(attr.EVIDENCE), then]})
        return span

    def _is_stopped_on_purpose(self, command: Command) -> bool:
        """By the job: through Python, ``timeout``, or a ``kill`` beside it."""
        others = filter(None, (*self._task.commands.values(), self._task.last_command))
        beside = (each for each in others if (each.span.end_ns or sys.maxsize) > command.span.start_ns)
        by_another = any(re.search(_SENDS_SIGNALS, " ".join(each.argv)) for each in beside)
        return command.signalled_by_job or by_another or "timeout " in " ".join(command.argv)

    def _export(self, command: Command, exception: str | None = None) -> None:
        kept = self._kept.get(command)
        with guard("exporting a failure's inputs"):
            command.span = save_command(command, kept.files if kept else {}, exception)

    def _write(self, record: journal.Final) -> None:
        self._task.worker.write(record)
        if attr.HANDLED not in record.span.attributes:
            self._task.worker.channel.hurry()

    def _dismiss(self, command: Command) -> None:
        """The job dealt with it. A crash is already final, and stays a failure."""
        if kept := self._kept.pop(command, None):
            kept.release()
        if command in self._undecided:
            self._undecided.remove(command)
            self._write(journal.Final(_handled(command)))


def _handled(command: Command) -> Span:
    return command.span.with_attributes({attr.HANDLED: True})


def _diagnose(command: Command, facts: Mapping[str, Value | None]) -> None:
    """The request is for the worker and its command together, so judge their memory together."""
    own_bytes = command.span.integer(attr.RSS_PEAK)
    both_bytes = own_bytes and own_bytes + (
        command.worker_memory.rss_bytes if command.task.owns_process else 0
    )
    judged = diagnosed(command.span.with_attributes({**facts, attr.RSS_PEAK: both_bytes}))
    command.span = judged.with_attributes({attr.RSS_PEAK: own_bytes})
