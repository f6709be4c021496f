"""Names, requests and samples, read from Snakemake's jobs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.recording.usage import Request

_MB = 10**6
_MOST_SAMPLES = 100_000


def members(job: Any) -> list[Any]:
    """List the jobs of a group, which is submitted as one but recorded rule by rule."""
    return list(job) if job.is_group() else [job]


def name_of(job: Any) -> str:
    """Unique in a run and the same in each of its processes, which Snakemake's job numbers are not."""
    wildcards = ",".join(f"{name}={value}" for name, value in sorted(job.wildcards_dict.items()))
    return f"{job.rule.name}[{wildcards}]" if wildcards else str(job.rule.name)


def facts_of(job: Any) -> dict[str, Value | None]:
    """Give the attributes that a job's span and its task's span share, other than the request."""
    return {
        attr.STEP: job.rule.name,
        attr.TASK_NAME: name_of(job),
        attr.LABEL: ",".join(map(str, job.wildcards_dict.values())) or None,
        attr.JOB_ID: name_of(job),
        attr.INTERNAL: job.is_norun or None,
    }


def cluster_of(job: Any) -> str | None:
    """Name the Slurm cluster that a job's resources send it to. Of several, Slurm chooses one unseen."""
    name = str(next(filter(None, map(job.resources.get, ("cluster", "clusters", "slurm_cluster"))), ""))
    return name if name and "," not in name else None


def request_of(job: Any) -> Request:
    def resource(name: str, unit: int) -> int | None:
        value = job.resources.get(name)
        return int(value * unit) or None if isinstance(value, int | float) else None

    return Request(
        cores=float(job.threads) or None,
        memory_bytes=resource("mem_mb", _MB),
        disk_bytes=resource("disk_mb", _MB),
        walltime_s=resource("runtime", 60),
        accelerators=f"gpu:{gpus}" if (gpus := resource("gpu", 1)) else None,
    )


def first_steps(dag: Any, jobs: Sequence[Any]) -> dict[str, str]:
    """Give each sample's first step. The result is empty if no one wildcard clearly names the samples."""
    values: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        for name, value in job.wildcards_dict.items():
            values[name].add(str(value))
    names = [name for name in values if re.fullmatch(r"(?i)samples?(?:_?(?:id|name))?", name)] or [*values]
    if len(names) != 1:
        return {}
    samples = values.pop(names[0])
    # A label is the wildcards' values with commas between, so a sample must be recognisable among those.
    is_unclear = any("," in each for each in samples) or any(samples & others for others in values.values())
    if is_unclear or len(samples) > _MOST_SAMPLES:
        return {}
    sample_of = {job: str(job.wildcards_dict[names[0]]) for job in jobs if names[0] in job.wildcards_dict}
    return {
        sample: job.rule.name
        for job, sample in sample_of.items()
        if all(sample_of.get(earlier) != sample for earlier in dag.dependencies[job])
    }
