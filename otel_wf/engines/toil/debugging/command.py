"""``otel-wf debug-job``: its options, and the protection of the job store."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from otel_wf.base.errors import UserError

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_KEPT_FLAGS = 0xC0E  # nosuid, nodev, noexec and those for access times, which a user may not drop.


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
    from otel_wf.engines.toil.debugging.rerun import Rerun

    rerun = Rerun(jobstore, job, folder, post_mortem=post_mortem, starts_services=not (no_services or no_run))
    sys.exit(0 if rerun.run(only_inputs=no_run) else 1)


def _protect(locator: str, folder: Path | None, *, needs_read_only: bool) -> None:
    """Make a file store read-only, since a job may reach it by its path and so pass the overlay by."""
    store = Path(locator.removeprefix("file:")).resolve()
    if not os.path.isdir(store / "jobs"):
        return
    if Path(folder or ".").resolve().is_relative_to(store):
        raise UserError(f"its folder would be inside the job store {store}. Choose another with --dir.")
    if needs_read_only and not _make_read_only(str(store)):
        raise UserError(
            f"not run. This system gives no private mount namespace, so the job could write to {store} by "
            "its path. Toil's own calls never do. To run it all the same, add --unprotected."
        )


def _make_read_only(folder: str) -> bool:
    """Make a folder read-only for this process and its children, or return False. It needs one thread."""
    library, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if not hasattr(library, "unshare"):
        return False
    if library.unshare(_NEW_MOUNTS):
        if library.unshare(_NEW_MOUNTS | _NEW_USERS):
            return False
        try:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        except OSError:
            return False
    place, kept = os.fsencode(folder), os.statvfs(folder).f_flag & _KEPT_FLAGS
    return not (
        library.mount(place, b"/", None, ctypes.c_ulong(_RECURSIVE | _SLAVE), None)
        or library.mount(place, place, None, ctypes.c_ulong(_BIND | _RECURSIVE), None)
        or library.mount(place, place, None, ctypes.c_ulong(_REMOUNT | _BIND | _READ_ONLY | kept), None)
    )
