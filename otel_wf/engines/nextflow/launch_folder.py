"""Makes a run from the log in Nextflow's launch folder, from its trace, and from its work folders."""

import contextlib
import os
import re
import shlex
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.quiet_files import small_content
from otel_wf.base.text import counted, one_line
from otel_wf.conventions import attributes as attr, causes
from otel_wf.engines.nextflow.attempts import Attempt
from otel_wf.engines.nextflow.command_line import parameters_in, workflow_name
from otel_wf.engines.nextflow.engine import ENGINE
from otel_wf.engines.nextflow.log import AFTER_A_STOP, RunLog, time_ns
from otel_wf.engines.nextflow.trace import rows_in, with_memory_causes
from otel_wf.engines.nextflow.work_folder import record_of, remains_of, state_of, timed
from otel_wf.engines.nextflow.wrapper import Wrapper, read_wrapper
from otel_wf.importing.cells import Row
from otel_wf.importing.imported import ImportedRun, RunEnd, as_stopped, notes_on_tasks, seconds_between
from otel_wf.importing.source import read_text
from otel_wf.importing.work_folders import Remains, notes_on_unread
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.redaction.workflow_secrets import report_inputs
from otel_wf.worker.related_files import Folders

_KEPT_LOGS = 9


def read_launch_log(path: Path, text: str) -> ImportedRun | None:
    """Read the run of a Nextflow log, or give None for another kind of file."""
    if not re.match(r"\S+ [\d:.]+ \[main\] DEBUG nextflow\.cli\.Launcher - \$> ", text[:200].lstrip()):
        return None
    notes = []
    # Commands such as `nextflow log` start a log of their own, and push the run's aside.
    earlier = (path.with_name(f"{path.name}.{number}") for number in range(1, _KEPT_LOGS + 1))
    while not re.search(r"\$> .* (?:run|kuberun)\b", text.lstrip().partition("\n")[0]):
        if not (path := next(earlier, Path())).is_file():
            raise UserError("it is the log of a Nextflow command that ran no pipeline.")
        with path.open("rb") as file:
            text = read_text(file)
        notes = [f"The latest log that is of a run is {path.name}, so that was read."]
    return _Launch(path, text, notes).run()


class _Launch:
    """One start of Nextflow. The log says which tasks there were, and the rest adds to what it says."""

    def __init__(self, path: Path, text: str, notes: list[str]) -> None:
        self._home, self._notes, self._log, self._listings = path.parent, notes, RunLog(), Folders()
        self._written_ns = path.stat().st_mtime_ns if path.is_file() else time.time_ns()
        self._attempts = list(dict.fromkeys(self._log.read(map(str.rstrip, text.split("\n")))))
        self._is_local = set(re.findall(r"\[warm up\] executor > (\S+)", text)) == {"local"}
        self._old_home = self._find_old_home()
        for attempt in self._attempts:
            attempt.folder = self._folder_of(attempt)
            self._log.attempts.by_folder[attempt.folder or ""] = attempt
        report_inputs(parameters_in((self._log.command or "").split(), self._home))
        self._redactor = Redactor(os.environ)
        self._look_at = cache(state_of)  # Many tasks share one reference.
        self._unread: list[str | None] = []

    def run(self) -> ImportedRun:
        trace, tasks, remains = self._trace(), [], dict[int | None, Callable[[], Remains]]()
        for number, attempt in enumerate(self._attempts):
            attempt.row = trace.get((attempt.hash, attempt.name), {})
            if task := self._task(attempt, wrapper := self._wrapper(attempt)):
                tasks.append(task._replace(imported_row=number))
                if task.failed and task.cause is None:
                    remains[number] = partial(remains_of, attempt, wrapper, self._log)
        self._notes += self._notes_on(tasks)
        project = self._log.project or ""
        name = workflow_name(project if "://" in project else os.path.normpath(self._home / project))
        end = self._end(tasks)
        return ImportedRun(ENGINE.name, with_memory_causes(tasks), self._notes, name, end, remains)

    def _find_old_home(self) -> str | None:
        """Give the launch folder's old path, if it was moved with its work folders."""
        old, name = os.path.split(self._log.work_folder or "")
        is_elsewhere = os.path.isabs(old) and os.path.realpath(old) != os.path.realpath(self._home)
        found = (self._by_hash(str(self._home / name), each.hash) for each in self._attempts)
        return old if is_elsewhere and any(found) else None

    def _here(self, text: str) -> str:
        old, new = self._old_home, str(self._home)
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

    def _wrapper(self, attempt: Attempt) -> Wrapper | None:
        """Read a task's scripts, unless the folder that the log names is not that task's."""
        folder = attempt.folder or ""
        is_plain = os.path.isabs(folder) and os.path.normpath(folder) == folder
        wrapper = read_wrapper(folder) if is_plain else None
        if wrapper is None or wrapper.name != attempt.name:
            return None
        return wrapper._replace(text=self._here(wrapper.text), script=self._here(wrapper.script))

    def _trace(self) -> dict[tuple[str | None, str], Row]:
        if not (named := self._log.trace_file):
            return {}
        path = self._home / self._here(named)
        problem = "it is gone, or is not on this machine."
        try:
            if path.is_file():
                with path.open("rb") as file:
                    return rows_in(read_text(file))
        except (OSError, UserError):
            problem = "it is not a trace that can be read."
        self._notes.append(f"The trace {one_line(named)} was left out: {problem}")
        return {}

    def _task(self, attempt: Attempt, wrapper: Wrapper | None) -> TaskRecord | None:
        """Make an attempt's record, or give None if it has not ended."""
        log = self._log
        was_stopped = not attempt.ended and log.aborted_for is not None
        was_stopped |= log.was_interrupted and attempt.exit_code in AFTER_A_STOP and not attempt.is_decided
        if not (attempt.ended or was_stopped):
            status = small_content(f"{wrapper.folder}/.exitcode") if wrapper else None
            if not (status and re.fullmatch(rb"\s*\d{1,3}\s*", status)):
                return None
            attempt.exit_code = int(status)
        if not (wrapper or os.path.isdir(attempt.folder or "")):  # A task inside Nextflow has no scripts.
            self._unread.append(attempt.folder)
        task = record_of(attempt, wrapper, self._redactor, self._look_at)
        if attempt.begun and not attempt.is_cached:
            submit_ns, seen_ns = map(self._time_ns, (attempt.begun, attempt.ended or log.last_stamp))
            if not self._is_local:
                task = timed(task, wrapper, submit_ns, seen_ns)
            elif task.start_ns is None or task.duration_s is None:  # Otherwise the trace's are better.
                duration_s = seconds_between(submit_ns, seen_ns) if task.cpu_s is None else task.duration_s
                task = task._replace(start_ns=submit_ns, duration_s=duration_s, queue_s=None)
        return as_stopped(task, ENGINE.resume, secondary=not log.was_interrupted) if was_stopped else task

    def _time_ns(self, stamp: str) -> int:
        try:
            return time_ns(stamp, self._written_ns)
        except ValueError as error:
            raise UserError(f"the log is damaged: {stamp!r} is not a time.") from error

    def _end(self, tasks: list[TaskRecord]) -> RunEnd:
        log, error = self._log, self._log.error_facts()
        attributes: dict[str, Value | None] = {attr.ENGINE_VERSION: log.version}
        with contextlib.suppress(ValueError):
            attributes[attr.RUN_COMMAND] = self._redactor.arguments(shlex.split(log.command or ""))
        has_error = attr.EXCEPTION_MESSAGE in error and bool(log.aborted_for or log.failed_task or not tasks)
        if log.was_interrupted:
            attributes[attr.CAUSE] = causes.CANCELLED
        elif has_error and not any(map(log.was_ended_by, self._attempts)):
            attributes.update((name, self._redactor.text(str(fact))) for name, fact in error.items())
        times_ns = map(self._time_ns, (log.first_stamp, log.last_stamp))
        return RunEnd(has_error or not log.has_ended, next(times_ns), next(times_ns), attributes)

    def _notes_on(self, tasks: list[TaskRecord]) -> Iterator[str]:
        if not self._log.has_ended and not self._log.aborted_for:
            yield "The log has no end, so Nextflow was killed or still runs. It is shown as failed."
        yield from notes_on_unread(self._unread)
        if unmeasured := sum(task.peak_memory_bytes is None and not task.cached for task in tasks):
            yield (
                f"The memory of {counted(unmeasured, 'task')} was never measured. Nextflow does that "
                "only with -with-trace, and not for a task that fails or is very short. `otel-wf run` does."
            )
        yield from notes_on_tasks(sum(task.cached for task in tasks), len(self._attempts) - len(tasks))
