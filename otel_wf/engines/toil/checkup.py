"""What `otel-wf doctor` needs to know of Toil."""

import inspect
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.hooks import Seam, locate
from otel_wf.base.text import one_line
from otel_wf.engines.toil.seams import SEAMS, SUPPORTED_VERSIONS
from otel_wf.leader.checkup import FAILED, OK, WARNING, Check
from otel_wf.leader.node_checks import Needs
from otel_wf.routing.submit_line import GRID_ENGINE, LSF, SLURM, TORQUE

_ARGUMENTS = {
    SLURM: "TOIL_SLURM_ARGS",
    GRID_ENGINE: "TOIL_GRIDENGINE_ARGS",
    LSF: "TOIL_LSF_ARGS",
    TORQUE: "TOIL_TORQUE_ARGS",
}
# Toil's extras: the runner, the package that it is built on, and the modules patched only for its sake.
_EXTRAS = {
    "cwl": ("toil.cwl.cwltoil", "cwltool", ("toil.cwl.", "cwltool.", "cwl_utils.")),
    "wdl": ("toil.wdl.wdltoil", "WDL", ("toil.wdl.", "WDL.")),
}


def check_toil(system: str | None) -> Iterator[Check]:
    if find_spec("toil") is None:
        yield Check("toil", WARNING, "Toil is not installed in this Python. Install otel-wf beside it.")
        return
    from toil.version import baseVersion

    oldest, newest = SUPPORTED_VERSIONS
    if oldest <= tuple(map(int, re.findall(r"\d+", baseVersion)[:2])) <= newest:
        yield Check("toil", OK, f"{baseVersion} is supported")
    else:
        tested = "{}.{} to {}.{}".format(*oldest, *newest)
        yield Check("toil", WARNING, f"{baseVersion} is untested; otel-wf supports {tested}")
    seams = SEAMS
    for extra, (runner, package, modules) in _EXTRAS.items():
        if problem := _import_problem(runner):
            seams = tuple(seam for seam in seams if not seam.module.startswith(modules))
            if find_spec(package):  # Without it, nobody here expects the runner to work.
                fix = f"If you need it, install toil[{extra}]=={baseVersion}."
                yield Check(extra, WARNING, f"toil-{extra}-runner cannot start: {problem}. {fix}")
    yield check_seams(seams)
    if system is not None and not _can_submit(system):
        yield Check("batch system", FAILED, f"Toil {baseVersion} cannot submit to {system}. Use Toil 9.5.")


def check_seams(seams: Sequence[Seam]) -> Check:
    needed = [seam for seam in seams if not seam.optional]
    lost = [f"{s.purpose} ({s.target})" for s in needed if _import_problem(s.module) or locate(s) is None]
    if lost:
        return Check("seams", FAILED, f"with this Toil, otel-wf lacks: {'; '.join(lost)}")
    return Check("seams", OK, f"all {len(needed)} places that otel-wf patches are there")


def site_arguments(system: str | None, typed: str | None) -> list[str]:
    """What Toil would add to every job."""
    text = os.environ.get(_ARGUMENTS.get(system or "", ""), "") if typed is None else typed
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"cannot read the scheduler's arguments {text!r}: {error}") from error
    usual = {"--partition": "TOIL_SLURM_PARTITION", "--qos": "TOIL_SLURM_QOS"} if system == SLURM else {}
    return [
        *(f"{option}={os.environ[name]}" for option, name in usual.items() if os.environ.get(name)),
        *words,
    ]


def worker_needs(job_store: str, log_folder: str | None, run_folder: Path) -> Needs:
    if find_spec("toil") is None:
        raise UserError("a probe looks for Toil's worker, and Toil is not installed in this Python")
    from toil import resolveEntryPoint

    is_folder = not re.match(r"(?!file:)\w+:", job_store)
    defaults = map(os.environ.get, ("TOIL_BATCH_LOGS_DIR", "TOIL_WORKDIR_OVERRIDE", "TOIL_WORKDIR"))
    logs = log_folder or next(filter(None, defaults), None) or tempfile.gettempdir()
    return Needs(
        resolveEntryPoint("_toil_worker"),
        Path(os.path.abspath(job_store.removeprefix("file:"))) if is_folder else None,
        Path(os.path.abspath(logs)),
        run_folder,
    )


def _import_problem(module: str) -> str | None:
    try:
        import_module(module)
    except Exception as error:  # A cwltool or miniwdl of another version can fail in any way.
        return one_line(f"{type(error).__name__}: {error}", 200)
    return None


def _can_submit(system: str) -> bool:
    """Toil 9.6.0 passes a walltime that only its Slurm code takes."""
    from toil.batchSystems.abstractGridEngineBatchSystem import AbstractGridEngineBatchSystem
    from toil.batchSystems.registry import get_batch_system

    passed, taken = (
        inspect.signature(owner.GridEngineThread.prepareSubmission).parameters
        for owner in (AbstractGridEngineBatchSystem, get_batch_system(system))
    )
    return "walltime" in taken or "walltime" not in passed
