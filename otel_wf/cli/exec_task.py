import contextlib
import os
import signal
import subprocess

import click

from otel_wf.base.guard import say
from otel_wf.base.settings import NOTIFY_VARIABLE
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE
from otel_wf.engines.standalone.api import checked_request, recorded
from otel_wf.engines.standalone.passthrough import Passthrough, exit_like
from otel_wf.engines.standalone.run import RUN_VARIABLE, checked_run_name
from otel_wf.worker.streams import StreamEnd, describe
from otel_wf.worker.task import Task
from otel_wf.worker.tool import Tool


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", "step", metavar="STEP", help="The step's name. Default: the program's.")
@click.option("--label", help="Tells this task from the step's others. Default: Slurm's array index.")
@click.option(
    "--run",
    envvar=RUN_VARIABLE,
    metavar="NAME",
    help=f"The run to make or join. Default: {RUN_VARIABLE}, else the Slurm job or array, else a new one.",
)
@click.option(
    "--input", "inputs", multiple=True, metavar="PATH", help="A file or folder that it reads. Repeatable."
)
@click.option("--cores", type=float, metavar="N", help="What was requested.")
@click.option("--memory", metavar="SIZE", help="What was requested, such as 8G. Both default to Slurm's.")
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
def command(
    step: str | None,
    label: str | None,
    run: str | None,
    inputs: tuple[str, ...],
    cores: float | None,
    memory: str | None,
    words: tuple[str, ...],
) -> None:
    """Run any command as a task, and end as it ends."""
    step = step or os.path.basename(words[0]) or "command"
    run, request = run and checked_run_name(run), checked_request(cores, memory)
    passthrough = Passthrough()
    with (
        contextlib.suppress(subprocess.CalledProcessError),
        recorded(step, label, run, inputs, request, step) as task,
    ):
        if task is not None:
            task.tool, task.has_neighbours = Tool(_succeeded), _has_neighbours
            passthrough.on_output = task.progress.output.add
        os.environ.pop(NOTIFY_VARIABLE, None)
        try:
            returncode = passthrough.run(words, lambda: _copy_no_inputs(task), lambda tail: _keep(task, tail))
        except OSError as error:
            say(f"cannot run {words[0]}: {error.strerror}")
            returncode = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
        if not _succeeded(returncode):
            raise subprocess.CalledProcessError(returncode, words[0])
    exit_like(returncode)


def _keep(task: Task | None, stderr_tail: bytes) -> None:
    for each in task.commands.values() if task else ():
        each.stderr_data = stderr_tail
        each.stderr = StreamEnd("inherit")
        each.stdout = describe(None, 1)


def _has_neighbours(since_ns: int) -> bool:
    from otel_wf.engines.standalone.neighbours import shares_stderr

    return shares_stderr()


def _copy_no_inputs(task: Task | None) -> None:
    """Whoever sends Ctrl-C or SIGTERM wants an end, not a copy of gigabytes."""
    if task is not None and (job := task.worker.assignment).export[0] == "copy":
        task.worker.assignment = job._replace(export=("list", *job.export[1:]))


def _succeeded(returncode: int) -> bool:
    """SIGPIPE only means that the reader had had enough."""
    return returncode in (0, -signal.SIGPIPE)
