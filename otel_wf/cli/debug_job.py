from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path

import click

from otel_wf.errors import UserError
from otel_wf.settings import read_settings


@click.command()
@click.argument("jobstore")
@click.argument("job")
@click.option("--pdb", "post_mortem", is_flag=True, help="If it fails, open pdb where the error was raised.")
@click.option(
    "--dir", "folder", type=click.Path(path_type=Path), help="Where to work. Default: debug-NAME, here."
)
@click.option("--no-services", is_flag=True, help="Start no services: they run at their old addresses.")
@click.option("--no-run", is_flag=True, help="Only lay out the job's input files.")
def command(
    jobstore: str, job: str, post_mortem: bool, folder: Path | None, no_services: bool, no_run: bool
) -> None:
    """Run one Toil job again in this process, with its services.

    JOB is a step's or task's name, a job's ID, or an incident. The job store is not changed.
    """
    if find_spec("toil") is None:
        raise UserError("debug-job needs Toil. Run it in the environment that ran the workflow.")
    from otel_wf.engines.toil.debugging.rerun import Options, debug_job

    options = Options(folder, post_mortem, start_services=not no_services, run=not no_run)
    sys.exit(0 if debug_job(jobstore, job, options, read_settings()) else 1)
