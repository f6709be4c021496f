"""Stops a worker from going on to a job that the rules send elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from otel_wf.base.hooks import Call, Steps
from otel_wf.engines.toil.descriptions import names_of, request_of

# Every worker loads this module, and only one with rules should pay for routing.
if TYPE_CHECKING:
    from otel_wf.schedulers.routes.rules import Demand

# The rules as text on Toil's config, which every worker reads from the job store.
RULES_STAMP = "otel_wf_routes"


def demand_in(description: Any) -> Demand:
    from otel_wf.engines.toil.hints import hint_of
    from otel_wf.schedulers.routes.rules import Demand

    return Demand.of(names_of(description).step, hint_of(description), request_of(description))


def stays_with_leader(description: Any, config: Any) -> bool:
    return bool(description.local and not config.run_local_jobs_on_workers)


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
