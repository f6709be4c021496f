"""Names, labels and requests, as Toil's job descriptions hold them."""

import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from otel_wf.base.hooks import Call
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.recording.usage import Request

CWL_TOOL_JOB, WDL_TASK_JOB = "CWLJob", "WDLTaskJob"
# Set on a CWL job's description when the job is made, since Toil's own name for it may lack the step.
NAME_STAMP = "otel_wf_name"
FACTS_STAMP = "otel_wf_facts"
LABEL_STAMP = "otel_wf_label"
RULES_STAMP = "otel_wf_routes"  # On Toil's config, which every worker reads, as are the next two.
REQUESTS_STAMP = "otel_wf_requests"  # By step or pattern, the amounts in OTEL_WF_SIZING's file.
MOST_MEMORY_STAMP = "otel_wf_most_memory"  # No retry raises one of those amounts further.
RETRY_STAMP = "otel_wf_retry"  # On a job that failed: those amounts that Toil has raised.
STOPS_A_SERVICE = "error jobStoreID has been removed"  # Toil raises it in a service when another job fails.
_UUID = r"(?:_:)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RUNNERS_JOB = r"(?:CWL|WDL)(?:\w*(?:Job|Wrapper)|Workflow|Scatter|Gather|Loop\w*)"
_TOILS_JOBS = (
    "ResolveIndirect", "EncapsulatedJob", "ImportsJob", "WorkerImportJob", "CombineImportsJob", "Job",
)  # fmt: skip


class Names(NamedTuple):
    step: str  # The same for all shards and attempts.
    task: str
    internal: bool  # The runner's own work, not a step that the user wrote.


def cwl_name(cwl_id: str) -> str:
    """Return the last part of the ID of a CWL step, tool or input."""
    return re.split(r"[#/]", cwl_id)[-1]


def names_of(description: Any) -> Names:
    kind, unit = description.jobName, description.unitName
    if kind in (CWL_TOOL_JOB, WDL_TASK_JOB):
        name = getattr(description, NAME_STAMP, None) or _readable(unit)
        if kind == WDL_TASK_JOB:
            name = name.removesuffix(".command").partition(".")[2] or name.removesuffix(".command")
        parts = (name or kind).split(".")
        shards = [part for part in parts if re.fullmatch(r"(?:iteration)?\d+", part)]
        step = [part for part in parts if part not in shards]
        return Names(".".join(step or shards), ".".join(step + shards), False)
    if kind in _TOILS_JOBS or (kind.startswith(("CWL", "WDL")) and re.fullmatch(_RUNNERS_JOB, kind)):
        return Names(kind, f"{kind} {_readable(unit)}".strip(), True)
    return Names(kind, unit or kind, False)


def identity_of(description: Any) -> str:
    """Give the ID that a job was made with, though a chained job takes over that of its chain's head."""
    return str(description.get_chain()[-1].job_store_id)


def hand_down_labels(call: Call) -> None:
    """Label the new jobs as they are saved, when all their predecessors are known."""
    jobs = (call.instance, *call.instance._registry.values())
    if any(getattr(job.description, LABEL_STAMP, None) for job in jobs):
        for job in call.instance.getTopologicalOrderingOfJobs():
            labels = {getattr(each.description, LABEL_STAMP, None) for each in job._directPredecessors}
            if len(labels) == 1 and not hasattr(job.description, LABEL_STAMP):
                setattr(job.description, LABEL_STAMP, labels.pop())


def hint_of(description: Any) -> str | None:
    name: str | None = getattr(description, FACTS_STAMP, {}).get(attr.REQUEST_HINT)
    return name


def entry_for(description: Any) -> str | None:
    """Find a job's entry in the file of requests: its step's own, or else the first pattern that fits."""
    if not (entries := getattr(getattr(description, "_config", None), REQUESTS_STAMP, None)):
        return None
    if (names := names_of(description)).step in entries:
        return names.step
    return None if names.internal else next((each for each in entries if fnmatchcase(names.step, each)), None)


def overrides_of(description: Any) -> dict[str, float]:
    """Give what the file of requests sets for a job, by Toil's names for its requirements."""
    config = getattr(description, "_config", None)
    if (entry := entry_for(description)) is None or stays_with_leader(description, config):
        return {}
    raised, amounts = getattr(description, RETRY_STAMP, {}), getattr(config, REQUESTS_STAMP)[entry]
    amounts = {name: max(amount, raised.get(name, 0)) for name, amount in amounts.items()}
    if "memory" in amounts:
        amounts["memory"] = min(amounts["memory"], getattr(config, MOST_MEMORY_STAMP))
    return amounts


def stays_with_leader(description: Any, config: Any) -> bool:
    return bool(description.local and not config.run_local_jobs_on_workers)


def request_of(description: Any) -> Request:
    """Give what a job is submitted with: what it declares, unless the file of requests says otherwise."""
    get = overrides_of(description).get
    accelerators = [
        ":".join(str(wanted[key]) for key in ("kind", "model", "count") if key in wanted)
        for wanted in description.accelerators
    ]
    return Request(
        cores=float(get("cores", description.cores)),
        memory_bytes=int(get("memory", description.memory)),
        disk_bytes=int(get("disk", description.disk)),
        walltime_s=get("walltime") or getattr(description, "walltime", None) or None,
        accelerators=",".join(accelerators) or None,
    )


def is_service(description: Any) -> bool:
    return hasattr(description, "terminateJobStoreID")


def facts_of(description: Any, job_store: str) -> dict[str, Value | None]:
    """Give the attributes that a job's span and its task's span share."""
    names, service = names_of(description), is_service(description)
    is_python = not (names.internal or service or description.jobName in (CWL_TOOL_JOB, WDL_TASK_JOB))
    unit = (description.unitName or "").removeprefix(f"{names.step} ")  # "align S1" is of the sample S1.
    return {
        attr.STEP: names.step,
        attr.TASK_NAME: names.task,
        attr.LABEL: getattr(description, LABEL_STAMP, None) or (is_python and unit) or None,
        attr.REQUEST_HINT: hint_of(description),
        attr.INTERNAL: names.internal or None,
        attr.JOB_ID: identity_of(description),
        attr.JOB_STORE: job_store,
        attr.JOB_STORE_ID: str(description.jobStoreID),
        attr.IS_SERVICE: service or None,
        **request_of(description).attributes(),
    }


def _readable(unit_name: str) -> str:
    return ".".join(part for part in re.sub(_UUID, "", unit_name).split(".") if part)
