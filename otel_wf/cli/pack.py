import os
import shlex
from pathlib import Path

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.units import MIB, format_size
from otel_wf.cli.common import echo
from otel_wf.cli.completion import INCIDENT
from otel_wf.incidents.lookup import find_incident
from otel_wf.incidents.pack_readme import PERSONAL_DATA, bug_report, listing, readme
from otel_wf.incidents.packing import for_packing, write_pack
from otel_wf.incidents.shrunk import SHRUNK_FILE, Shrunk, read_stored, why_not_shrinkable
from otel_wf.replay.pack_script import pack_script
from otel_wf.replay.plan import plan_replay
from otel_wf.schedulers.orphans import ask_about_orphans
from otel_wf.worker.keeper import with_inputs

_LARGE_BYTES = MIB


@click.command()
@click.argument("name", metavar="INCIDENT", type=INCIDENT)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: ID.tar.gz.")
@click.option("--no-inputs", is_flag=True, help="Hold only the inputs' names, sizes and hashes.")
@click.option(
    "--listed-inputs", is_flag=True, help="Also hold the files that only a list or sample sheet names."
)
def command(name: str, output: Path | None, no_inputs: bool, listed_inputs: bool) -> None:
    """Make one archive of an incident, for a tool's author. It replays without otel-wf."""
    settings = read_settings()
    found = find_incident(settings.directory, name, ask_about_orphans)
    output = output or Path(f"{found.incident.id}.tar.gz")
    if os.path.exists(output) and not (output.is_file() and output.name.endswith((".tar.gz", ".tgz"))):
        raise UserError(f"{output} exists and is no .tar.gz file. Choose another name with -o.")
    with with_inputs(found, settings.export, output.parent) as (whole, home):
        incident, only_listed = for_packing(whole, home, with_inputs=not no_inputs, with_listed=listed_inputs)
        shrunk = read_stored(home / SHRUNK_FILE, Shrunk)
        text = bug_report(incident, shrunk) if shrunk else readme(incident)
        write_pack(incident, home, pack_script(plan_replay(incident, home)), text, output)
    echo(f"{output} ({format_size(output.stat().st_size)}) holds:", bold=True)
    echo("  README.txt, replay.sh and manifest.json: the command, its environment, host and stderr")
    for line in listing(incident, only_listed):
        echo(line)
    if only_listed and not no_inputs:
        echo("If the command needs the files that only another file names, add --listed-inputs.")
    echo("Secrets that otel-wf recognised are left out. Check that you may share the rest.")
    size_bytes = sum(entry.size_bytes or 0 for entry in whole.inputs)
    if shrunk:
        echo(f"README.txt can be pasted as a bug report. {PERSONAL_DATA}")
    elif size_bytes >= _LARGE_BYTES and not why_not_shrinkable(whole):
        echo(f"Its inputs take {format_size(size_bytes)}. To cut them down to what makes it fail:")
        echo(f"  {shlex.join(['otel-wf', 'shrink', name])}")
