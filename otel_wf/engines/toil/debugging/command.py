"""``otel-wf debug-job``: its options, and the protection of the job store."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.engines.toil.debugging.read_only import make_read_only


@click.command()
@click.argument("jobstore")
@click.argument("job")
@click.option("--pdb", "post_mortem", is_flag=True, help="If it fails, open pdb where the error was raised.")
@click.option(
    "--dir", "folder", type=click.Path(path_type=Path), help="Where to work. Default: debug-NAME, here."
)
@click.option("--no-services", is_flag=True, help="Start no services: they run at their old addresses.")
@click.option("--no-run", is_flag=True, help="Only lay out the job's input files.")
@click.option("--unprotected", is_flag=True, help="Run it even where the job store cannot be made read-only.")
def command(
    jobstore: str,
    job: str,
    post_mortem: bool,
    folder: Path | None,
    no_services: bool,
    no_run: bool,
    unprotected: bool,
) -> None:
    """Run one Toil job again in this process, with its services.

    JOB is a step's or task's name, a job's ID, or an incident. The job store is not changed.
    """
    if find_spec("toil") is None:
        raise UserError("debug-job needs Toil. Run it in the environment that ran the workflow.")
    _protect(jobstore, folder, needs_read_only=not (no_run or unprotected))
    from otel_wf.engines.toil.debugging.rerun import RerunOptions, debug_job

    options = RerunOptions(folder, post_mortem, start_services=not no_services, run=not no_run)
    sys.exit(0 if debug_job(jobstore, job, options, read_settings()) else 1)


def _protect(locator: str, folder: Path | None, *, needs_read_only: bool) -> None:
    """Make a file store read-only, since a job may reach it by its path and so pass the overlay by."""
    store = Path(locator.removeprefix("file:")).resolve()
    if not os.path.isdir(store / "jobs"):
        return
    if Path(folder or ".").resolve().is_relative_to(store):
        raise UserError(f"its folder would be inside the job store {store}. Choose another with --dir.")
    if needs_read_only and not make_read_only(str(store)):
        raise UserError(
            f"not run. This system gives no private mount namespace, so the job could write to {store} by "
            "its path. Toil's own calls never do. To run it all the same, add --unprotected."
        )
