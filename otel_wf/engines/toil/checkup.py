"""What `otel-wf doctor` needs to know of Toil."""

import inspect
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted
from otel_wf.engines import current_settings
from otel_wf.engines.toil.batch_systems import toils_batch_system
from otel_wf.engines.toil.engine import ENGINE, VERSIONS
from otel_wf.engines.toil.request_file import load_requests
from otel_wf.engines.toil.seams import SEAMS
from otel_wf.leader.checkup import FAILED, OK, WARNING, Check, check_seams, check_version, import_problem
from otel_wf.leader.node_checks import Needs

# Toil's extras: the runner, the package that it is built on, and the modules patched only for its sake.
_EXTRAS = {
    "cwl": ("toil.cwl.cwltoil", "cwltool", ("toil.cwl.", "cwltool.", "cwl_utils.")),
    "wdl": ("toil.wdl.wdltoil", "WDL", ("toil.wdl.", "WDL")),
}
# These batch systems need a library, which Toil's extra of the same name installs.
_WITH_LIBRARY = ("htcondor", "kubernetes")


def checks(system: str | None) -> Iterator[Check]:
    from toil.version import baseVersion

    yield check_version(VERSIONS, baseVersion)
    seams = SEAMS
    for extra, (runner, package, modules) in _EXTRAS.items():
        if problem := import_problem(runner):
            seams = tuple(seam for seam in seams if not seam.module.startswith(modules))
            if find_spec(package):  # Without it, nobody here expects the runner to work.
                fix = f"If you need it, install toil[{extra}]=={baseVersion}."
                yield Check(extra, WARNING, f"toil-{extra}-runner cannot start: {problem}. {fix}")
    problem = import_problem(f"toil.batchSystems.{system}") if system in _WITH_LIBRARY else None
    unused = [f"toil.batchSystems.{name}" for name in _WITH_LIBRARY if problem or name != system]
    yield check_seams(ENGINE, [seam for seam in seams if seam.module not in unused])
    if problem:
        fix = f"Install toil[{system}]=={baseVersion}."
        yield Check("batch system", FAILED, f"Toil cannot submit to {system}: {problem}. {fix}")
    elif system is not None and system not in _WITH_LIBRARY and not _can_submit(system):
        yield Check("batch system", FAILED, f"Toil {baseVersion} cannot submit to {system}. Use Toil 9.5.")
    if path := current_settings().requests_file:
        try:
            yield Check("requests", OK, f"{path} has {counted(len(load_requests(path, {})), 'request')}")
        except UserError as error:
            yield Check("requests", FAILED, str(error))


def site_arguments(system: str | None, typed: str | None) -> list[str]:
    """Return the scheduler's options that Toil would add to every job."""
    text = os.environ.get(toils_batch_system(system).arguments_variable, "") if typed is None else typed
    if typed is None and toils_batch_system(system).submits_commands:
        return [word for command in text.split(";") if command.strip() for word in ("-append", command)]
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"cannot read the scheduler's arguments {text!r}: {error}") from error
    usual = {"--partition": "TOIL_SLURM_PARTITION", "--qos": "TOIL_SLURM_QOS"} if system == "slurm" else {}
    return [f"{option}={os.environ[name]}" for option, name in usual.items() if os.environ.get(name)] + words


def worker_needs(job_store: str, log_folder: str | None, run_folder: Path) -> Needs:
    from toil import resolveEntryPoint

    is_folder = not re.match(r"(?!file:)\w+:", job_store)
    defaults = map(os.environ.get, ("TOIL_BATCH_LOGS_DIR", "TOIL_WORKDIR_OVERRIDE", "TOIL_WORKDIR"))
    logs = log_folder or next(filter(None, defaults), None) or tempfile.gettempdir()
    store = Path(os.path.abspath(job_store.removeprefix("file:"))) if is_folder else None
    worker = resolveEntryPoint("_toil_worker")
    return Needs(worker, store, Path(os.path.abspath(logs)), run_folder, ENGINE.shared_logs)


def _can_submit(system: str) -> bool:
    """False where Toil cannot submit at all: 9.6.0 passes a walltime that only its Slurm code takes."""
    from toil.batchSystems.abstractGridEngineBatchSystem import AbstractGridEngineBatchSystem
    from toil.batchSystems.registry import get_batch_system

    passed, taken = (
        inspect.signature(owner.GridEngineThread.prepareSubmission).parameters
        for owner in (AbstractGridEngineBatchSystem, get_batch_system(system))
    )
    return "walltime" in taken or "walltime" not in passed
