import json
from collections.abc import Iterator
from pathlib import Path

import click

from otel_wf.analysis.run_list import RunRow
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.cli.common import echo, json_option, local_time, print_json, print_table, warn
from otel_wf.recording.folder import list_runs
from otel_wf.recording.reader import Recording
from otel_wf.schedulers.orphans import ask_about_orphans


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the recorded runs, the latest last."""
    directory = read_settings().directory
    runs = [RunRow.of(recording, in_full=as_json) for recording in readable_runs(directory)]
    if as_json:
        print_json({**run._asdict(), "parameters": json.loads(run.parameters or "null")} for run in runs)
    elif runs:
        print_table(["run", "status", "started", "time", "workflow"], map(_cells, runs), right={"time"})
    else:
        echo(f"No runs in {directory}. Run a workflow with TOIL_OTEL_ENDPOINT=local, or try `otel-wf demo`.")


def readable_runs(directory: Path) -> Iterator[Recording]:
    """Yield the runs, oldest first, and warn of any that a later release has written."""
    for folder in list_runs(directory):
        try:
            yield Recording(folder, ask_about_orphans)
        except UserError as error:
            warn(str(error))


def _cells(run: RunRow) -> list[str]:
    status = run.status + (" (leader died)" if run.leader_dead else "")
    started = local_time(round(run.start_time * NS_PER_S))
    return [run.id, status, started, format_duration(run.duration_s), run.workflow]
