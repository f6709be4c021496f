"""One task from its start to its end, and which task the calling code belongs to."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING

from otel_wf.base.guard import guard
from otel_wf.base.threads import loaded_on_first_use, lock_for
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.conventions.environment import PARENT_VARIABLE
from otel_wf.recording import journal
from otel_wf.recording.span import Span, Value, known
from otel_wf.recording.usage import thinned
from otel_wf.worker.output import TaskOutput
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.seams import PATCHES
from otel_wf.worker.usage import system
from otel_wf.worker.usage.task_meter import Sampler
from otel_wf.worker.worker import Worker

# A task that starts no command, does not fail and ends within a second loads none of these.
if TYPE_CHECKING:
    from otel_wf.worker.activity import ActivityMeter
    from otel_wf.worker.command import Command
    from otel_wf.worker.failures import Failures
    from otel_wf.worker.programs import Programs

TRACEPARENT = "TRACEPARENT"
_FIRST_LOOK_S = 0.9
running: list[Task] = []
_last_end_ns = 0
_here: ContextVar[Task | None] = ContextVar("otel_wf_task", default=None)


def current_task() -> Task | None:
    """Return this thread's task. A job's own threads belong to the task that has the process."""
    if (here := _here.get()) in running:
        return here
    owners = [task for task in running if task.owns_process]
    return owners[0] if len(owners) == 1 else None


class Task(TaskScope):
    """Begins when it is made. ``end`` must follow. The standard library is patched only in between.

    Without ``propagate``, commands get no TRACEPARENT. ``is_users`` says, given the module and function that
    start a command, whether it is the user's. None asks that function's caller.
    With ``joins``, this is a child process of a task that has begun, and that its own process will end.
    With ``measured_pid``, that process does the task's work, and this one only records it.
    """

    def __init__(
        self,
        worker: Worker,
        span: Span,
        *,
        scratch: str | None = None,
        owns_process: bool = True,
        propagate: bool = True,
        is_users: Callable[[str, str], bool | None] = lambda module, function: True,
        joins: bool = False,
        measured_pid: int | None = None,
    ) -> None:
        saves_nothing = worker.assignment.export[0] == "off" or None
        span = span.with_attributes({attr.TASK_FOLDER: scratch, journal_only.SAVES_NOTHING: saves_nothing})
        worker.remember_environment()
        if not joins:
            worker.write(journal.Draft(span), at_once=True)
        super().__init__(worker, span, scratch, owns_process, measured_pid)
        self.in_fork = joins
        self.has_neighbours = _have_tasks_overlapped
        worker.tasks_begun += 1
        self.propagate, self.is_users = propagate, is_users
        self.before_finish: Callable[[Command], None] = lambda command: None  # Before any of it is saved.
        self.commands: dict[str, Command] = {}  # The open ones, by span ID.
        self.unreaped: dict[int, Command] = {}  # By PID.
        self.last_command: Command | None = None  # The latest that succeeded.
        self._provisional: list[Command] = []  # Tools that exited well. The engine may yet miss an output.
        self._commands_end_ns = 0
        self.sets_traceparent = propagate and owns_process and not running and not joins
        self.output = TaskOutput(self)
        if not joins:
            self.sampler = Sampler(self.meter, self._report)
        # A workflow that it starts must not be recorded among its files.
        parent = {PARENT_VARIABLE: worker.assignment.folder} if scratch else {}
        self._variables = {TRACEPARENT: span.ref.traceparent, **parent} if self.sets_traceparent else {}
        self._variables_before = {name: os.environ[name] for name in self._variables if name in os.environ}
        os.environ.update(self._variables)
        with lock_for("tasks"):
            PATCHES.apply()
            running.append(self)
            for each in running if len(running) > 1 else ():
                each.meter.share_process()
        _here.set(self)

    @property
    def has_failures(self) -> bool:
        return "failures" in vars(self) and not self.in_fork

    @loaded_on_first_use
    def failures(self) -> Failures:
        from otel_wf.worker.failures import Failures

        return Failures(self)

    @loaded_on_first_use
    def _programs(self) -> Programs:
        with system.excluded_from_usage():
            from otel_wf.worker.programs import Programs

        return Programs(self)

    @loaded_on_first_use
    def _activity_meter(self) -> ActivityMeter:
        from otel_wf.worker.activity import ActivityMeter

        return ActivityMeter(self)

    def annotate(self, attributes: Mapping[str, Value | None]) -> None:
        self.span = self.span.with_attributes(attributes)
        self.worker.write(journal.Draft(self.span))

    def command_started(self, command: Command, pid: int | None) -> None:
        command.started(pid)
        self.commands[command.span.span_id] = command
        if pid is not None:
            self.unreaped[pid] = command
        if not self.in_fork:
            self.meter.children_lost |= signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN
            self.meter.commands.append(command.meter)
            self.meter.span_ids.add(command.span.span_id)
            self.output.follow(command)
            self.sampler.look_soon()

    def finish(self, command: Command, *, is_cut_off: bool = False) -> None:
        """Record a command's end, once the job knows its status or never will."""
        if self.commands.pop(command.span.span_id, None) is None:
            return None
        self.unreaped.pop(command.pid or 0, None)
        if command.relay:
            with system.excluded_from_usage():
                command.relay.finish()
            command.stderr_data = command.relay.tail
        self.before_finish(command)
        self._programs.note_ended(command)
        if command.tool and not self.in_fork:
            with guard("keeping a task's output"), system.excluded_from_usage():
                self.output.read_last_of_tool()
        has_passed = command.close() and not is_cut_off
        self._commands_end_ns = max(self._commands_end_ns, command.span.end_ns or 0)
        if not has_passed:
            return self._command_failed(command, {})
        if command.may_hide_a_failure():
            with self.work_on_a_failure():
                command.span = self.failures.look_inside(command, self._beside())
        self.last_command = command
        self.last_success_ns = max(self.last_success_ns, command.pipeline()[0].span.start_ns)
        self._provisional += [command] if command.tool else []
        record = journal.Draft if command.tool else journal.Final
        return self.worker.write(*map(journal.Final, command.stage_spans()), record(command.span))

    def abandon(self, command: Command, error: BaseException | None = None) -> None:
        """Finish a command without waiting. It fails if the task's ``error`` ended a wait for it."""
        if isinstance(error, KeyboardInterrupt) and len(self.commands) == 1:
            command.interrupted_by = id(error)
        is_cut_off = error is not None and command.interrupted_by is not None and not command.has_exited
        command.look_without_waiting()
        self.finish(command, is_cut_off=is_cut_off)

    def fail_after_all(self, command: Command, facts: Mapping[str, Value | None]) -> None:
        """Fail a tool that exited well, since the engine has found fault with it."""
        self._provisional.remove(command)
        self._command_failed(command, facts)

    def end(self, error: BaseException | None = None) -> None:
        global _last_end_ns
        end_ns = _last_end_ns = time.time_ns()
        if error is not None and not self.commands:  # Saving a failure's inputs is no part of its duration.
            end_ns = max(end_ns - self.held_up_ns, self._commands_end_ns)
        with lock_for("tasks"):
            running.remove(self)
            if not running:
                PATCHES.undo()
        if _here.get() is self:
            _here.set(None)
        if self.in_fork:
            return
        self._restore_variables()
        self.sampler.stop()
        with guard("measuring a task"):
            if self.commands_begun:
                with system.excluded_from_usage():
                    self.meter.find_daemons()
            self.meter.finish()
        for command in list(self.commands.values()):
            with guard("closing a command"):
                self.abandon(command, error)
        result = {attr.PIPELINE_TASK_RESULT: "success" if error is None else "failure"}
        span = self.span.with_attributes({**self.meter.usage().attributes(), **self.files.usage(), **result})
        span = span.ended(end_ns, None if error is None else type(error).__name__)
        curve = journal.UsageSoFar(span.span_id, {}, tuple(self.meter.take_points()))
        self.worker.write(curve, *(journal.Final(command.span) for command in self._provisional))
        with guard("noting a task's outputs and programs"):
            if error is None and self.last_command and not self.files.engine_reports_inputs:
                self.files.outputs = self._programs.outputs(self.last_command)
            span = span.with_attributes(self.files.attributes())
            if self.commands_begun:
                span = span.with_attributes({attr.TASK_PROGRAMS: self._programs.fingerprints() or None})
        output = None
        with guard("keeping a task's output"):
            if output := self.output.last(failed=error is not None):
                self.worker.write(output)
        if error is not None or self.has_failures:
            span = span.with_attributes({} if error is None else self.activity)
            with guard("recording a failure"):
                span = self.failures.conclude(span, error)
                # Saved inputs may have shown a secret.
                if output and (lines := list(map(self.worker.redactor.text, output.lines))) != output.lines:
                    self.worker.write(output._replace(lines=lines))
        self.worker.write(journal.Final(span), at_once=True)

    def _command_failed(self, command: Command, facts: Mapping[str, Value | None]) -> None:
        is_engines = command.tool and command.interrupted_by is None
        means = journal_only.TASK_FAILS if is_engines else journal_only.JOB_DECIDES
        span = command.span.with_attributes({**facts, **command.activity, journal_only.STATUS_MEANS: means})
        command.span = span._replace(error="failed")
        self.worker.write(journal.Draft(command.span))
        with self.work_on_a_failure():
            self.failures.command_failed(command, self._beside())

    def _beside(self) -> list[Command]:
        return [*self.commands.values(), *filter(None, [self.last_command])]

    def _restore_variables(self) -> None:
        for name, value in self._variables.items():
            if os.environ.get(name) == value:
                del os.environ[name]
                if name in self._variables_before:
                    os.environ[name] = self._variables_before[name]

    def _report(self) -> None:
        points = thinned(self.meter.take_points(), 50 if self.meter.elapsed_s < 600 else 1)
        usage = self.meter.usage(running=True)
        if is_long := self.meter.elapsed_s >= _FIRST_LOOK_S:
            self._activity_meter.look([each.span.name for each in list(self.commands.values())], usage.cpu_s)
        so_far = {**usage.attributes(), **self.files.usage(), **self.activity}
        readings = [journal.UsageSoFar(self.span.span_id, so_far, tuple(points))]
        for span_id, command in list(self.commands.items()):
            if command.has_vanished():
                self.abandon(command)
            elif command.meter.exit_seen_ns is None:
                so_far = command.meter.usage(running=True).attributes()
                so_far[attr.RUNNING_PROGRAMS] = (is_long and self._programs.running_in(command)) or None
                readings.append(journal.UsageSoFar(span_id, known(so_far)))
        self.worker.write(*readings)
        # A task that has written nothing is left alone, since its file system may be what it waits on.
        if is_long and self._activity_meter.has_written:
            self.output.publish()
        if self.has_failures:
            self.failures.release_stdin()


def _have_tasks_overlapped(since_ns: int) -> bool:
    return len(running) > 1 or (bool(running) and _last_end_ns > since_ns)


def _before_fork() -> None:
    for task in running:
        task.has_children = True


def _after_fork() -> None:
    """Go on in a fork, which records its own commands. The parent measures, and ends the task."""
    for task in running:
        task.in_fork, task.commands, task.unreaped = True, {}, {}
        vars(task).pop("failures", None)


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
