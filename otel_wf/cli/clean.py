import math
import sys
import time
from collections.abc import Sequence

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted
from otel_wf.base.units import NS_PER_S, format_size
from otel_wf.cli.common import echo, local_time, print_table, runs_argument, warn
from otel_wf.incidents import cleaning
from otel_wf.recording.folder import RunFolder, list_runs
from otel_wf.recording.sent import is_undelivered
from otel_wf.schedulers.orphans import ask_about_orphans

_DEFAULT_DAYS = 30


@click.command()
@runs_argument
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0, 10**6),
    metavar="DAYS",
    help=f"Take runs that ended this long ago. Default without RUN: {_DEFAULT_DAYS}.",
)
@click.option("--incidents", "incidents_only", is_flag=True, help="Remove only incidents and their inputs.")
@click.option("--unsent", is_flag=True, help="Also remove runs whose spans never reached their endpoint.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def command(
    runs: Sequence[str], days: float | None, incidents_only: bool, unsent: bool, dry_run: bool, yes: bool
) -> None:
    """Free the space of old runs. It says first what goes, and leaves runs that are still going."""
    if days is not None and math.isnan(days):
        raise UserError("--older-than needs a number of days")
    directory = read_settings().directory
    chosen = list(dict.fromkeys(cleaning.run_named(directory, name) for name in runs)) or list_runs(directory)
    days = (0 if runs else _DEFAULT_DAYS) if days is None else days
    planned = (_removal(run, days, incidents_only, unsent, named=bool(runs)) for run in chosen)
    removals = [removal for removal in planned if removal and removal.paths]
    if not removals:
        age = f" that ended over {days:g} days ago. --older-than 0 takes all that have ended" if days else ""
        echo(f"Nothing to remove: no {'incidents of ' if incidents_only else ''}runs in {directory}{age}.")
        return
    rows = (
        [r.run.path.name, local_time(r.ended_ns), f"{r.incidents:,}", format_size(r.size_bytes), r.workflow]
        for r in removals
    )
    print_table(["run", "ended", "incidents", "size", "workflow"], rows, right={"incidents", "size"})
    what = ("the incidents of " if incidents_only else "") + counted(len(removals), "run")
    echo(f"Removing {what} frees {format_size(sum(removal.size_bytes for removal in removals))}.")
    if dry_run or not (yes or (sys.stdin.isatty() and click.confirm("Remove?"))):
        echo("Nothing was removed." if dry_run else "Nothing was removed. Add --yes to remove.")
        return
    freed_bytes = 0
    for removal in removals:
        if cleaning.remove(removal, ask_about_orphans):
            freed_bytes += removal.size_bytes
        else:
            warn(f"run {removal.run.path.name} has been restarted, and stays.")
    echo(f"Freed {format_size(freed_bytes)}.")


def _removal(
    run: RunFolder, days: float, incidents_only: bool, unsent: bool, *, named: bool
) -> cleaning.Removal | None:
    try:
        if not run.info().marker:  # Then it may be any folder that happens to hold a run.json.
            raise UserError(f"{run.path} has no readable run.json. If it is a run, remove it yourself.")
        ended_ns = cleaning.ended_ns(run, ask_about_orphans)
        if ended_ns is None:
            raise UserError(f"run {run.path.name} is still going, and stays.")
        if days and time.time_ns() - ended_ns < days * 86400 * NS_PER_S:
            return None
        if not (unsent or incidents_only) and is_undelivered(run):
            name = run.path.name
            raise UserError(
                f"run {name} has spans that no endpoint has had, and stays. Deliver them with "
                f"`otel-wf send {name}`, or give them up with --unsent."
            )
    except UserError as error:
        if named:
            raise
        warn(str(error))
        return None
    return cleaning.plan_removal(run, ended_ns, incidents_only=incidents_only)
