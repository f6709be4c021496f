"""Reads a run's samples from Snakemake's jobs, which are known before any of them starts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

_MOST_SAMPLES = 100_000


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
