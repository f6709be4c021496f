"""How each of Toil's batch systems differs in what it submits, and in what it knows of a job."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from otel_wf.conventions import attributes as attr


class ToilsBatchSystem(NamedTuple):
    arguments_variable: str = ""  # It holds options for every job.
    submits_gpus: bool = False
    joins_streams: bool = False  # A job's stderr goes to the log of its stdout.
    splits_command: bool = False  # The job's command is several words of the submit line, not one.
    returns_environment: bool = False  # prepareSubmission returns that after the line.
    facts_at_issue: Callable[[Any, int], Mapping[str, Any]] = lambda batch_system, toil_id: {}


def _kubernetes_job(batch_system: Any, toil_id: int) -> Mapping[str, Any]:
    return {
        attr.BATCH_JOB_ID: f"{batch_system.job_prefix}{toil_id}",
        attr.BATCH_NAMESPACE: batch_system.namespace,
    }


def _aws_job(batch_system: Any, toil_id: int) -> Mapping[str, Any]:
    job_id = batch_system.bs_id_to_aws_id.get(toil_id)
    return {attr.BATCH_JOB_ID: job_id, attr.BATCH_PARTITION_REQUESTED: batch_system.queue}


_BY_NAME = {
    "slurm": ToilsBatchSystem("TOIL_SLURM_ARGS", submits_gpus=True),
    "grid_engine": ToilsBatchSystem("TOIL_GRIDENGINE_ARGS", joins_streams=True, splits_command=True),
    "lsf": ToilsBatchSystem("TOIL_LSF_ARGS", returns_environment=True),
    "torque": ToilsBatchSystem("TOIL_TORQUE_ARGS"),
    "kubernetes": ToilsBatchSystem(facts_at_issue=_kubernetes_job),
    "aws_batch": ToilsBatchSystem(facts_at_issue=_aws_job),
}


def toils_batch_system(name: str | None) -> ToilsBatchSystem:
    return _BY_NAME.get(name or "", ToilsBatchSystem())
