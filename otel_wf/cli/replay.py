import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted, for_terminal
from otel_wf.cli.common import warn
from otel_wf.cli.completion import INCIDENT
from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.diagnosis.failure import rerun_command
from otel_wf.incidents.lookup import find_incident
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, read_manifest
from otel_wf.incidents.unpacking import unpacked
from otel_wf.recording.records import titled
from otel_wf.replay import debugger, programs, script
from otel_wf.replay.layout import RUN_SCRIPT, Layout, free_folder, lay_out
from otel_wf.replay.plan import plan_replay
from otel_wf.replay.running import hand_over, run_script
from otel_wf.replay.stage_statuses import with_reports
from otel_wf.replay.verdict import judge, sentence
from otel_wf.schedulers.orphans import ask_about_orphans
from otel_wf.shell.launch import Launch
from otel_wf.worker.keeper import with_inputs

_MOST_NOTES = 20


@click.command()
@click.argument("name", metavar="INCIDENT|PACK", type=INCIDENT)
@click.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path),
    help="A new or empty folder to work in. Default: replay-ID.",
)
@click.option(
    "--gdb", is_flag=True, help="Stop in the program that crashes. With no terminal, print the backtrace."
)
@click.option(
    "--shell", is_flag=True, help="Set up, and open a shell in the command's folder and environment."
)
@click.option("--no-run", is_flag=True, help="Only set up.")
@click.option(
    "--swap",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Run FILE in place of the failed program, or of NAME.",
)
@click.option("--unprotected", is_flag=True, help="Let the command write outside the replay's folder.")
def command(
    name: str,
    folder: Path | None,
    gdb: bool,
    shell: bool,
    no_run: bool,
    swap: Sequence[str],
    unprotected: bool,
) -> None:
    """Run a failed command again, on copies of its inputs.

    Exits with the command's status, or 128+N for signal N. Replaying a pack runs whatever command it holds.
    """
    if gdb + shell + no_run > 1:
        raise UserError("choose one of --gdb, --shell and --no-run")
    with opened_incident(name, folder) as (incident, home):
        tool = debugger.find_gdb() if gdb and incident.launches else None
        incident, swaps = programs.choose_swaps(incident, swap)
        folder = free_folder(folder, f"replay-{incident.id}")
        layout = lay_out(plan_replay(incident, home), home, folder, unprotected=unprotected)
    inputs, task = counted(len(incident.inputs), "input"), titled(incident.task_name, incident.label)
    _say(f"Incident {incident.id} of {task}: {inputs} in {layout.folder}/work")
    notes = [*incident.notes, *layout.notes]
    for note in notes[:_MOST_NOTES]:
        warn(note)
    if len(notes) > _MOST_NOTES:
        (layout.folder / "notes.txt").write_text(for_terminal("\n".join(notes) + "\n"), encoding="utf-8")
        warn(f"and {len(notes) - _MOST_NOTES:,} more, in {layout.folder}/notes.txt")
    if not incident.launches:
        _point_to_debug_job(incident, name)
        sys.exit(_open_shell(layout, Launch((), layout.plan.workdir)) if shell else int(not no_run))
    for note in programs.differences(layout, swaps):
        warn(note)
    for program, fixed in swaps.items():
        layout = programs.swap(layout, program, fixed)
        _say(f"{fixed} takes the place of {program}.")
    plan = layout.plan
    run = layout.write_protected(RUN_SCRIPT, script.run_lines(plan, plan.launches))
    _say(f"$ {script.for_pasting(plan.launches, layout.root)}")
    if shell or no_run:
        if unset := [each for each in script.named_secrets(plan) if each not in os.environ]:
            warn(f"redacted, and not set here: {' '.join(unset)}")
        _say(f"To run it: {shlex.join(run)}")
        sys.exit(_open_shell(layout, plan.launches[-1]) if shell else 0)
    is_hidden = incident.signal is not None and relayed_signal(incident.exit_status) != incident.signal
    if (incident.candidates or is_hidden) and not tool:
        run = layout.write_protected("stages.sh", script.run_lines(plan, with_reports(plan.launches)))
    end = debugger.debug(tool, layout) if tool else run_script(run, layout)
    verdict = judge(layout, end)
    _say(sentence(verdict._replace(unset=[]) if swaps else verdict))  # Another program explains enough.
    sys.exit(end.status)


@contextmanager
def opened_incident(name: str, folder: Path | None) -> Iterator[tuple[Incident, Path]]:
    """Give the incident or pack of this name, and its inputs' folder. A pack is opened beside ``folder``."""
    settings = read_settings()
    beside = next(place for place in Path(os.path.abspath(folder or "replay")).parents if place.is_dir())
    if os.path.isfile(name) and os.path.basename(name) != MANIFEST_FILE:
        with unpacked(Path(name), beside, settings.export.limit_bytes) as home:
            yield read_manifest(home), home
    elif name.endswith((".gz", ".tgz")):
        raise UserError(f"there is no file {name}")
    else:
        found = find_incident(settings.directory, name, ask_about_orphans)
        with with_inputs(found, settings.export, beside) as opened:
            yield opened


def _say(text: str) -> None:
    """Print on stderr, since stdout is the command's."""
    click.secho(for_terminal(text), err=True, bold=True)


def _open_shell(layout: Layout, launch: Launch) -> int:
    on_the_host = layout._replace(plan=layout.plan._replace(launches=()))
    lines = script.lines_within(launch, [os.environ.get("SHELL") or "sh"])
    return hand_over(on_the_host.write_protected("shell.sh", lines))


def _point_to_debug_job(incident: Incident, name: str) -> None:
    if incident.exception:
        click.echo(for_terminal(incident.exception.rstrip()), err=True)
    _say("The job failed in its own code, so there is no command to run. To run the whole job again:")
    job = incident.job_id or incident.step if os.path.isfile(name) else name
    _say(f"  {rerun_command(job, incident.job_store or 'JOBSTORE', replays=False, debug=True)}")
