import shlex
from pathlib import Path

import click

from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted
from otel_wf.cli.common import echo, json_option, opened_run, print_json, print_table, run_argument, warn
from otel_wf.recording.folder import list_runs
from otel_wf.schedulers import NAMES, installed_scheduler, scheduler_named
from otel_wf.schedulers.routes import Placement, explain
from otel_wf.schedulers.routes_file import check_rules, load_rules


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@run_argument
@click.option(
    "--batch-system",
    "--batchSystem",
    "system",
    type=click.Choice((*NAMES, "none")),
    help="The scheduler that must know the partitions. Default: the one installed here.",
)
@json_option
def command(file: Path, run: str | None, system: str | None, as_json: bool) -> None:
    """Check routing rules, and show where they would send the tasks of a past run."""
    rules, scheduler = load_rules(file), scheduler_named(system) or installed_scheduler()
    if system != "none" and (unchecked := check_rules(rules, file, scheduler)):
        warn(f"the partitions were not checked: {unchecked}")
    heading = f"{file} has {counted(len(rules), 'rule')}."
    if run or list_runs(read_settings().directory):
        with opened_run(run) as recording:
            rows = explain(rules, recording.task_spans())
            heading += f" The tasks are those of run {recording.info.id} ({recording.info.workflow})."
    else:
        rows = explain(rules, None)
        heading += " There is no recorded run to try them on."
    if as_json:
        print_json(row._asdict() for row in rows)
        return
    echo(heading)
    if rows:
        print_table(("RULE", "SENDS TO", "TASKS", "RAN ON", "STEP"), map(_cells, rows), right=("TASKS",))


def _cells(row: Placement) -> list[str]:
    unused = f"(all taken by {'; '.join(row.shadowed_by)})" if row.shadowed_by else "-"
    return [
        row.route or "(no rule)",
        " ".join((row.partition, *map(shlex.quote, row.args))) if row.partition else "(as without rules)",
        "-" if row.tasks is None else f"{row.tasks:,}",
        ", ".join(row.ran_on) or "-",
        row.step or unused,
    ]
