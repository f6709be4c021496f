"""Decides which of Toil's jobs may be submitted with less memory, and which failures earn a free retry."""

import re
from functools import cache
from typing import Any

from otel_wf.base.guard import warn_once
from otel_wf.base.hooks import locate
from otel_wf.conventions import attributes as attr, outcomes
from otel_wf.engines.toil.batch_systems import toils_batch_system
from otel_wf.engines.toil.descriptions import is_service, stays_with_leader
from otel_wf.engines.toil.routing import demand_in, rules_in
from otel_wf.engines.toil.seams import CHARGE_FAILURE
from otel_wf.leader.auto_sizing import AutoSizing
from otel_wf.recording.span import Span
from otel_wf.schedulers import NAMES, scheduler_named
from otel_wf.schedulers.routes import first_match

# The batch systems to which Toil submits a job's memory as its limit. On one machine, and on Mesos, it is
# only a number that decides how many jobs start together.
_LIMIT_MEMORY = (*NAMES, "aws_batch")
# Toil's reasons for a job that was cancelled or preempted, and for one whose node went away.
_ENDED_FROM_OUTSIDE = ("KILLED", "LOST")
_SCHEDULERS_OWN_DOING = (outcomes.CANCELLED, outcomes.EVICTED, outcomes.PREEMPTED, outcomes.NODE_LOST)
_SETS_MEMORY = r"(?i)mem\w*\s*=|\b(?:vf|virtual_free)=|^--mem|^-M$"  # In any scheduler's options.
_OUT_OF_TIME_OR_MEMORY = ("TIMELIMIT", "MAXJOBDURATION", "MEMLIMIT")


def reservation_for(description: Any, config: Any, sizing: AutoSizing) -> int | None:
    """Return the bytes to submit a job with, if that may be less than it declares."""
    if stays_with_leader(description, config):
        return None
    if why := _why_unenforced(config):
        warn_once("sizing", f"OTEL_WF_SIZING=auto leaves every request as it is: {why}.")
        return None
    # A checkpoint's worker charges its own retries. A service's clients would fail with it.
    is_plain = description.has_body() and not (is_service(description) or hasattr(description, "checkpoint"))
    takes_a_node = (
        config.batchSystem == "slurm"
        and getattr(config, "slurm_default_all_mem", False)
        and "memory" not in description.requirements
    )
    is_refused = description.memory > config.maxMemory  # Toil must still see that, and say so.
    if not is_plain or takes_a_node or is_refused or locate(CHARGE_FAILURE) is None:
        return None
    route = first_match(rules_in(config), demand := demand_in(description))
    if route and any(re.search(_SETS_MEMORY, word) for word in route.args):
        return None
    return sizing.reservation(demand.step, description.memory)


def earns_free_retry(job: Span, exit_reason: str | None, sizing: AutoSizing) -> bool:
    """True unless it is known that a smaller reservation did not fail this job."""
    if (reserved_bytes := job.integer(attr.RESERVED_MEMORY)) is None or exit_reason in _ENDED_FROM_OUTSIDE:
        return False
    if job.text(attr.BATCH_OUTCOME) in (*_SCHEDULERS_OWN_DOING, outcomes.OUT_OF_DISK):
        return False
    scheduler = scheduler_named(job.text(attr.BATCH_SYSTEM))
    return (
        exit_reason in _OUT_OF_TIME_OR_MEMORY
        or bool(scheduler and scheduler.limits_address_space)
        or not sizing.failed_by_itself(job, reserved_bytes)
    )


def _why_unenforced(config: Any) -> str | None:
    system = config.batchSystem
    if system not in _LIMIT_MEMORY:
        return f"on {system}, nothing is known to stop a job that outgrows its reservation"
    if system == "grid_engine" and config.manualMemArgs:
        return "with --manualMemArgs, Toil submits no memory"
    if system == "slurm" and not getattr(config, "slurm_allocate_mem", True):
        return "with --slurmAllocateMem=False, Toil submits no memory"
    return _ask_once(system)


@cache
def _ask_once(system: str) -> str | None:
    scheduler, cluster = scheduler_named(system), toils_batch_system(system).cluster()
    return scheduler.of_cluster(cluster).why_memory_is_unenforced() if scheduler else None
