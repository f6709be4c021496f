import shlex
from pathlib import Path
from typing import Any

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.units import NS_PER_S, format_size
from otel_wf.cli.common import (
    echo,
    json_option,
    local_time,
    opened_runs,
    print_json,
    print_table,
    run_argument,
    warn,
)
from otel_wf.diagnosis.failure import Failure
from otel_wf.incidents.lookup import incidents_of, may_have_incidents
from otel_wf.incidents.manifest import Incident
from otel_wf.incidents.shrunk import SHRUNK_FILE
from otel_wf.recording.folder import find_run, list_runs
from otel_wf.recording.records import titled
from otel_wf.shell.brief import brief_command


@click.command()
@run_argument
@click.option("--all", "all_runs", is_flag=True, help="List those of every run.")
@json_option
def command(run: str | None, all_runs: bool, as_json: bool) -> None:
    """List a run's incidents: the failures that were saved with their inputs."""
    if run and all_runs:
        raise UserError("give RUN or --all, not both")
    directory = read_settings().directory
    runs = list(filter(may_have_incidents, list_runs(directory))) if all_runs else [find_run(directory, run)]
    recordings = opened_runs(str(folder.path) for folder in runs)
    found = [(each.incident, each.home) for recording in recordings for each in incidents_of(recording, warn)]
    found.sort(key=lambda pair: (pair[0].time_ns, (pair[1] / SHRUNK_FILE).exists()))
    if as_json:
        print_json(_row(*pair) for pair in found)
    elif found:
        print_table(["incident", "time", "task", "cause", "inputs", "command"], (_cells(*p) for p in found))
    else:
        where = directory if all_runs else f"run {runs[0].path.name}; --all looks in every run"
        echo(f"No incidents in {where}.")


def _row(incident: Incident, folder: Path) -> dict[str, Any]:
    saved = [entry for entry in incident.inputs if entry.stored]
    return {
        "id": incident.id,
        "run": incident.run_id,
        "step": incident.step,
        "task": incident.task_name,
        "label": incident.label,
        "time": incident.time_ns / NS_PER_S,
        "cause": incident.cause,
        "program": incident.program.name if incident.program else None,
        "signal": incident.signal,
        "command": " | ".join(shlex.join(launch.argv) for launch in incident.launches) or None,
        "inputs": len(incident.inputs),
        "saved_inputs": len(saved),
        "saved_bytes": sum(entry.size_bytes or 0 for entry in saved),
        "shrunk": (folder / SHRUNK_FILE).exists(),
        "path": str(folder),
    }


def _cells(incident: Incident, folder: Path) -> list[str]:
    row = _row(incident, folder)
    saved = f"{row['saved_inputs']} of " if row["saved_inputs"] < row["inputs"] else ""
    commands = (brief_command(each.words, row["program"]) for each in incident.launches if each.words)
    return [
        incident.id,
        local_time(incident.time_ns),
        titled(incident.task_name, incident.label) + ", shrunk" * row["shrunk"],
        Failure(incident.cause, program=row["program"], signal=incident.signal).headline,
        f"{saved}{row['inputs']} ({format_size(row['saved_bytes'])})",
        " | ".join(commands) or "(the job's own code)",
    ]
