from pathlib import Path
from typing import BinaryIO

import click

from otel_wf.cli.common import echo, json_option, print_json, warn
from otel_wf.engines.importing.importer import read_run, record
from otel_wf.errors import UserError
from otel_wf.settings import read_settings
from otel_wf.text import counted


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--workflow", metavar="NAME", help="The workflow's name. By default, the file's.")
@click.option(
    "--decimal-mark", type=click.Choice([".", ","]), help="For a file that leaves 1,234 or 1.234 in doubt."
)
@json_option
def command(file: BinaryIO, workflow: str | None, decimal_mark: str | None, as_json: bool) -> None:
    """Make a run from a Nextflow trace, or from a table of tasks.

    The table has the columns of `otel-wf tasks --csv`, of which only step is required. FILE may be
    compressed with gzip, or be - for standard input. The limits are 256 MiB and 1,000,000 lines.
    """
    source = str(getattr(file, "name", "<stdin>"))
    workflow = workflow or Path(source.strip("<>").removesuffix(".gz")).stem
    try:
        trace = read_run(file, decimal_mark)
        folder, by_step = record(trace, workflow, read_settings())
    except UserError as error:
        raise UserError(f"cannot import {source}: {error}") from error
    run_id, count = folder.path.name, by_step.total()
    if as_json:
        print_json([{"id": run_id, "workflow": workflow, "tasks": count, "path": str(folder.path)}])
    else:
        steps = counted(len(by_step), "step")
        echo(f"Imported {counted(count, 'task')} of {steps} as run {run_id}.")
        echo("Next: otel-wf tasks, otel-wf advise, otel-wf report -o report.html")
    for note in trace.notes:
        warn(note)
