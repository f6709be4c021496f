"""What a scheduler tells a job through its environment."""

from collections.abc import Mapping

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value, known

# The variables that hold the job's ID, its partition and its node.
_SCHEDULERS = {
    "slurm": ("SLURM_JOB_ID", "SLURM_JOB_PARTITION", "SLURMD_NODENAME"),
    "lsf": ("LSB_JOBID", "LSB_QUEUE", ""),
    "torque": ("PBS_JOBID", "PBS_QUEUE", ""),
    "aws_batch": ("AWS_BATCH_JOB_ID", "AWS_BATCH_JQ_NAME", ""),
    "grid_engine": ("JOB_ID", "QUEUE", ""),
}
# Only what a scheduler sets itself: CUDA_VISIBLE_DEVICES may have come along from the user's shell.
_GPU_VARIABLES = {"slurm": "SLURM_JOB_GPUS", "lsf": "CUDA_VISIBLE_DEVICES_ORIG", "grid_engine": "SGE_HGR_gpu"}


def scheduler_facts(environ: Mapping[str, str]) -> dict[str, Value]:
    for system, (job_id, partition, node) in _SCHEDULERS.items():
        if job_id in environ and (system != "grid_engine" or "SGE_ROOT" in environ):
            count = len(environ.get(_GPU_VARIABLES.get(system, ""), "").replace(",", " ").split())
            return known(
                {
                    attr.BATCH_SYSTEM: system,
                    attr.BATCH_JOB_ID: environ[job_id],
                    attr.BATCH_PARTITION: environ.get(partition),
                    attr.BATCH_NODE: environ.get(node),
                    attr.BATCH_ACCELERATORS: f"gpu:{count}" if count else None,
                }
            )
    return {}
