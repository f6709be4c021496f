"""Writes the facts of a task's failures, and decides one thing: whether to save their inputs now.

``resolve`` tells the causes, and which of the failures the job dealt with.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from otel_wf.base.guard import guard
from otel_wf.base.quiet_files import tail_text
from otel_wf.base.threads import lock_for
from otel_wf.base.units import MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, causes, journal_only
from otel_wf.diagnosis.culprit import Culprit
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.suspect import UnseenFailure
from otel_wf.incidents.from_spans import incident_of
from otel_wf.incidents.host import this_host
from otel_wf.incidents.manifest import redacted_launch
from otel_wf.recording import journal
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.span import Attributes, Span
from otel_wf.redaction import Redactor
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Stream
from otel_wf.worker.blame import blamed
from otel_wf.worker.command import SMALL_STDIN_BYTES, Command
from otel_wf.worker.exceptions import chain_of, exception_facts
from otel_wf.worker.failed_command import FailedCommand, Log, StartError, TaskInputs
from otel_wf.worker.inputs import find_for_command, find_for_task
from otel_wf.worker.lost_stages import unseen_failure
from otel_wf.worker.saver import incident_of_command
from otel_wf.worker.saving import HeldFailure, TaskIncidents
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import Start
from otel_wf.worker.symptoms import examined, examined_task, with_input_faults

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
        self._task, self._worker, self._redactor = task, task.worker, task.worker.redactor
        self._recent: list[HeldFailure] = []  # In the order of ending.

    def command_failed(self, command: Command, others: Sequence[Command]) -> None:
        held = HeldFailure(_gathered(command, others), command.pipeline()[0].stdin_data)
        held.keep_small_files()
        command.stdin_data = None
        held.failed = failed = examined(held.failed, self._redactor, held.files)
        if self._task.in_fork:
            held.failed = failed.with_attributes({journal_only.FROM_CHILD: _packed(failed, self._redactor)})
        self._remember(held)
        signal = failed.culprit.signal
        is_tool = failed.span.text(journal_only.STATUS_MEANS) == journal_only.TASK_FAILS
        is_crash = signal in causes.CRASH_SIGNALS
        is_limit = signal in causes.LIMIT_SIGNALS and not failed.span.flag(journal_only.STOPPED_BY_JOB)
        if is_tool or is_crash or is_limit:
            self._save(held)
            held.failed = with_input_faults(held.failed, self._redactor)
        if held.failed.has_incident or not self._saves:
            held.release()
        if is_tool or (is_crash and signal == signal_in(failed.returncode)):
            self._write_final(held, at_once=True)  # It is a failure, whatever the job does next.
        else:
            self._worker.write(journal.Draft(self._redacted(held.failed.span)))

    def look_inside(self, command: Command, others: Sequence[Command]) -> Span:
        """Give the span of a command that has passed. Its task goes on as the engine sees it."""
        passed = examined(_gathered(command, others), self._redactor, {})
        if (unseen := unseen_failure(passed)) is None:
            return command.span
        losses = [loss._replace(shell=self._redactor.text(loss.shell)) for loss in unseen.lost_by]
        unseen = unseen._replace(programs=list(map(self._redactor.text, unseen.programs)), lost_by=losses)
        span = passed.span.with_attributes({journal_only.STATUS_MEANS: journal_only.SUCCESS})
        span = self._with_unseen(span._replace(error="failed"), unseen)
        self._save(held := HeldFailure(passed._replace(span=span, culprit=Culprit(unseen.programs))))
        return self._redacted(self._with_unseen(held.failed.span, unseen))

    def before_removal(self, paths: Iterable[str]) -> None:
        """Keep the inputs that the job is about to remove, perhaps while its exception rises."""
        holding, task = [each for each in self._recent if not each.is_released], self._task
        raised = self._blamed(sys.exc_info()[1], self._recent) if holding else None
        for path, held in itertools.product(paths if holding else (), holding):
            if held.concerns(path, raised=held is raised):
                may_be_raised = held.failed.complained and task.last_success_ns <= held.failed.span.start_ns
                most_bytes = sys.maxsize if held is raised else may_be_raised * _MOST_ON_SUSPICION_BYTES
                with task.work_on_a_failure():
                    held.before_removal(path, most_bytes, TaskIncidents(task))

    def release_stdin(self, after_s: float = _STDIN_S) -> None:
        """Let go of large data that was given to commands which ended at least this long ago."""
        for held in list(self._recent):
            is_old = time.time_ns() - (held.failed.span.end_ns or 0) >= after_s * NS_PER_S
            if is_old and len(held.stdin_data or "") > SMALL_STDIN_BYTES:
                held.stdin_data = None

    def conclude(self, span: Span, error: BaseException | None) -> Span:
        """Make every failed command final, and give the task's final span."""
        raised = self._blamed(error, self._recent) or self._blamed(error, self._failed_in_children())
        for held in self._recent:
            if held is not raised:
                self._write_final(held)
        try:
            if error is None:
                return span
            files = list(map(self._redactor.text, self._task.files.accessed())) or None
            span = span.with_attributes({**exception_facts(error, self._redactor), attr.TASK_FILES: files})
            span = self._raised_for(span, error, raised) if raised else self._raised_alone(span)
            exception = exception_facts(error, self._redactor)  # Again: saved inputs may have shown a secret.
            return span.with_attributes(exception).with_event("exception", span.end_ns or 0, exception)
        finally:
            TaskIncidents(self._task).tidy_up()

    @property
    def _saves(self) -> bool:
        return self._worker.assignment.export[0] != "off"

    def _blamed(self, error: BaseException | None, among: Iterable[HeldFailure]) -> HeldFailure | None:
        if error is None:
            return None
        among = list(among)
        found = blamed(error, [each.failed for each in among], self._task.last_success_ns, self._redactor)
        return next((each for each in among if each.failed is found), None)

    def _raised_for(self, task: Span, error: BaseException, held: HeldFailure) -> Span:
        failed, key, reason = held.failed, held.failed.span.span_id, task.text(attr.JOB_EXIT_REASON)
        is_inferred = failed.tool is None and not isinstance(error, _NAME_THEIR_COMMAND)
        link: Attributes = {journal_only.RAISED_FOR: key, journal_only.IS_INFERRED: is_inferred}
        task = task.with_attributes(link)
        if not held.is_final:
            limits = (each.timeout for each in chain_of(error) if isinstance(each, subprocess.TimeoutExpired))
            limit_s = next(limits, None) if (failed.returncode or 0) < 0 else None
            facts = {journal_only.RAISED: True, attr.TOOL_TIME_LIMIT: limit_s, attr.JOB_EXIT_REASON: reason}
            held.failed = failed.with_attributes(facts)
            self._worker.write(*map(journal.Draft, (held.failed.span, task)))  # It may be killed in the copy.
            # Ctrl-C needs no incident, but on a node it cannot be told from a scheduler's warning.
            if failed.interrupted_by is None or self._worker.assignment.scheduled or reason:
                self._save(held, task.text(attr.EXCEPTION_STACKTRACE))
                held.failed = with_input_faults(held.failed, self._redactor)
            self._write_final(held)
        return task

    def _raised_alone(self, task: Span) -> Span:
        task = examined_task(task, inputs := _inputs_of(self._task), self._redactor)
        if earlier := next((each.failed for each in reversed(self._recent) if each.failed.complained), None):
            facts = json.dumps(self._redacted(earlier.span).attributes)
            task = task.with_attributes({journal_only.EARLIER_FAILURE: facts})
        is_ctrl_c = task.text(attr.EXCEPTION_TYPE) == "KeyboardInterrupt"
        if self._saves and not self._task.was_stopped and (not is_ctrl_c or task.text(attr.JOB_EXIT_REASON)):
            with guard("saving a failure's inputs"):
                task, export = (incidents := TaskIncidents(self._task)).linked(task)
                find = partial(find_for_task, inputs, self._task.unread_inputs())
                incidents.save(task, export, incident_of(task, task, this_host()), find)
        return task

    def _remember(self, held: HeldFailure) -> None:
        self.release_stdin(after_s=0)
        with lock_for("remembering failures"):  # Or two threads could both forget the same one.
            if len(self._recent) >= _MOST_RECENT:
                self._recent.remove(least := min(self._recent, key=lambda each: each.failed.complained))
                if not self._task.in_fork:
                    self._write_final(least)
            self._recent.append(held)
        for earlier in [each for each in self._recent if not each.is_released][:-_MOST_WITH_INPUTS]:
            earlier.release()

    def _save(self, held: HeldFailure, exception: str | None = None) -> None:
        if self._saves and not held.failed.has_incident:
            span, export = (incidents := TaskIncidents(self._task)).linked(held.failed.span)
            held.failed = failed = held.failed._replace(span=span)  # A signal may raise once the copy ends.
            with guard("saving a failure's inputs"):
                kept = held.with_stdin()
                incident = incident_of_command(failed, kept, this_host(), self._redactor)
                find = partial(find_for_command, failed, kept)
                incidents.save(span, export, incident._replace(exception=exception), find)

    def _write_final(self, held: HeldFailure, *, at_once: bool = False) -> None:
        if not held.is_final:
            held.is_final, held.stdin_data = True, None
            held.release()
            spans = map(self._redacted, (*held.failed.stages, held.failed.span))
            self._worker.write(*map(journal.Final, spans), at_once=at_once)

    def _with_unseen(self, span: Span, unseen: UnseenFailure) -> Span:
        shown = unseen._replace(line=unseen.line and self._redactor.text(unseen.line))
        return span.with_attributes({journal_only.UNSEEN_FAILURE: json.dumps(shown)})

    def _redacted(self, span: Span) -> Span:
        """Hide in a command's span what its inputs have shown to be secret since it started."""
        texts = {name: span.text(name) for name in (attr.STDERR_TAIL, attr.EXCEPTION_MESSAGE)}
        shown = {
            **{name: text and self._redactor.text(text) for name, text in texts.items()},
            attr.COMMAND_ARGS: self._redactor.arguments(span.texts(attr.COMMAND_ARGS)),
            journal_only.STAGE_LOGS: [*map(self._redactor.text, span.texts(journal_only.STAGE_LOGS))] or None,
        }
        return span.with_attributes(shown)

    def _failed_in_children(self) -> Iterator[HeldFailure]:
        task, worker = self._task, self._worker
        if task.has_children:
            state = JournalState(Path(worker.assignment.folder, "journals", worker.journal_name)).read()
            for span in sorted((*state.finals.values(), *state.drafts()), key=lambda span: span.end_ns or 0):
                if span.text(journal_only.FROM_CHILD) and span.text(attr.TASK_ID) == task.span.span_id:
                    yield HeldFailure(_unpacked(span, task))


def _gathered(command: Command, others: Sequence[Command]) -> FailedCommand:
    """Freeze a command. ``others`` are the commands of its task that may have run at the same time."""
    task, pipeline, error = command.task, command.pipeline(), command.spawn_error
    first, own = pipeline[0], command.start
    is_beside = task.owns_process and not task.meter.others  # A monitor is no part of its task.
    facts = {
        attr.RESERVED_MEMORY: task.worker.assignment.reserved_bytes,
        attr.OOM_KILLS: None if task.in_fork else task.meter.usage().oom_kills,
        journal_only.STILL_RUNNING: list(map(task.worker.redactor.text, set(command.meter.running))) or None,
        journal_only.WORKER_RSS: command.worker_memory.rss_bytes if is_beside else None,
    }
    has_neighbours = task.has_neighbours(command.span.start_ns)
    beside = (each for each in others if (each.span.end_ns or sys.maxsize) > command.span.start_ns)
    return FailedCommand(
        command.span.with_attributes(facts),
        task.span,
        tuple(each.launch() for each in pipeline),
        command.returncode,
        Start(first.start.stamp_ns, {**own.files, **first.start.files}, {**own.names, **first.start.names}),
        _inputs_of(task),
        command.tool,
        _stream_log(command, has_neighbours),
        StartError(type(error).__name__, str(error), _is_about_its_folder(command)) if error else None,
        tuple(command.stage_spans()),
        tuple(command.meter.exits.ended),
        tuple(each.span.span_id for each in pipeline[:-1]),
        first.stdin,
        has_neighbours,
        tuple(" ".join(each.argv) for each in beside),
        command.signalled_by_job,
        command.interrupted_by,
    )


def _inputs_of(task: TaskScope) -> TaskInputs:
    files = task.files
    return TaskInputs(
        task.scratch,
        tuple(files.reads),
        tuple(files.staged),
        tuple(files.staged_empty),
        dict(files.stored_as),
        files.store_folder,
        dict(files.makers),
        task.own_words,
        dict(files.staged_links),
    )


def _stream_log(command: Command, has_neighbours: bool) -> Log:
    tail, stream = command.stderr_tail(), command.stderr
    end = command.stdout if stream.kind == "stdout" else stream
    is_inherited = end.kind == "inherit" and command.stderr_data is None
    if not (tail and is_inherited) or (command.tool and command.tool.stderr_path):
        return Log(None if tail is None else tail_text(tail))
    written_bytes = command.meter.totals.written_bytes
    if not written_bytes and not command.container:
        return Log("")
    has_grown_more = not (command.task.scratch or command.container) and len(tail) > written_bytes
    return Log(tail_text(tail), is_shared=has_grown_more or has_neighbours)


def _is_about_its_folder(command: Command) -> bool:
    error = command.spawn_error
    is_missing = isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.isdir(command.cwd)
    return is_missing and os.fsdecode(getattr(error, "filename", None) or "") != command.argv[0]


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
    failed = FailedCommand(span, task.span, (launch,), returncode, Start(stamp_ns), _inputs_of(task))
    return failed._replace(stderr=Log(span.text(attr.STDERR_TAIL)), culprit=Culprit(*culprit), said=said)
