"""What becomes of a task's failed commands, and of its own failure."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Mapping

from otel_wf.analysis.causes import diagnosed, raised_in
from otel_wf.capture import blame, symptoms
from otel_wf.capture.command import Command
from otel_wf.capture.exceptions import chain_of, exception_facts
from otel_wf.capture.exporting import export_command, export_task, pin_inputs
from otel_wf.capture.task import Task
from otel_wf.capture.usage import system
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.guard import guard
from otel_wf.incidents.pins import Pins
from otel_wf.recording import journal
from otel_wf.recording.records import failure_facts
from otel_wf.recording.span import Span, Value

# A non-zero exit may yet fail the task, so the last few are remembered and their inputs held briefly.
_MOST_SUSPECTS = 64
_PIN_S = 30


class Failures:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._suspects: list[Command] = []
        self._pins: dict[str, tuple[float, Pins]] = {}

    def command_failed(self, command: Command, facts: Mapping[str, Value | None] | None = None) -> None:
        command.span = symptoms.of_command(command)
        _diagnose(command, facts or {})
        signal = command.span.text(attr.SIGNAL)
        if command.tool is not None or signal in causes.CRASH_SIGNALS:
            self._export(command)
        elif signal == "SIGPIPE" or self._task.in_fork:
            self._write_as_handled(command, journal.Final)
            return
        else:
            self._write_as_handled(command, journal.Draft)
            self._pins[command.span.span_id] = (time.monotonic(), pin_inputs(command))
        if self._suspects:
            self._suspects[-1].release_stdin()
        self._suspects.append(command)
        if len(self._suspects) > _MOST_SUSPECTS:
            least = next((c for c in self._suspects[:-1] if not blame.complained(c)), self._suspects[0])
            self._suspects.remove(least)
            self._dismiss(least)

    def fail_after_all(self, command: Command, facts: Mapping[str, Value | None]) -> None:
        """The engine has found fault with a tool that exited well."""
        self._task.provisional.remove(command)
        with system.not_the_tasks():
            self.command_failed(command, facts)

    def release_old_pins(self) -> None:
        for command in list(self._suspects):
            pinned_at, pins = self._pins.get(command.span.span_id, (0, None))
            if time.monotonic() - pinned_at > _PIN_S:
                command.release_stdin()
                if pins is not None:
                    pins.release()

    def conclude(self, span: Span, error: BaseException | None) -> Span:
        """The task's final span, with the cause and the incident if it failed."""
        culprit = error and blame.blamed(error, self._suspects, self._task.last_command)
        for command in self._suspects:
            if command is not culprit:
                self._dismiss(command)
        if error is None:
            return span
        exception = exception_facts(error, self._task.worker.redactor)
        redactor = self._task.worker.redactor
        span = span.with_attributes(exception).with_event("exception", span.end_ns or 0, exception)
        span = span.with_attributes(
            {attr.TASK_FILES: [redactor.text(f) for f in self._task.files.accessed()] or None}
        )
        if not culprit:
            span = diagnosed(
                span.with_attributes(symptoms.of_surroundings(self._task, span, self._task.scratch))
            )
            with guard("exporting a failure's inputs"):
                return span if span.text(attr.CAUSE) == causes.CANCELLED else export_task(self._task, span)
            return span
        if culprit.span.span_id in self._pins:
            timeouts = [e.timeout for e in chain_of(error) if isinstance(e, subprocess.TimeoutExpired)]
            context = {
                attr.TOOL_TIME_LIMIT: timeouts[0] if timeouts and culprit.span.text(attr.SIGNAL) else None,
                attr.JOB_EXIT_REASON: span.text(attr.JOB_EXIT_REASON),
            }
            _diagnose(culprit, context)
            self._export(culprit, exception[attr.EXCEPTION_STACKTRACE])
        span = failure_facts(culprit.span, onto=span)
        if culprit.tool is None and not isinstance(error, subprocess.SubprocessError | OSError):
            # The link between the two is inferred, so let the reader judge it.
            then = f"The task then raised {raised_in(span)}"
            span = span.with_attributes({attr.EVIDENCE: [*span.texts(attr.EVIDENCE), then]})
        return span

    def _export(self, command: Command, exception: str | None = None) -> None:
        _, pins = self._pins.pop(command.span.span_id, (0, None))
        with guard("exporting a failure's inputs"):
            command.span = export_command(command, pins, exception)
        if pins is not None:
            pins.release()
        self._task.worker.write(journal.Final(command.span))
        self._task.worker.channel.hurry()

    def _dismiss(self, command: Command) -> None:
        """The job dealt with it. An exported crash is already final, and stays a failure."""
        _, pins = self._pins.pop(command.span.span_id, (0, None))
        if pins is not None:
            pins.release()
            self._write_as_handled(command, journal.Final)

    def _write_as_handled(self, command: Command, kind: type[journal.Draft | journal.Final]) -> None:
        self._task.worker.write(kind(command.span.with_attributes({attr.HANDLED: True})))


def _diagnose(command: Command, facts: Mapping[str, Value | None]) -> None:
    """The request is for the worker and its command together, so judge their memory together."""
    own_bytes = command.span.integer(attr.RSS_PEAK)
    both_bytes = own_bytes and own_bytes + (
        command.worker_memory.rss_bytes if command.task.owns_process else 0
    )
    judged = diagnosed(command.span.with_attributes({**facts, attr.RSS_PEAK: both_bytes}))
    command.span = judged.with_attributes({attr.RSS_PEAK: own_bytes})
