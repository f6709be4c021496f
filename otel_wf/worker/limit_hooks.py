"""Leaves a job all the address space that it allows itself, whatever our threads have reserved."""

import resource

from otel_wf.base import address_space
from otel_wf.base.hooks import Call, Steps
from otel_wf.worker.task import current_task

_asked_for: dict[tuple[int, ...], tuple[int, ...]] = {}  # By the limits that were set in their place.


def set_limit(call: Call) -> None:
    task = current_task()
    # A fork is mostly about to run a program, which has none of our threads.
    if call.args[:1] != (resource.RLIMIT_AS,) or task is None or task.in_fork:
        return
    asked = call.args[1]
    if address_space.taken_bytes and isinstance(asked, tuple | list) and all(type(n) is int for n in asked):
        highest = getattr(resource.getrlimit, "__wrapped__", resource.getrlimit)(resource.RLIMIT_AS)[1]
        raised = tuple(_raised(limit, highest) for limit in asked)
        _asked_for[raised] = tuple(asked)
        call.args = (resource.RLIMIT_AS, raised)


def get_limit(call: Call) -> Steps:
    yield
    if call.args == (resource.RLIMIT_AS,):
        call.result = _asked_for.get(call.result, call.result)


def _raised(limit: int, highest: int) -> int:
    highest = 2**63 - 1 if highest == resource.RLIM_INFINITY else highest
    return min(limit + address_space.taken_bytes, highest) if 0 <= limit <= highest else limit
