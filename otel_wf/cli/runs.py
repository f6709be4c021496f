import time

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.cli.common import echo, json_option, local_time, print_json, print_table, warn
from otel_wf.recording.folder import list_runs
from otel_wf.recording.reader import Recording


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the recorded runs, the latest last."""
    directory = read_settings().directory
    rows, cells = [], []
    for folder in list_runs(directory):
        try:
            recording = Recording(folder)
        except UserError as error:
            warn(str(error))
            continue
        info, state = recording.info, recording.state()
        # An import that has no times starts and ends at the same moment.
        duration_s = ((state.ended_ns or time.time_ns()) - state.started_ns) / NS_PER_S or None
        rows.append(
            {
                "id": info.id,
                "workflow": info.workflow,
                "status": state.status,
                "engine": info.engine,
                "start_time": state.started_ns / NS_PER_S,
                "duration_s": duration_s,
                "leader_dead": state.leader_dead,
                "trace_id": state.trace_id,
                "path": str(folder.path),
                "parent": info.parent,
            }
        )
        status = state.status + (" (leader died)" if state.leader_dead else "")
        cells.append(
            [info.id, status, local_time(state.started_ns), format_duration(duration_s), info.workflow]
        )
    if as_json:
        print_json(rows)
    elif rows:
        print_table(["run", "status", "started", "time", "workflow"], cells, right={"time"})
    else:
        echo(f"No runs in {directory}. Run a workflow with TOIL_OTEL_ENDPOINT=local, or try `otel-wf demo`.")
