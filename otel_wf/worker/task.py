"""One task from its start to its end, and which task the calling code belongs to."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING

from otel_wf.base.guard import guard
from otel_wf.base.threads import no_fork
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.conventions.environment import PARENT_VARIABLE
from otel_wf.recording import journal
from otel_wf.recording.curve import thinned
from otel_wf.recording.span import Span, Value, known
from otel_wf.recording.usage import Usage
from otel_wf.worker.progress import Progress
from otel_wf.worker.scope import TRACEPARENT, TaskScope
from otel_wf.worker.seams import PATCHES
from otel_wf.worker.usage import system
from otel_wf.worker.usage.sampler import Sampler
from otel_wf.worker.worker import Worker

if TYPE_CHECKING:
    from otel_wf.shell.launch import Launch
    from otel_wf.worker.command import Command
    from otel_wf.worker.failures import Failures

# Given the module and function that start a command: is it the user's? None asks that one's caller.
CallerRule = Callable[[str, str], bool | None]

_MOST_FINGERPRINTED = 8
running: list[Task] = []
_last_end_ns = 0
_lock = threading.RLock()
_here: ContextVar[Task | None] = ContextVar("otel_wf_task", default=None)


def current_task() -> Task | None:
    """Return this thread's task. A job's own threads belong to the task that has the process."""
    if (here := _here.get()) in running:
        return here
    owners = [task for task in running if task.owns_process]
    return owners[0] if len(owners) == 1 else None


class Task(TaskScope):
    """Begins when it is made. ``end`` must follow. The standard library is patched only in between.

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
        is_users: CallerRule = lambda module, function: True,
        joins: bool = False,
        measured_pid: int | None = None,
    ) -> None:
        saves_nothing = worker.assignment.export[0] == "off" or None
        span = span.with_attributes({attr.TASK_FOLDER: scratch, journal_only.SAVES_NOTHING: saves_nothing})
        worker.remember_environment()
        if not joins:
            worker.write(journal.Draft(span))
            worker.channel.hurry()
        super().__init__(worker, span, scratch, owns_process, propagate, measured_pid)
        self.in_fork = joins
        self.has_neighbours = _have_tasks_overlapped
        worker.tasks_begun += 1
        self.is_users = is_users
        self.before_finish: Callable[[Command], None] = lambda command: None  # Before any of it is saved.
        self.commands: dict[str, Command] = {}  # The open ones, by span ID.
        self.unreaped: dict[int, Command] = {}  # By PID.
        self.last_command: Command | None = None  # The latest that succeeded.
        self._provisional: list[Command] = []  # Tools that exited well. The engine may yet miss an output.
        self._failures: Failures | None = None
        self._started: dict[str, Launch] = {}  # By name, for fingerprints of their programs.
        self.sets_traceparent = propagate and owns_process and not running and not joins
        self.progress = Progress(self)
        self.sampler = Sampler(self.meter, self._report, runs=not joins)
        variables = {TRACEPARENT: span.ref.traceparent}
        if scratch:  # So that a workflow that it starts is not recorded among its files.
            variables[PARENT_VARIABLE] = worker.assignment.folder
        self._variables = variables if self.sets_traceparent else {}
        self._variables_before = {name: os.environ[name] for name in self._variables if name in os.environ}
        os.environ.update(self._variables)
        with _lock:
            PATCHES.apply()
            running.append(self)
            for each in running if len(running) > 1 else ():
                each.meter.share_process()
        _here.set(self)

    @property
    def has_failures(self) -> bool:
        return self._failures is not None and not self.in_fork

    @property
    def _last_success_ns(self) -> int:
        return self.last_command.span.start_ns if self.last_command else 0

    def annotate(self, attributes: Mapping[str, Value | None]) -> None:
        self.span = self.span.with_attributes(attributes)
        self.worker.write(journal.Draft(self.span))

    def command_started(self, command: Command, pid: int | None) -> None:
        command.started(pid)
        self.commands[command.span.span_id] = command
        if not command.container and len(self._started) < _MOST_FINGERPRINTED:
            self._started[command.span.name] = command.launch()
        if pid is not None:
            self.unreaped[pid] = command
        if not self.in_fork:
            if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
                self.meter.lose_children()
            self.meter.commands.append(command.meter)
            self.meter.span_ids.add(command.span.span_id)
            self.progress.follow(command)
            self.sampler.look_soon()

    def command_did_not_start(self, command: Command, error: BaseException) -> None:
        command.spawn_error = error
        self.commands[command.span.span_id] = command
        self.finish(command)

    def finish(self, command: Command) -> None:
        """Record a command's end, once the job knows its status or never will."""
        if self.commands.pop(command.span.span_id, None) is None:
            return None
        self.unreaped.pop(command.pid or 0, None)
        if command.relay:
            with system.excluded_from_usage():
                command.relay.finish()
            command.stderr_data = command.relay.tail
        self.before_finish(command)
        if "java" in command.span.name or "-Xmx" in " ".join(command.words) or command.meter.stages:
            self._note_heap(command)
        if command.tool and not self.in_fork:
            with guard("keeping a task's output"), system.excluded_from_usage():
                self.progress.read_last_of_command()
        if not command.close():
            return self._command_failed(command, {})
        if command.may_hide_a_failure():
            with system.excluded_from_usage():
                command.span = self._load_failures().look_inside(command, self._beside())
        self.last_command = command
        self._provisional += [command] if command.tool else []
        record = journal.Draft if command.tool else journal.Final
        return self.worker.write(*map(journal.Final, command.stage_spans()), record(command.span))

    def abandon(self, command: Command) -> None:
        command.look_without_waiting()
        self.finish(command)

    def fail_after_all(self, command: Command, facts: Mapping[str, Value | None]) -> None:
        """Fail a tool that exited well, since the engine has found fault with it."""
        self._provisional.remove(command)
        self._command_failed(command, facts)

    def before_removal(self, paths: Iterable[str]) -> None:
        self._load_failures().before_removal(paths, self._last_success_ns)

    def usage(self, *, running: bool = False) -> Usage:
        usage = self.meter.usage(running=running)
        return usage._replace(input_bytes=self.files.input_bytes, staging_s=self.files.staging_s)

    def continue_in_fork(self) -> None:
        """Go on in a fork, which records its own commands. The parent measures, and ends the task."""
        self.in_fork = True
        self.commands, self.unreaped = {}, {}
        self._failures = None

    def end(self, error: BaseException | None = None) -> None:
        global _last_end_ns
        end_ns = _last_end_ns = time.time_ns()
        with _lock:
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
                if self._was_cut_off(command, error):
                    command.look_without_waiting()
                    command.close()
                    self._command_failed(self.commands.pop(command.span.span_id), {})
                else:
                    self.abandon(command)
        result = {attr.PIPELINE_TASK_RESULT: "success" if error is None else "failure"}
        span = self.span.with_attributes({**self.usage().attributes(), **self.files.attributes(), **result})
        span = span.ended(end_ns, None if error is None else type(error).__name__)
        curve = journal.UsageSoFar(span.span_id, {}, tuple(self.meter.take_points()))
        self.worker.write(curve, *(journal.Final(command.span) for command in self._provisional))
        if error is None and self.last_command and not self.files.engine_reports_inputs:
            with guard("noting a task's outputs"):
                span = span.with_attributes(self._output_facts(self.last_command))
        if self._started:
            with guard("noting a task's programs"):
                span = span.with_attributes({attr.TASK_PROGRAMS: self._fingerprints() or None})
        output: list[journal.Output] = []
        with guard("keeping a task's output"):
            self.worker.write(*(output := self.progress.last_output(failed=error is not None)))
        if error is not None:
            span = span.with_attributes(self.progress.facts)
        if error is not None or self._failures is not None:
            with guard("recording a failure"):
                span = self._load_failures().conclude(span, error, self._last_success_ns)
                for kept in output:  # Saved inputs may have shown a secret.
                    if (lines := list(map(self.worker.redactor.text, kept.lines))) != kept.lines:
                        self.worker.write(kept._replace(lines=lines))
        self.worker.write(journal.Final(span))
        self.worker.channel.hurry()

    def _command_failed(self, command: Command, facts: Mapping[str, Value | None]) -> None:
        is_engines = command.tool and command.interrupted_by is None
        means = {
            journal_only.STATUS_MEANS: journal_only.TASK_FAILS if is_engines else journal_only.JOB_DECIDES
        }
        command.span = command.span.with_attributes({**facts, **self.progress.facts, **means})._replace(
            error="failed"
        )
        self.worker.write(journal.Draft(command.span))
        with system.excluded_from_usage():
            self._load_failures().command_failed(command, self._beside())

    def _output_facts(self, last: Command) -> Mapping[str, Value | None]:
        """Look at the declared outputs, or else at the new files in the last command's words."""
        with no_fork:
            from otel_wf.worker.outputs import output_facts
            from otel_wf.worker.start import start_now
            from otel_wf.worker.watchdog import looked_up

        if self.tool and self.tool.outputs:
            paths = [path for path in self.tool.outputs if path not in self.tool.logs]
        else:
            named = start_now((*last.argv, last.stdout.path or ""), last.cwd, self.scratch).files
            paths = [
                path
                for path in named
                if named[path] != last.start.files.get(path) or path == last.stdout.path
            ]
            logs = last.logs() if paths else []
            paths = [path for path in paths if path not in logs]
        found = looked_up(lambda step: output_facts(paths, step)) if paths else None
        text = self.worker.redactor.text
        return {k: list(map(text, v)) if isinstance(v, list) else v for k, v in (found or {}).items()}

    def _fingerprints(self) -> list[str]:
        with no_fork:
            from otel_wf.worker.programs import fingerprints

        return list(map(self.worker.redactor.text, fingerprints(list(self._started.values()))))

    def _note_heap(self, command: Command) -> None:
        with no_fork:
            from otel_wf.worker.programs import heap_bytes

        programs = (command.words, *(stage.arguments for stage in list(command.meter.stages.values())))
        if (heap := heap_bytes(programs, command.environment)) is not None:
            self.span = self.span.with_attributes({attr.HEAP: max(heap, self.span.integer(attr.HEAP) or 0)})

    def _was_cut_off(self, command: Command, error: BaseException | None) -> bool:
        """True if the job was waiting for it when a signal, such as a scheduler's warning, ended the task."""
        if isinstance(error, KeyboardInterrupt) and len(self.commands) == 1:
            command.interrupted_by = id(error)
        return error is not None and command.interrupted_by is not None and not command.has_exited

    def _beside(self) -> list[Command]:
        return [*self.commands.values(), *filter(None, [self.last_command])]

    def _load_failures(self) -> Failures:
        """Load the code for failures at the first one, so that a healthy task pays nothing for it."""
        if self._failures is None:
            with system.excluded_from_usage(), no_fork:
                from otel_wf.worker.failures import Failures

            self._failures = Failures(self)
        return self._failures

    def _restore_variables(self) -> None:
        for name, value in self._variables.items():
            if os.environ.get(name) == value:
                del os.environ[name]
                if name in self._variables_before:
                    os.environ[name] = self._variables_before[name]

    def _running_in(self, command: Command) -> dict[str, Value]:
        if not command.meter.stages or self.meter.elapsed_s < 0.9:  # A brief task loads nothing for this.
            return {}
        with no_fork:
            from otel_wf.worker.running_programs import running_programs

        return known({attr.RUNNING_PROGRAMS: running_programs(command) or None})

    def _report(self) -> None:
        points = thinned(self.meter.take_points(), 50 if self.meter.elapsed_s < 600 else 1)
        self.progress.look(list(self.commands.values()))
        so_far = {**self.usage(running=True).attributes(), **self.progress.facts}
        readings = [journal.UsageSoFar(self.span.span_id, so_far, tuple(points))]
        for span_id, command in list(self.commands.items()):
            if command.has_vanished():
                self.abandon(command)
            elif command.meter.exit_seen_ns is None:
                so_far = command.meter.usage(running=True).attributes()
                readings.append(journal.UsageSoFar(span_id, {**so_far, **self._running_in(command)}))
        self.worker.write(*readings)
        self.progress.publish_output()
        if self._failures is not None:
            self._failures.release_stdin()


def _have_tasks_overlapped(since_ns: int) -> bool:
    return len(running) > 1 or (bool(running) and _last_end_ns > since_ns)


def _before_fork() -> None:
    for task in running:
        task.has_children = True


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for task in running:
        task.continue_in_fork()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
