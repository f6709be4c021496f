"""Reads a file of routing rules."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from otel_wf.base.text import one_line
from otel_wf.base.units import KIB
from otel_wf.schedulers.routes import values
from otel_wf.schedulers.routes.rules import Rule
from otel_wf.schedulers.routes.tables import BadFile, Layout, Table, content_of, tables_in

MOST_BYTES = 64 * KIB
# Each key with its field in a Rule, and its reader.
_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "step": ("steps", values.patterns),
    "hint": ("hints", values.patterns),
    "accelerator": ("accelerators", values.patterns),
    "min_memory": ("min_memory_bytes", values.size_bytes),
    "min_cores": ("min_cores", values.cores),
    "min_disk": ("min_disk_bytes", values.size_bytes),
    "min_walltime": ("min_walltime_s", values.duration_s),
    "partition": ("partition", values.partition),
    "requirements": ("partition", values.text),
    "node_selector": ("partition", values.node_selector),
    "args": ("args", values.arguments),
    "name": ("name", values.text),
}
_PLACES = ("partition", "requirements", "node_selector")  # A rule has one, as its scheduler takes.
_NOT_CONDITIONS = (*_PLACES, "args", "name")
_OTHER_WORDS = {
    "queue": "partition",
    "gpu": "accelerator",
    "cpus": "min_cores",
    "mem": "min_memory",
    "ram": "min_memory",
    "time": "min_walltime",
}
_LAYOUT = Layout("routing rules", "route", _KEYS, _OTHER_WORDS, MOST_BYTES)


def load_rules(path: Path) -> list[Rule]:
    return parse_rules(content_of(path, _LAYOUT), path)


def parse_rules(content: bytes, path: Path) -> list[Rule]:
    return [_rule(table, path) for table in tables_in(content, path, _LAYOUT)]


def _rule(table: Table, path: Path) -> Rule:
    if not (places := [key for key in _PLACES if key in table.typed]):
        fix = 'Add partition = "NAME", or requirements on HTCondor, or node_selector on Kubernetes.'
        raise BadFile(path, table.line, f"{table.name} has no partition. {fix}")
    if places[1:]:
        raise BadFile(path, table.line, f"{table.name} has {' and '.join(places)}. Keep only one.")
    conditions = [
        f"{key}={'|'.join(value) if isinstance(value, list) else value}"
        for key, value in table.typed.items()
        if key not in _NOT_CONDITIONS
    ]
    name = one_line(f"{table.name}: {' '.join(conditions) or 'any job'}", 100)
    return Rule(**{"name": name, "line": table.line, "key": places[0], **table.fields})
