"""Submits each job with what the file of requests has for its step. The job still sees what it declared."""

import copy
from dataclasses import dataclass, field
from typing import Any

from otel_wf import engines
from otel_wf.base.guard import warn_once
from otel_wf.base.hooks import Call, Steps, patch_object
from otel_wf.base.text import one_line
from otel_wf.base.units import MIB, format_size
from otel_wf.engines.toil import context
from otel_wf.engines.toil.descriptions import REQUESTS_STAMP, RETRY_STAMP, entry_for, names_of, overrides_of
from otel_wf.engines.toil.seams import SIZE_JOB

_MOST_STAMP = "otel_wf_most_memory"  # On Toil's config.
_STATE = "otel_wf_requests"  # On the batch system.
_entering: object = None  # The options of the run that is being set up.


@dataclass
class _Issued:
    steps: set[str] = field(default_factory=set)
    entries: set[str | None] = field(default_factory=set)
    times_s: dict[str, float] = field(default_factory=dict)  # By command, until it is submitted.


def enter(call: Call) -> Steps:
    """Note that a run begins, since `toil kill` makes a config too and a wrong file must not stop it."""
    global _entering
    _entering = call.instance.options
    yield
    _entering = None


def load(call: Call) -> Steps:
    """Read the file before the job store is made, so that the same command works once it is mended."""
    if call.argument("options") is not _entering:
        return
    yield
    config = call.instance
    vars(config).pop(REQUESTS_STAMP, None)  # A restart has the earlier start's config.
    if call.error is not None or (path := engines.current_settings().requests_file) is None:
        return
    from otel_wf.engines.toil.request_file import Limit, load_requests
    from otel_wf.schedulers import scheduler_named
    from otel_wf.schedulers.options import take

    limits = {
        "memory": Limit(config.maxMemory, f"--maxMemory, which is {format_size(config.maxMemory)}"),
        "cores": Limit(config.maxCores, f"--maxCores, which is {config.maxCores:g}"),
        "disk": Limit(config.maxDisk, f"--maxDisk, which is {format_size(config.maxDisk)}"),
    }
    scheduler, site_args = scheduler_named(config.batchSystem), getattr(config, "slurm_args", None) or ""
    is_here = not take(site_args.split(), ("-M", "--cluster", "--clusters"))[1]
    if scheduler and is_here and (node_bytes := scheduler.largest_node_bytes()):
        node = Limit(node_bytes, f"the largest node has, which is {node_bytes // MIB} MiB")
        limits["memory"] = min(limits["memory"], node)
    entries = load_requests(path, limits)
    if config.batchSystem != "slurm":  # Toil gives no other batch system a time limit.
        for amounts in entries.values():
            amounts.pop("walltime", None)
    vars(config).update({REQUESTS_STAMP: entries, _MOST_STAMP: limits["memory"].most})


def attach(call: Call) -> Steps:
    yield
    if call.error is None and hasattr(call.argument("config"), REQUESTS_STAMP):
        setattr(call.result, _STATE, _Issued())
        patch_object(call.result, SIZE_JOB)


def issue(call: Call) -> None:
    """Give the batch system a copy of the job with the file's amounts. The job store keeps the original."""
    issued: _Issued = getattr(call.instance, _STATE)
    command, description = call.argument("command"), copy.deepcopy(call.args[1])
    if context.PREFIX not in command:  # Under --export=NONE, nothing else makes a worker heed the file.
        call.replace("command", command := context.with_assignment(command, None))
    issued.steps.add(names_of(description).step)
    issued.entries.add(entry_for(description))
    _require(description, amounts := overrides_of(description))
    call.args = (call.args[0], description, *call.args[2:])
    if "walltime" in amounts:
        issued.times_s[command] = amounts["walltime"]


def set_time(call: Call) -> Steps:
    """Stand in for --slurmTime, which beats a job's own walltime and is all that older Toils have."""
    issued: _Issued | None = getattr(call.instance.boss, _STATE, None)
    if issued and (seconds := issued.times_s.pop(call.argument("command"), None)):
        config = call.instance.boss.config  # Only this thread reads its time.
        usual, config.slurm_time = config.slurm_time, seconds
        yield
        config.slurm_time = usual


def raise_for_retry(call: Call) -> Steps:
    """Let Toil raise the file's amounts after a failure, as by --doubleMem, but not past the largest node."""
    description = call.instance
    if not (amounts := overrides_of(description)):
        return
    declared = {name: getattr(description, name, None) for name in amounts}
    _require(description, amounts)
    yield
    raised = {name: getattr(description, name) for name in amounts}
    _require(description, declared)
    if "memory" in raised:
        raised["memory"] = min(raised["memory"], getattr(description._config, _MOST_STAMP))
    setattr(description, RETRY_STAMP, raised)


def name_unused(call: Call) -> Steps:
    """Warn of entries that no job matched, which shows only once a whole run has passed."""
    yield
    config, issued = call.instance.config, getattr(call.instance.batchSystem, _STATE, None)
    if issued is None or call.error is not None or config.restart:
        return
    from otel_wf.schedulers.routes.values import nearest

    if unused := [entry for entry in getattr(config, REQUESTS_STAMP) if entry not in issued.entries]:
        names = one_line(", ".join(f'"{entry}"' for entry in unused), 300)
        guess = nearest(unused[0], sorted(issued.steps - issued.entries))
        warn_once("requests", f"OTEL_WF_SIZING has requests that no job was submitted with: {names}.{guess}")


def _require(description: Any, amounts: dict[str, Any]) -> None:
    for name, amount in amounts.items():
        setattr(description, name, amount)
