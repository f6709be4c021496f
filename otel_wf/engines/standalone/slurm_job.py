"""What Slurm's variables say of the job that this process is part of."""

from collections.abc import Mapping
from typing import NamedTuple

from otel_wf.base.units import MIB
from otel_wf.recording.usage import Request


class SlurmJob(NamedTuple):
    run: str | None = None  # The same for all of an array.
    job_name: str | None = None
    array_index: str | None = None
    attempt: int = 1
    request: Request = Request()


def slurm_job_in(environ: Mapping[str, str]) -> SlurmJob:
    def number(name: str) -> int | None:
        value = environ.get(f"SLURM_{name}", "")
        return int(value) or None if value.isdecimal() else None  # --mem=0 is a whole node, of unknown size.

    job_id = number("ARRAY_JOB_ID") or number("JOB_ID")
    if job_id is None:
        return SlurmJob()
    cores = number("CPUS_PER_TASK") or number("CPUS_ON_NODE")
    memory_mib = number("MEM_PER_NODE") or (number("MEM_PER_CPU") or 0) * (number("CPUS_ON_NODE") or 0)
    start_s, end_s = number("JOB_START_TIME"), number("JOB_END_TIME")
    return SlurmJob(
        run=f"slurm-{job_id}",
        job_name=environ.get("SLURM_JOB_NAME"),
        array_index=environ.get("SLURM_ARRAY_TASK_ID"),
        attempt=(number("RESTART_COUNT") or 0) + 1,
        request=Request(
            cores=float(cores) if cores else None,
            memory_bytes=memory_mib * MIB or None,
            walltime_s=end_s - start_s if start_s and end_s else None,
        ),
    )
