"""One task, from its start to its end."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from otel_wf import address_space
from otel_wf.capture import current
from otel_wf.capture.files import TaskFiles
from otel_wf.capture.usage import system
from otel_wf.capture.usage.sampler import Sampler
from otel_wf.capture.usage.task_meter import TaskMeter
from otel_wf.capture.worker import Worker
from otel_wf.conventions import attributes as attr
from otel_wf.guard import guard
from otel_wf.recording import journal
from otel_wf.recording.curve import thinned
from otel_wf.recording.span import Span, Value
from otel_wf.recording.usage import Usage
from otel_wf.settings import PARENT_VARIABLE
from otel_wf.threads import no_fork

if TYPE_CHECKING:
    from otel_wf.capture.command import Command
    from otel_wf.capture.failures import Failures
    from otel_wf.capture.tool import Tool

TRACEPARENT = "TRACEPARENT"
# Given the module and function that start a command: is it the user's? None asks that one's caller.
CallerRule = Callable[[str, str], bool | None]


class Task:
    """Begins when it is made. ``end`` must follow.

    ``scratch`` is a folder that is the task's alone. A task that does not own the process shares it with
    other tasks, and has only its commands' usage. Without ``propagate``, commands get no TRACEPARENT.
    """

    def __init__(
        self,
        worker: Worker,
        span: Span,
        *,
        scratch: str | None = None,
        owns_process: bool = True,
        propagate: bool = True,
        is_users: CallerRule = lambda module, function: True,
    ) -> None:
        self.worker = worker
        self.span = span.with_attributes({attr.TASK_FOLDER: scratch})
        self.scratch = scratch
        self.owns_process = owns_process
        self.propagate = propagate
        self.is_users = is_users
        self.files = TaskFiles(self.span, worker)
        self.tool: Tool | None = None  # Set by an engine while it runs a command that it has prepared.
        self.commands: dict[str, Command] = {}  # The open ones, by span ID.
        self.last_command: Command | None = None  # The latest that succeeded.
        self.unreaped: dict[int, Command] = {}  # By PID.
        self.provisional: list[Command] = []
        self.commands_begun = 0
        self.in_fork = False
        # The IDs and sizes of stored files that the task was given. Asked only if it fails.
        self.unread_inputs: Callable[[], Mapping[str, int | None]] = dict
        self._failures: Failures | None = None
        worker.remember_environment()
        worker.write(journal.Draft(self.span))
        worker.channel.hurry()
        first = not (worker.tasks_begun or worker.shares_history)
        worker.tasks_begun += 1
        self.meter = TaskMeter(scratch, worker.log_path, first_task=first, commands_only=not owns_process)
        self.sets_traceparent = propagate and owns_process and not current.running
        if scratch and (span.number(attr.REQUEST_CORES) or 2) <= 1:
            address_space.take_none()
        self.sampler = Sampler(self.meter, self._report)
        variables = {TRACEPARENT: self.span.ref.traceparent}
        if scratch:  # So that a workflow that it starts is not recorded among its files.
            variables[PARENT_VARIABLE] = worker.assignment.folder
        self._variables = variables if self.sets_traceparent else {}
        self._variables_before = {name: os.environ[name] for name in self._variables if name in os.environ}
        os.environ.update(self._variables)
        current.enter(self)

    @property
    def failures(self) -> Failures:
        """Loaded at the first failure, so that a healthy task pays nothing for it."""
        if self._failures is None:
            with system.excluded_from_usage(), no_fork:
                from otel_wf.capture.failures import Failures

            self._failures = Failures(self)
        return self._failures

    @property
    def has_failures(self) -> bool:
        return self._failures is not None and not self.in_fork

    def annotate(self, attributes: Mapping[str, Value | None]) -> None:
        self.span = self.span.with_attributes(attributes)
        self.worker.write(journal.Draft(self.span))

    def watch(self, command: Command) -> None:
        self.commands[command.span.span_id] = command
        if command.pid is not None:
            self.unreaped[command.pid] = command
        if not self.in_fork:
            if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
                self.meter.lose_children()
            self.meter.commands.append(command.meter)
            self.meter.span_ids.add(command.span.span_id)
            self.sampler.look_soon()

    def usage(self, *, running: bool = False) -> Usage:
        usage = self.meter.usage(running=running)
        return replace(usage, input_bytes=self.files.input_bytes, staging_s=self.files.staging_s)

    def continue_in_fork(self) -> None:
        """A fork records the commands that it starts. The parent measures, and ends the task."""
        self.in_fork = True
        self.commands, self.unreaped = {}, {}
        self._failures = None

    def end(self, error: BaseException | None = None) -> Span:
        end_ns = time.time_ns()
        current.leave(self)
        if self.in_fork:
            return self.span
        self._restore_variables()
        self.sampler.stop()
        with guard("measuring a task"):
            if self.commands_begun:
                with system.excluded_from_usage():
                    self.meter.find_daemons()
            self.meter.finish()
        for command in list(self.commands.values()):
            with guard("closing a command"):
                command.abandon()
        result = {attr.PIPELINE_TASK_RESULT: "success" if error is None else "failure"}
        span = self.span.with_attributes({**self.usage().attributes(), **self.files.attributes(), **result})
        span = span.ended(end_ns, None if error is None else type(error).__name__)
        curve = journal.UsageSoFar(span.span_id, {}, tuple(self.meter.take_points()))
        self.worker.write(curve, *(journal.Final(command.span) for command in self.provisional))
        if error is not None or self._failures is not None:
            with guard("explaining a failure"):
                span = self.failures.conclude(span, error)
        self.worker.write(journal.Final(span))
        self.worker.channel.hurry()
        return span

    def _restore_variables(self) -> None:
        for name, value in self._variables.items():
            if os.environ.get(name) == value:
                del os.environ[name]
                if name in self._variables_before:
                    os.environ[name] = self._variables_before[name]

    def _report(self) -> None:
        points = thinned(self.meter.take_points(), 50 if self.meter.elapsed_s < 600 else 1)
        readings = [
            journal.UsageSoFar(self.span.span_id, self.usage(running=True).attributes(), tuple(points))
        ]
        for span_id, command in list(self.commands.items()):
            if command.has_vanished():
                command.abandon()
            elif command.meter.exit_seen_ns is None:
                readings.append(journal.UsageSoFar(span_id, command.meter.usage(running=True).attributes()))
        self.worker.write(*readings)
        if self._failures is not None:
            self._failures.release_old_stdin()
