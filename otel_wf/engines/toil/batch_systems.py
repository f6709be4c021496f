"""How each of Toil's batch systems differs in what it submits, and in what it knows of a job."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from otel_wf.conventions import attributes as attr

CRASHED_THE_LEADER = "CRASHED_THE_LEADER"  # The exit reason of a job that Toil failed to ask about.


class ToilsBatchSystem(NamedTuple):
    arguments_variable: str = ""  # It holds options for every job.
    submits_gpus: bool = False
    stderr_log: str = "err"  # Toil's name for the log that gets a job's stderr.
    splits_command: bool = False  # The job's command is several words of the submit line, not one.
    submits_commands: bool = False  # It makes a mapping of condor_submit's commands, and no line.
    time_option: str = ""  # How a job gets more time, where the engine's usual advice does not apply.
    cluster: Callable[[], str | None] = lambda: None  # Where it submits, if not to the local scheduler.
    facts_at_issue: Callable[[Any, int], Mapping[str, Any]] | None = None  # Where it has no submit line.


def _kubernetes_job(batch_system: Any, toil_id: int) -> Mapping[str, Any]:
    return {
        **dict.fromkeys((attr.BATCH_JOB_ID, attr.K8S_JOB), f"{batch_system.job_prefix}{toil_id}"),
        **dict.fromkeys((attr.BATCH_NAMESPACE, attr.K8S_NAMESPACE), batch_system.namespace),
    }


def _aws_job(batch_system: Any, toil_id: int) -> Mapping[str, Any]:
    job_id = batch_system.bs_id_to_aws_id.get(toil_id)
    return {attr.BATCH_JOB_ID: job_id, attr.BATCH_PARTITION_REQUESTED: batch_system.queue}


def _remote_schedd() -> str | None:
    schedd, pool = os.environ.get("TOIL_HTCONDOR_SCHEDD"), os.environ.get("TOIL_HTCONDOR_COLLECTOR")
    return f"{schedd} in {pool}" if schedd and pool else None


_BY_NAME = {
    "slurm": ToilsBatchSystem("TOIL_SLURM_ARGS", submits_gpus=True),
    "grid_engine": ToilsBatchSystem(
        "TOIL_GRIDENGINE_ARGS", stderr_log="out", splits_command=True, time_option="-l h_rt"
    ),
    "lsf": ToilsBatchSystem("TOIL_LSF_ARGS", time_option="-W"),
    "torque": ToilsBatchSystem("TOIL_TORQUE_ARGS", time_option="-l walltime"),
    "htcondor": ToilsBatchSystem(
        "TOIL_HTCONDOR_PARAMS",
        submits_commands=True,
        time_option="allowed_execute_duration, or the pool's own command for it,",
        cluster=_remote_schedd,
    ),
    "kubernetes": ToilsBatchSystem(submits_gpus=True, facts_at_issue=_kubernetes_job),
    "aws_batch": ToilsBatchSystem(facts_at_issue=_aws_job),
}


def toils_batch_system(name: str | None) -> ToilsBatchSystem:
    return _BY_NAME.get(name or "", ToilsBatchSystem())
