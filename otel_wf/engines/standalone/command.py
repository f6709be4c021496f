"""``otel-wf exec``: runs one command as a task, and ends as it ends."""

import contextlib
import os
import signal
import stat
import subprocess
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from otel_wf.base.guard import guard, say
from otel_wf.base.settings import NOTIFY_VARIABLE
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE
from otel_wf.engines.standalone.api import checked_request, recorded
from otel_wf.engines.standalone.passthrough import Passthrough, exit_like
from otel_wf.engines.standalone.run import StandaloneRun, checked_run_name
from otel_wf.recording.usage import Request
from otel_wf.worker.command import Command
from otel_wf.worker.task import Task
from otel_wf.worker.tool import Tool


def checked_options(run: str | None, cores: float | None, memory: str | None) -> tuple[str | None, Request]:
    return run and checked_run_name(run), checked_request(cores, memory)


def run_as_task(
    words: Sequence[str],
    step: str | None,
    label: str | None,
    run: str | None,
    inputs: Sequence[str],
    request: Request,
) -> NoReturn:
    step = step or os.path.basename(words[0]) or "command"
    passthrough = Passthrough()
    with (
        contextlib.suppress(subprocess.CalledProcessError),
        recorded(step, label, run, inputs, request, step, unseen=True) as begun,
    ):
        os.environ.pop(NOTIFY_VARIABLE, None)
        try:
            returncode = _run_recorded(passthrough, words, *begun) if begun else passthrough.run(words)
        except OSError as error:
            say(f"cannot run {words[0]}: {error.strerror}")
            returncode = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
        if not _succeeded(returncode):
            raise subprocess.CalledProcessError(returncode, words[0])
    exit_like(returncode)


def _run_recorded(passthrough: Passthrough, words: Sequence[str], run: StandaloneRun, task: Task) -> int:
    task.tool, task.has_neighbours = Tool(_succeeded), _has_neighbours
    # A file is read back afterwards. A terminal is left alone, since a pager looks for its keyboard there.
    with contextlib.suppress(OSError):
        task.relays_stderr = stat.S_ISFIFO(os.fstat(2).st_mode) and os.get_blocking(2)
    task.before_finish = partial(_after_exit, run)
    return passthrough.run(words, lambda: _copy_no_inputs(task))


def _after_exit(run: StandaloneRun, command: Command) -> None:
    with guard("moving a task into its run"):
        run.move_in(command.task.worker)


def _has_neighbours(since_ns: int) -> bool:
    from otel_wf.engines.standalone.neighbours import shares_stderr

    return shares_stderr()


def _copy_no_inputs(task: Task) -> None:
    """Whoever sends Ctrl-C or SIGTERM wants an end, not a copy of gigabytes."""
    if (job := task.worker.assignment).export[0] == "copy":
        task.worker.assignment = job._replace(export=("list", *job.export[1:]))


def _succeeded(returncode: int) -> bool:
    """SIGPIPE only means that the reader had had enough."""
    return returncode in (0, -signal.SIGPIPE)
