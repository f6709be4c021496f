"""Route hints: a name on a job that a rule in OTEL_WF_ROUTES can match."""

from __future__ import annotations

from typing import Any, TypeVar

# A plain string on the job's description, which a worker without otel-wf can still unpickle.
HINT_STAMP = "otel_wf_hint"
JobT = TypeVar("JobT")


def hint(job: JobT, name: str) -> JobT:
    """Mark a Toil job for the routing rule with ``hint = name``, and return the job.

    Call it in the job that creates ``job``, before or after adding it. With no rules it has no effect.
    """
    description = getattr(job, "description", None)
    if not hasattr(description, "jobStoreID"):
        raise TypeError(f"otel_wf.hint() takes a Toil job, not {type(job).__name__}")
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a hint is a name such as 'fast-io', not {name!r}")
    setattr(description, HINT_STAMP, name.strip())
    return job


def hint_of(description: Any) -> str | None:
    return getattr(description, HINT_STAMP, None)
