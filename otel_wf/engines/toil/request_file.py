"""Reads the file of requests that ``OTEL_WF_SIZING`` names."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.units import MIB, format_size
from otel_wf.engines.toil.descriptions import MOST_MEMORY_STAMP, REQUESTS_STAMP
from otel_wf.schedulers import scheduler_named, toml_tables as values
from otel_wf.schedulers.commands import take
from otel_wf.schedulers.toml_tables import BadFile, Layout, content_of, tables_in

# Each key with Toil's name for that requirement, and its reader.
_AMOUNTS: dict[str, tuple[str, Callable[[Any], float]]] = {
    "memory": ("memory", values.size_bytes),
    "cores": ("cores", values.cores),
    "disk": ("disk", values.size_bytes),
    "time": ("walltime", lambda value: math.ceil(values.duration_s(value))),
}


class Limit(NamedTuple):
    most: float
    title: str  # Such as "--maxCores, which is 8".


def stamp_requests(path: Path, config: Any, site_args: Sequence[str]) -> None:
    """Put the file's amounts on Toil's config. One that Toil or the cluster would refuse is an error."""
    limits = {
        "memory": Limit(config.maxMemory, f"--maxMemory, which is {format_size(config.maxMemory)}"),
        "cores": Limit(config.maxCores, f"--maxCores, which is {config.maxCores:g}"),
        "disk": Limit(config.maxDisk, f"--maxDisk, which is {format_size(config.maxDisk)}"),
    }
    scheduler = scheduler_named(config.batchSystem)
    is_here = not take(site_args, ("-M", "--cluster", "--clusters"))[1]
    if scheduler and is_here and (node_bytes := scheduler.largest_node_bytes()):
        node = Limit(node_bytes, f"the largest node has, which is {node_bytes // MIB} MiB")
        limits["memory"] = min(limits["memory"], node)
    entries = load_requests(path, limits)
    if config.batchSystem != "slurm":  # Toil gives no other batch system a time limit.
        for amounts in entries.values():
            amounts.pop("walltime", None)
    vars(config).update({REQUESTS_STAMP: entries, MOST_MEMORY_STAMP: limits["memory"].most})


def load_requests(path: Path, limits: Mapping[str, Limit]) -> dict[str, dict[str, float]]:
    """Return the amounts for each step or pattern. They and ``limits`` go by Toil's names."""
    keys = {key: (name, partial(_amount, read, limits.get(name))) for key, (name, read) in _AMOUNTS.items()}
    title = "requests that OTEL_WF_SIZING names"
    layout = Layout(title, "request", {"step": ("steps", values.patterns), **keys}, MIB)
    entries: dict[str, dict[str, float]] = {}
    for table in tables_in(content_of(path, layout), path, layout):
        if not (steps := table.fields.pop("steps", None)):
            raise BadFile(path, table.line, f'{table.name} has no step. Add step = "NAME", or "*" for all.')
        for step in steps:
            if step in entries:
                raise BadFile(path, table.line, f'{table.name}: "{step}" has a request already. Remove one.')
            entries[step] = table.fields
    if not entries:
        raise BadFile(path, None, "it has no [[request]]. `otel-wf advise --format requests` prints some.")
    return entries


def _amount(read: Callable[[Any], float], limit: Limit | None, value: Any) -> float:
    if not (amount := read(value)):  # To Slurm, 0 is all of a node's memory, or no limit on time.
        raise UserError(f"{value!r} asks for nothing; ask for more, or remove the key")
    if limit and amount > limit.most:
        raise UserError(f"{value!r} is more than {limit.title}; ask for less")
    return amount
