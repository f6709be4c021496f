"""One ``Scheduler`` for each kind of cluster, and the routes that choose a job's partition."""

from __future__ import annotations

import shutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A worker with routes loads this package, and asks no scheduler.
    from otel_wf.schedulers.scheduler import Scheduler

# Each is a module here, with a SCHEDULER.
NAMES = ("slurm", "grid_engine", "lsf", "torque", "htcondor", "kubernetes")


@cache
def scheduler_named(name: str | None) -> Scheduler | None:
    return import_module(f"{__name__}.{name}").SCHEDULER if name in NAMES else None


def installed_scheduler() -> Scheduler | None:
    """Return the scheduler whose programs are on PATH."""
    return next((s for s in map(scheduler_named, NAMES) if s and s.program and shutil.which(s.program)), None)


def largest_node_bytes(name: str) -> int | None:
    return scheduler.largest_node_bytes() if (scheduler := scheduler_named(name)) else None
