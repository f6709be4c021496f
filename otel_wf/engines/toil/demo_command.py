"""``otel-wf demo``: runs a small real workflow, and shows what to do next."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from otel_wf.analysis.failures import root_failures
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings, recording_environment
from otel_wf.base.text import for_terminal
from otel_wf.conventions import causes
from otel_wf.recording.folder import RunFolder, list_runs
from otel_wf.recording.reader import Recording
from otel_wf.report.html import write_report

# That folder must be no package, or Toil refuses to run a script in it.
_WORKFLOW = Path(__file__).with_name("demo") / "count_kmers.py"
_SCRIPTED_FAILURE = ("count_kmers", causes.CRASH, 1)


@click.command()
@click.option(
    "--copy",
    "folder",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Run nothing, but copy the workflow and its tool to a new folder, to run and fix by hand.",
)
def command(folder: Path | None) -> None:
    """Run a small real Toil workflow in which one tool crashes, and show what to do next."""
    if importlib.util.find_spec("toil") is None:
        raise UserError("the demo needs Toil. Install it beside otel-wf: pip install toil")
    if folder is not None:
        _copy_workflow(folder)
        return
    directory = read_settings().directory
    earlier = list_runs(directory)
    click.secho("Counting k-mers in five samples with Toil. One sample makes its tool crash, on purpose.")
    log = _run_workflow()
    runs = [run for run in list_runs(directory) if run not in earlier]
    groups = root_failures(Recording(runs[-1])) if runs else []
    if [(group.step, group.failure.cause, group.count) for group in groups] != [_SCRIPTED_FAILURE]:
        raise UserError(f"the demo did not go as scripted. Toil said:\n{log[-4000:]}")
    click.secho("\n" + "\n".join(line for line in log.splitlines() if line.startswith("otel-wf:")))
    _show_next_steps(runs[-1], str(groups[0].failure.incident))


def _copy_workflow(folder: Path) -> None:
    try:
        folder.mkdir(parents=True)
        for script in _WORKFLOW.parent.glob("*.py"):
            shutil.copy(script, folder)
    except OSError as error:
        raise UserError(f"cannot copy the demo to {folder}: {error.strerror}. Name a new folder.") from error
    click.secho(for_terminal(f"Copied {_WORKFLOW.name} and its tool to {folder}."))


def _run_workflow() -> str:
    # Toil finds its worker on PATH, and the virtual environment may not be activated.
    path = os.pathsep.join((str(Path(sys.executable).parent), *os.get_exec_path()))
    environment = {**recording_environment(), "PATH": path, "TOIL_HISTORY": "0"}
    if shutil.which("_toil_worker", path=path) is None:
        raise UserError("Toil's _toil_worker is not on PATH. Add the folder that holds Toil's commands.")
    with tempfile.TemporaryDirectory(prefix="otel-wf-demo-") as scratch:
        words = [sys.executable, str(_WORKFLOW), f"{scratch}/store", f"--workDir={scratch}"]
        return subprocess.run(words, env=environment, capture_output=True, text=True, errors="replace").stderr


def _show_next_steps(run: RunFolder, incident: str) -> None:
    report = run.path / "report.html"
    write_report(Recording(run), report)
    click.secho("\nThat crash was the scripted one. Try:", bold=True)
    for words, purpose in (
        ("why", "the cause, and the command that replays it"),
        ("tasks", "CPU, memory and IO of each task"),
        ("advise", "what to request next time"),
        (f"shrink {incident}", "the one read of 12,000 that makes the tool crash"),
    ):
        click.secho(f"  otel-wf {words:<18}{purpose}")
    click.secho(for_terminal(f"\nThe report: {report}"))
