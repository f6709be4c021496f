"""Makes a run from the log in Nextflow's launch folder, from its trace, and from its work folders."""

import contextlib
import os
import re
import shlex
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.engines.nextflow import log as events
from otel_wf.engines.nextflow.attempts import Attempt, Attempts
from otel_wf.engines.nextflow.command_line import parameters_in
from otel_wf.engines.nextflow.engine import ENGINE
from otel_wf.engines.nextflow.names import step_and_label, workflow_name
from otel_wf.engines.nextflow.work_folder import (
    InputSizes,
    ended_the_run,
    exit_code_in,
    figures_in,
    remains_of,
    times_in,
)
from otel_wf.engines.nextflow.wrapper import Wrapper, read_wrapper
from otel_wf.importing.imported import ImportedRun, RunEnd
from otel_wf.importing.nextflow import tasks_by_hash, with_memory_cause
from otel_wf.importing.source import read_text
from otel_wf.importing.work_folders import Remains, notes_on_unread
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.redaction.workflow_secrets import report_inputs
from otel_wf.worker.related_files import Folders

_KEPT_LOGS = 9
_CLOCKS_AGREE_NS = 120 * NS_PER_S
_AFTER_A_STOP = (130, 143)  # The exit statuses of SIGINT and SIGTERM.


def read_launch_log(path: Path, text: str) -> ImportedRun | None:
    """Read the run of a Nextflow log, or give None for another kind of file."""
    if not re.match(r"\S+ [\d:.]+ \[main\] DEBUG nextflow\.cli\.Launcher - \$> ", text[:200].lstrip()):
        return None
    notes = []
    # Commands such as `nextflow log` start a log of their own, and push the run's aside.
    earlier = (path.with_name(f"{path.name}.{number}") for number in range(1, _KEPT_LOGS + 1))
    while not _is_of_a_run(text):
        if not (path := next(earlier, Path())).is_file():
            raise UserError("it is the log of a Nextflow command that ran no pipeline.")
        with path.open("rb") as file:
            text = read_text(file)
        notes = [f"The latest log that is of a run is {path.name}, so that was read."]
    return _Launch(path, text, notes).run()


def _is_of_a_run(text: str) -> bool:
    return bool(re.search(r"\$> .* (?:run|kuberun)\b", text.lstrip().partition("\n")[0]))


class _Launch:
    """One start of Nextflow. The log says which tasks there were, and the rest adds to what it says."""

    def __init__(self, path: Path, text: str, notes: list[str]) -> None:
        self._home, self._notes, self._log = path.parent, notes, events.RunLog()
        self._written_ns = path.stat().st_mtime_ns if path.is_file() else time.time_ns()
        found, self._listings = Attempts(), Folders()
        for event in self._log.read(map(str.rstrip, text.split("\n"))):
            found.take(event)
        self._attempts = [each for each in found.all.values() if each.begun or each.completed or each.fault]
        self._is_local = set(re.findall(r"\[warm up\] executor > (\S+)", text)) == {"local"}
        self._moved = self._find_move()
        self._names = {self._folder_of(each): each.name for each in self._attempts}
        report_inputs(parameters_in((self._log.command or "").split(), self._home))
        self._redactor, self._size_of = Redactor(os.environ), InputSizes()
        self._unread: list[str | None] = []

    def run(self) -> ImportedRun:
        trace = self._trace()
        rows = [self._task(row, each, trace) for row, each in enumerate(self._attempts)]
        tasks = [task for task in rows if task]
        needs = {task.job_id: task.peak_memory_bytes for task in tasks if not task.failed}
        remains: dict[int | None, Callable[[], Remains]] = {
            task.imported_row: partial(self._remains, attempt, task.work_folder)
            for attempt, task in zip(self._attempts, rows, strict=True)
            if task and task.failed and task.cause != causes.CANCELLED
        }
        self._notes += self._notes_on(tasks)
        project = self._log.project or ""
        name = workflow_name(project if "://" in project else os.path.normpath(self._home / project))
        judged = (with_memory_cause(task, needs.get(task.job_id)) for task in tasks)
        return ImportedRun(ENGINE.name, judged, self._notes, name, self._end(tasks), remains)

    def _find_move(self) -> tuple[str, str] | None:
        """Give the launch folder's old path and its new one, if it was moved with its work folders."""
        old, name = os.path.split(self._log.work_folder or "")
        hashes = (each.hash for each in self._attempts)
        is_here = os.path.isabs(old) and any(self._by_hash(str(self._home / name), each) for each in hashes)
        return (
            (old, str(self._home))
            if is_here and os.path.realpath(old) != os.path.realpath(self._home)
            else None
        )

    def _here(self, text: str) -> str:
        old, new = self._moved or ("", "")
        return re.sub(rf"(?<![\w./-]){re.escape(old)}(?![\w.-])", lambda _: new, text) if old else text

    def _folder_of(self, attempt: Attempt) -> str | None:
        if attempt.folder:
            return self._here(attempt.folder)
        top = self._log.work_folder
        return top and (self._by_hash(self._here(top), attempt.hash) or f"{self._here(top)}/{attempt.hash}…")

    def _by_hash(self, top: str, start: str) -> str | None:
        """Find the one work folder whose name starts so, where the log has given no more of it."""
        above, start = os.path.split(os.path.join(top, start))
        names = self._listings.names_in(above)
        fitting = names[bisect_left(names, start) : bisect_left(names, start + "g")]
        return os.path.join(above, fitting[0]) if len(fitting) == 1 else None

    def _wrapper(self, folder: str | None, name: str) -> Wrapper | None:
        """Read a task's scripts, unless the folder that the log names is not that task's."""
        is_plain = folder and os.path.isabs(folder) and os.path.normpath(folder) == folder
        wrapper = read_wrapper(folder) if folder and is_plain else None
        if wrapper is None or wrapper.name != name:
            return None
        return wrapper._replace(text=self._here(wrapper.text), script=self._here(wrapper.script))

    def _trace(self) -> dict[tuple[str | None, str], TaskRecord]:
        if not (named := self._log.trace_file):
            return {}
        path = self._home / self._here(named)
        problem = "it is gone, or is not on this machine."
        try:
            if path.is_file():
                with path.open("rb") as file:
                    return tasks_by_hash(read_text(file))
        except (OSError, UserError):
            problem = "it is not a trace that can be read."
        self._notes.append(f"The trace {one_line(named)} was left out: {problem}")
        return {}

    def _task(
        self, row: int, attempt: Attempt, trace: dict[tuple[str | None, str], TaskRecord]
    ) -> TaskRecord | None:
        """Make an attempt's record, or give None if it has not ended."""
        folder, done = self._folder_of(attempt), attempt.completed
        wrapper = self._wrapper(folder, attempt.name)
        is_open = not (done or attempt.fault or attempt.is_cached)
        exit_code = done.exit_code if done else None
        was_stopped = is_open and self._log.aborted_for is not None
        was_stopped |= self._log.was_interrupted and exit_code in _AFTER_A_STOP and not attempt.decided
        if is_open and not was_stopped and (exit_code := wrapper and exit_code_in(wrapper.folder)) is None:
            return None
        task = trace.get((attempt.hash, attempt.name), TaskRecord())
        times = (None, None, None) if attempt.is_cached else self._times(attempt, wrapper)
        figures: dict[str, Any] = dict(zip(("start_ns", "duration_s", "queue_s"), times, strict=True))
        if times[0] is None or (self._is_local and task.start_ns and task.duration_s is not None):
            figures = {}  # The trace's are all that there is, or better.
        if wrapper:
            own = figures_in(wrapper, times_in(wrapper.folder)[1], self._size_of)
            figures.update((name, figure) for name, figure in own.items() if figure is not None)
        elif not (folder and os.path.isdir(folder)):  # A task that runs in Nextflow itself has no scripts.
            self._unread.append(folder)
        step, label = step_and_label(self._redactor.text(attempt.name))
        has_failed = was_stopped or attempt.fault or (done and done.error) or exit_code
        task = task._replace(**figures)._replace(
            imported_row=row,
            name=self._redactor.text(attempt.name),
            step=step,
            label=label,
            status=kinds.FAILED if has_failed else kinds.SUCCEEDED,
            job_id=self._redactor.text(attempt.job_id),
            attempt=attempt.number,
            exit_code=exit_code,
            cached=attempt.is_cached,
            handled=attempt.is_ignored or None,
            work_folder=folder,
            batch_system=attempt.batch_system,
            batch_id=attempt.batch_id,
            cause=None,
            secondary=False,
        )
        return self._as_stopped(task) if was_stopped else task

    def _as_stopped(self, task: TaskRecord) -> TaskRecord:
        return task._replace(
            cause=causes.CANCELLED,
            evidence=("The run was stopped before this task had finished.",),
            advice=ENGINE.resume,
            secondary=not self._log.was_interrupted,
        )

    def _times(
        self, attempt: Attempt, wrapper: Wrapper | None
    ) -> tuple[int | None, float | None, float | None]:
        """Give the start, the running time and the wait. The log does not say when a queued job began."""
        if attempt.begun is None:
            return None, None, None
        submit_ns = self._time_ns(attempt.begun.stamp)
        seen_ns = self._time_ns(attempt.completed.stamp if attempt.completed else self._log.last_stamp)
        start_ns, end_ns = times_in(wrapper.folder) if wrapper else (None, None)
        if self._is_local:
            return submit_ns, max(0, seen_ns - submit_ns) / NS_PER_S, None
        # A copy that did not keep the files' times has those of the copying.
        if not start_ns or not submit_ns - _CLOCKS_AGREE_NS <= start_ns <= seen_ns + _CLOCKS_AGREE_NS:
            return None, None, None
        return (
            start_ns,
            max(0, (end_ns or seen_ns) - start_ns) / NS_PER_S,
            max(0, start_ns - submit_ns) / NS_PER_S,
        )

    def _time_ns(self, stamp: str) -> int:
        try:
            return events.time_ns(stamp, self._written_ns)
        except ValueError as error:
            raise UserError(f"the log is damaged: {stamp!r} is not a time.") from error

    def _remains(self, attempt: Attempt, folder: str | None) -> Remains:
        return remains_of(attempt, self._wrapper(folder, attempt.name), folder, self._log, self._maker_of)

    def _maker_of(self, path: str) -> str | None:
        return next(filter(None, (self._names.get(str(folder)) for folder in Path(path).parents)), None)

    def _end(self, tasks: list[TaskRecord]) -> RunEnd:
        log, error = self._log, self._log.error_facts()
        attributes: dict[str, Value | None] = {attr.ENGINE_VERSION: log.version}
        with contextlib.suppress(ValueError):
            attributes[attr.RUN_COMMAND] = self._redactor.arguments(shlex.split(log.command or ""))
        has_error = attr.EXCEPTION_MESSAGE in error and bool(log.aborted_for or log.failed_task or not tasks)
        if log.was_interrupted:
            attributes[attr.CAUSE] = causes.CANCELLED
        elif has_error and not any(ended_the_run(each, log) for each in self._attempts):
            attributes.update((name, self._redactor.text(str(fact))) for name, fact in error.items())
        times_ns = map(self._time_ns, (log.first_stamp, log.last_stamp))
        return RunEnd(has_error or not log.has_ended, next(times_ns), next(times_ns), attributes)

    def _notes_on(self, tasks: list[TaskRecord]) -> Iterator[str]:
        if not self._log.has_ended and not self._log.aborted_for:
            yield "The log has no end, so Nextflow was killed or still runs. It is shown as failed."
        if unfinished := len(self._attempts) - len(tasks):
            yield f"{counted(unfinished, 'unfinished task')} left out."
        yield from notes_on_unread(self._unread)
        counts = Counter("cached" if task.cached else task.peak_memory_bytes is None for task in tasks)
        if counts[True]:
            yield (
                f"The memory of {counted(counts[True], 'task')} was never measured. Nextflow does that "
                "only with -with-trace, and not for a task that fails or is very short. `otel-wf run` does."
            )
        if counts["cached"]:
            cached = counted(counts["cached"], "cached task")
            yield f"{cached}: usage is from an earlier run, so not timed or charged."
