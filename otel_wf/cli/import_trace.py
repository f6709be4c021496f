from pathlib import Path

import click

from otel_wf.analysis.kept_table import keep_table
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted
from otel_wf.cli.common import echo, json_option, print_json, warn
from otel_wf.importing.importer import record
from otel_wf.importing.kinds import launch_log_in, read_files, read_run


@click.command()
@click.argument(
    "files", nargs=-1, required=True, metavar="FILE...", type=click.Path(exists=True, allow_dash=True)
)
@click.option("--workflow", metavar="NAME", help="The workflow's name. By default its own, or the file's.")
@click.option(
    "--decimal-mark", type=click.Choice([".", ","]), help="For a file that leaves 1,234 or 1.234 in doubt."
)
@json_option
def command(files: tuple[str, ...], workflow: str | None, decimal_mark: str | None, as_json: bool) -> None:
    """Make a run from what an engine or a scheduler has left behind, or from a table of tasks.

    It reads Nextflow's launch folder, log or trace, Cromwell's metadata, sacct's output and Snakemake's
    benchmarks. Failed tasks whose work folders are still there get a cause and an incident to replay.

    A table has the columns of `otel-wf tasks --csv`, of which only step is required. FILE may be
    compressed with gzip, or be - for standard input. Benchmarks may be several files, or a folder. The
    limits are 256 MiB, and 1,000,000 lines of a table.
    """
    if not files[1:] and (log := launch_log_in(Path(files[0]))):
        files = (str(log),)
    source = "<stdin>" if files == ("-",) else files[0]
    place = Path(source.strip("<>").removesuffix(".gz")).absolute()
    try:
        if files[1:] or Path(source).is_dir():
            trace = read_files(list(map(Path, files)), decimal_mark)
        else:
            with click.open_file(files[0], "rb") as file:
                trace = read_run(file, decimal_mark, str(place))  # type: ignore[arg-type]
        workflow = workflow or trace.workflow or (place.parent if files[1:] else place).stem
        folder, by_step = record(trace, workflow, read_settings())
    except OSError as error:
        raise UserError(f"cannot import {source}: {error.strerror}: {error.filename}") from error
    except UserError as error:
        raise UserError(f"cannot import {source}: {error}") from error
    keep_table(folder, patience_s=0)
    run_id, count = folder.path.name, by_step.total()
    if as_json:
        print_json([{"id": run_id, "workflow": workflow, "tasks": count, "path": str(folder.path)}])
    else:
        steps = counted(len(by_step), "step")
        echo(f"Imported {counted(count, 'task')} of {steps} as run {run_id}.")
        why = "otel-wf why, " if trace.remains or (trace.end and trace.end.failed) else ""
        echo(f"Next: {why}otel-wf tasks, otel-wf advise, otel-wf cost, otel-wf report -o report.html")
    for note in trace.notes:
        warn(note)
