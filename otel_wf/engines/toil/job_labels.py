"""``otel_wf.label``: names the sample of a Python job, and of the jobs that follow from it."""

from typing import Any, TypeVar

from otel_wf.base.hooks import Call
from otel_wf.engines.toil.descriptions import LABEL_STAMP, description_of

JobT = TypeVar("JobT")


def label(job: JobT, name: str) -> JobT:
    """Mark a Toil job as work on the sample ``name``, and return the job.

    Its children and follow-ons get the label too, unless they also follow a job with another.
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a label is a name such as 'NA12878', not {name!r}")
    for each in (job, getattr(job, "encapsulatedJob", None) or job):
        setattr(description_of(each, "label"), LABEL_STAMP, name.strip())
    return job


def hand_down(call: Call) -> None:
    """Label the new jobs as they are saved, when all their predecessors are known."""
    if any(map(_label_of, (call.instance, *call.instance._registry.values()))):
        for job in call.instance.getTopologicalOrderingOfJobs():
            labels = set(map(_label_of, job._directPredecessors))
            if len(labels) == 1 and not hasattr(job.description, LABEL_STAMP):
                setattr(job.description, LABEL_STAMP, labels.pop())


def _label_of(job: Any) -> str | None:
    name: str | None = getattr(job.description, LABEL_STAMP, None)
    return name
