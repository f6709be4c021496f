"""Says which rule takes a Toil job, and whether a worker may go on to the next. Few workers load this."""

from typing import Any

from otel_wf.engines.toil import descriptions
from otel_wf.engines.toil.descriptions import REQUESTS_STAMP, RULES_STAMP, hint_of, overrides_of, request_of
from otel_wf.schedulers.routes import Demand, Rule, first_match


def demand_in(description: Any) -> Demand:
    return Demand(descriptions.names_of(description).step, hint_of(description), request_of(description))


def rules_in(config: Any) -> list[Rule]:
    return list(map(Rule._make, getattr(config, RULES_STAMP, ())))


def may_chain(job: Any, successor: Any, config: Any) -> bool:
    """True if the job's own submission serves its successor too. Toil judges only by what jobs declare."""
    here, there, rules = demand_in(job), demand_in(successor), rules_in(config)
    if hasattr(config, REQUESTS_STAMP):
        # A step's time is for one task, so two do not fit in it.
        is_timed = "walltime" in overrides_of(job) or "walltime" in overrides_of(successor)
        sizes = ("cores", "memory_bytes", "disk_bytes")
        if is_timed or any(getattr(there.request, name) > getattr(here.request, name) for name in sizes):
            return False
    if not hasattr(config, RULES_STAMP) or descriptions.stays_with_leader(successor, config):
        return True
    has_devices = there.accelerators in ((), here.accelerators)  # Toil's own test overlooks them.
    return has_devices and first_match(rules, here) is first_match(rules, there)
