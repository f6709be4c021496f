import contextlib
import time
from collections.abc import Sequence

import click

from otel_wf.analysis.activity import is_task
from otel_wf.analysis.task_lookup import tasks_named
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted, one_line
from otel_wf.cli.common import echo, run_argument, warn
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.folder import RunFolder, find_run, list_runs
from otel_wf.recording.journal import Output
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import status_of, title_of
from otel_wf.recording.span import Span
from otel_wf.schedulers.orphans import ask_about_orphans

_MOST_SHOWN = 10
_MOST_RUNS_SEARCHED = 20
_EVERY_S = 1.0
_WHERE = (
    "Kept are a task's stderr and logs, where those are files of its own. A pipe that the job reads, a "
    "terminal, or a stream that other tasks share is not."
)


@click.command()
@click.argument("task")
@run_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
def command(task: str, run: str | None, follow: bool) -> None:
    """Show the end of what a task has written, also while it runs on another node.

    TASK is its ID, name, label or batch ID, or a step. Without RUN, the latest runs are searched.
    """
    recording, found = _find(task, run)
    # The engine's own jobs share a sample's label, and have nothing to say unless they fail.
    found = [span for span in found if span.failed or not span.flag(attr.INTERNAL)] or found
    for warning in recording.warnings():
        warn(warning)
    if len(found) > _MOST_SHOWN:
        warn(
            f"{task!r} fits {counted(len(found), 'task')}; these are {_MOST_SHOWN}. Give a task's ID for one."
        )
    # Those that run or have failed are the ones that people ask about.
    shown = sorted(found, key=lambda span: (span.end_ns is None, span.failed, span.start_ns))[-_MOST_SHOWN:]
    printer = _Printer(sorted(shown, key=lambda span: span.start_ns))
    with contextlib.suppress(KeyboardInterrupt):
        while printer.print_news(recording, last=not follow):
            began_s = time.process_time()
            recording = recording.again()
            printer.refresh(recording)
            time.sleep(max(_EVERY_S, 10 * (time.process_time() - began_s)))


def _find(task: str, run: str | None) -> tuple[Recording, list[Span]]:
    directory = read_settings().directory
    folders: list[RunFolder] = [find_run(directory, run)]
    folders += [] if run else reversed(list_runs(directory)[-_MOST_RUNS_SEARCHED:])
    for recording in (Recording(folder, ask_about_orphans) for folder in dict.fromkeys(folders)):
        if found := tasks_named(recording, task):
            return recording, found
    where = f"run {folders[0].path.name}" + ("" if run else " or the runs before it")
    raise UserError(f"no task in {where} has the ID, name, label or batch ID {task!r}. See `otel-wf tasks`.")


class _Printer:
    def __init__(self, tasks: Sequence[Span]) -> None:
        self._tasks = list(tasks)
        self._has_headings = len(tasks) > 1
        self._printed: dict[str, int] = {}  # How many lines of each task.
        self._latest = ""

    def print_news(self, recording: Recording, *, last: bool) -> bool:
        """Print the lines that are new, and return whether more may come."""
        outputs = recording.outputs({span.span_id for span in self._tasks})
        for span in self._tasks:
            self._print(span, outputs.get(span.span_id), last=last or span.end_ns is not None)
        self._tasks = [span for span in self._tasks if span.end_ns is None]
        return bool(self._tasks) and not last

    def refresh(self, recording: Recording) -> None:
        """Look the task up again, since a queued job gives way to its task."""
        now = {span.span_id: span for span in recording.open_spans()}
        gone = {s.span_id for s in self._tasks if s.span_id not in now or not is_task(now[s.span_id])}
        self._tasks = [now[span.span_id] for span in self._tasks if span.span_id not in gone]
        for span_id in gone:
            self._tasks += tasks_named(recording, span_id)

    def _print(self, span: Span, output: Output | None, *, last: bool) -> None:
        printed, lines = self._printed.get(span.span_id, 0), []
        if output is not None:
            if output.first_line > printed:
                lines.append(f"[… {counted(output.first_line - printed, 'line')} left out]")
            lines += output.lines[max(0, printed - output.first_line) :]
            self._printed[span.span_id] = output.first_line + len(output.lines)
            lines += [output.unfinished] if last and output.unfinished else []
        if last:
            lines += _said_at_failure(span, output)
        if lines or (last and self._has_headings):
            if self._has_headings and self._latest != span.span_id:
                attempt = f"attempt {span.integer(attr.JOB_ATTEMPT) or 1}, {status_of(span)}, {span.span_id}"
                echo(f"=== {one_line(title_of(span))} ({attempt})", bold=True)
            self._latest = span.span_id
            for line in lines:
                echo(line)
        if last and not lines and not printed:
            yet = "has not started" if status_of(span) == kinds.QUEUED else f"has no output. {_WHERE}"
            warn(f"{one_line(title_of(span))} {yet}")


def _said_at_failure(span: Span, output: Output | None) -> list[str]:
    """Give what a failed task's logs lack: a pipe that it read, an exception, the scheduler's words."""
    kept, lines = set(output.lines if output else ()), []
    for title, name in (
        ("the failed command's stderr", attr.STDERR_TAIL),
        ("the task's exception", attr.EXCEPTION_STACKTRACE),
        ("the scheduler's log", attr.BATCH_STDERR_TAIL),
    ):
        said = (span.text(name) or "").splitlines()
        if name == attr.EXCEPTION_STACKTRACE and attr.FAILED_PROGRAM in span.attributes:
            said = said[-1:]  # Its frames only lead to the call of the command that failed.
        if said and said[-1] not in kept:
            lines += [f"==> {title} <==", *said]
    return lines
