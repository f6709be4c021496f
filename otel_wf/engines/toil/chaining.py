"""Stops a worker from going on to a job that the rules send elsewhere, or that needs a request of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from otel_wf.base.hooks import Call, Steps
from otel_wf.engines.toil.descriptions import (
    REQUESTS_STAMP,
    names_of,
    overrides_of,
    request_of,
    stays_with_leader,
)

# Every worker loads this module, and only one with rules should pay for routing.
if TYPE_CHECKING:
    from otel_wf.schedulers.routes.rules import Demand

# The rules as text on Toil's config, which every worker reads from the job store.
RULES_STAMP = "otel_wf_routes"


def demand_in(description: Any) -> Demand:
    from otel_wf.engines.toil.hints import hint_of
    from otel_wf.schedulers.routes.rules import Demand

    return Demand.of(names_of(description).step, hint_of(description), request_of(description))


def keep_to_request(call: Call) -> Steps:
    """Stop a chain that the file of requests has no room for, since Toil judges by what jobs declare."""
    if not hasattr(call.argument("config"), REQUESTS_STAMP):
        return
    yield
    if (successor := call.result) is None:
        return
    predecessor, call.result = call.argument("predecessor"), None
    here, there = request_of(predecessor), request_of(successor)
    # A step's time is for one task, so two do not fit in it.
    is_timed = "walltime" in overrides_of(predecessor) or "walltime" in overrides_of(successor)
    sizes = ("cores", "memory_bytes", "disk_bytes")
    if not is_timed and all(getattr(there, name) <= getattr(here, name) for name in sizes):
        call.result = successor


def keep_to_route(call: Call) -> Steps:
    config = call.argument("config")
    if not (text := getattr(config, RULES_STAMP, None)):
        return
    from otel_wf.schedulers.routes.rules import first_match, from_text

    yield
    if (successor := call.result) is None or stays_with_leader(successor, config):
        return
    call.result = None  # Should the rest fail, going back to the leader is always right.
    rules, here, there = from_text(text), demand_in(call.argument("predecessor")), demand_in(successor)
    # Toil's own test overlooks accelerators.
    has_devices = there.accelerators in ((), here.accelerators)
    if has_devices and first_match(rules, here) is first_match(rules, there):
        call.result = successor
