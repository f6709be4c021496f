"""``otel-wf exec``: runs one command as a task, and ends as it ends."""

import contextlib
import os
import signal
import stat
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from otel_wf.base.guard import guard, say
from otel_wf.base.settings import NOTIFY_VARIABLE
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE
from otel_wf.engines.standalone.api import checked_request, recorded
from otel_wf.engines.standalone.passthrough import Passthrough, exit_like
from otel_wf.engines.standalone.run import RUN_VARIABLE, StandaloneRun, checked_run_name
from otel_wf.recording.usage import Request
from otel_wf.worker.command import Command
from otel_wf.worker.task import Task
from otel_wf.worker.tool import Tool
from otel_wf.worker.usage import procfs

# As click takes them. The command line is read without click too, which is slow to load.
OPTIONS: dict[str, dict[str, Any]] = {
    "name": {"metavar": "STEP", "help": "The step's name. Default: the program's."},
    "label": {"help": "Tells this task from the step's others. Default: Slurm's array index."},
    "run": {
        "metavar": "NAME",
        "help": "The run to make or join. "
        f"Default: {RUN_VARIABLE}, else the Slurm job or array, else a new one.",
    },
    "input": {"metavar": "PATH", "multiple": True, "help": "A file or folder that it reads. Repeatable."},
    "cores": {"metavar": "N", "type": float, "help": "What was requested."},
    "memory": {"metavar": "SIZE", "help": "What was requested, such as 8G. Both default to Slurm's."},
}


def checked_options(given: Mapping[str, Any]) -> tuple[str | None, Request]:
    run = given.get("run") or os.getenv(RUN_VARIABLE)
    return run and checked_run_name(run), checked_request(given.get("cores"), given.get("memory"))


def run_as_task(
    words: Sequence[str], given: Mapping[str, Any], run: str | None, request: Request
) -> NoReturn:
    step = given.get("name") or os.path.basename(words[0]) or "command"
    passthrough = Passthrough()
    with (
        contextlib.suppress(subprocess.CalledProcessError),
        recorded(step, given.get("label"), run, given["input"], request, step, unseen=True) as begun,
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
    return passthrough.run(words, task.worker.copy_no_inputs)


def _after_exit(run: StandaloneRun, command: Command) -> None:
    with guard("moving a task into its run"):
        run.move_in(command.task.worker)


def _has_neighbours(since_ns: int) -> bool:
    """True if another call of ``otel-wf exec`` writes to the same file as this one."""
    own, family = os.fstat(2), set(_family())
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ())):
        with contextlib.suppress(OSError):
            is_same = pid not in family and os.path.samestat(os.stat(f"/proc/{pid}/fd/2"), own)
            if is_same and "exec" in procfs.read_arguments(pid)[:4]:
                return True
    return False


def _family() -> Iterator[int]:
    """List this process and its ancestors."""
    pid = os.getpid()
    while stat := procfs.read(f"/proc/{pid}/stat"):
        yield pid
        pid = int(stat.rpartition(b") ")[2].split()[1])


def _succeeded(returncode: int) -> bool:
    """SIGPIPE only means that the reader had had enough."""
    return returncode in (0, -signal.SIGPIPE)
