"""Reads a file of routing rules, and checks them against the cluster that they are for."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.base.units import KIB
from otel_wf.schedulers import toml_tables as tables
from otel_wf.schedulers.commands import ask, take
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.scheduler import Scheduler
from otel_wf.schedulers.toml_tables import BadFile, Layout, Table, patterns

MOST_BYTES = 64 * KIB
_LABEL = r"((?:[a-z0-9.-]+/)?\w(?:[\w.-]{0,61}\w)?) *= *((?:\w(?:[\w.-]{0,61}\w)?)?)"
_PARTITION = r"[\w*@][\w.@*+:/-]*"
_HEADING = r"QUEUE_NAME\s|Queue\s|-"  # In a scheduler's list of partitions.
_PLACES = ("partition", "requirements", "node_selector")  # A rule has one, as its scheduler takes.


def partition(value: Any) -> str:
    names = [name.strip() for entry in patterns(value) for name in entry.split(",")]
    if not all(re.fullmatch(_PARTITION, name) for name in names):
        raise UserError(f"{value!r} is not a partition's name; options for the scheduler go in args")
    return ",".join(names)


def _node_selector(value: Any) -> str:
    """Read labels as a table, or as kubectl's ``-l`` takes them, and give them in that second form."""
    if isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        value = [f"{key}={each}" for key, each in value.items()]
    labels = [] if isinstance(value, dict) else ",".join(patterns(value)).split(",")
    found = [re.fullmatch(_LABEL, label.strip(), re.ASCII) for label in labels]
    if not found or not all(found):
        raise UserError(f'{value!r} is not a node selector; write it like "disk=ssd,example.org/pool=big"')
    return ",".join(f"{match[1]}={match[2]}" for match in found if match)


def _arguments(value: Any) -> tuple[str, ...]:
    words = () if value == [] else patterns(value)
    for before, word in zip(("--=", *words), words, strict=False):
        if re.match(r"--?[\w-]+\s", word):
            option, rest = word.split(None, 1)
            raise UserError(f'{word!r} would be passed as one argument; write "{option}", "{rest}"')
        if re.match(r"--[\w-]+=\S*\s+--[\w-]+(?:=|$)", word):
            raise UserError(f"{word!r} would be passed as one argument; give each option its own quotes")
        if word in ("-", "--") or (not word.startswith("-") and re.match(r"--[\w-]*=", before)):
            raise UserError(f'{word!r} is not an option; write options like "--constraint=nvme"')
    return words


_KEYS = {
    "step": ("steps", patterns),
    "hint": ("hints", patterns),
    "accelerator": ("accelerators", patterns),
    "min_memory": ("min_memory_bytes", tables.size_bytes),
    "min_cores": ("min_cores", tables.cores),
    "min_disk": ("min_disk_bytes", tables.size_bytes),
    "min_walltime": ("min_walltime_s", tables.duration_s),
    "partition": ("partition", partition),
    "requirements": ("partition", tables.text),
    "node_selector": ("partition", _node_selector),
    "args": ("args", _arguments),
    "name": ("name", tables.text),
}
_LAYOUT = Layout("routing rules", "route", _KEYS, MOST_BYTES)


def load_rules(path: Path) -> list[Rule]:
    return parse_rules(tables.content_of(path, _LAYOUT), path)


def parse_rules(content: bytes, path: Path) -> list[Rule]:
    return [_rule(table, path) for table in tables.tables_in(content, path, _LAYOUT)]


def _rule(table: Table, path: Path) -> Rule:
    if not (places := [key for key in _PLACES if key in table.typed]):
        fix = 'Add partition = "NAME", or requirements on HTCondor, or node_selector on Kubernetes.'
        raise BadFile(path, table.line, f"{table.name} has no partition. {fix}")
    if places[1:]:
        raise BadFile(path, table.line, f"{table.name} has {' and '.join(places)}. Keep only one.")
    conditions = [
        f"{key}={'|'.join(value) if isinstance(value, list) else value}"
        for key, value in table.typed.items()
        if key not in (*_PLACES, "args", "name")
    ]
    name = one_line(f"{table.name}: {' '.join(conditions) or 'any job'}", 100)
    return Rule(**{"name": name, "line": table.line, "key": places[0], **table.fields})


def check_rules(
    rules: Sequence[Rule], path: Path, scheduler: Scheduler | None, site_args: Sequence[str] = ()
) -> str | None:
    """Raise ``BadFile`` for a wrong rule. Return why the partitions could not be checked, if so."""
    if scheduler is None:
        return "no scheduler is installed here"
    listed, unchecked = [], None
    if rules and scheduler.list_partitions:
        answer = ask(scheduler.list_partitions)
        lines = (line for line in (answer.output or "").splitlines() if not re.match(_HEADING, line))
        if not (listed := list(dict.fromkeys(line.split()[0] for line in lines if line.strip()))):
            unchecked = one_line(answer.complaint) or f"{scheduler.list_partitions[0]} listed none"
    for rule in rules:
        if problem := _problem_of(rule, scheduler, listed, [*site_args, *rule.args]):
            raise BadFile(path, rule.line, f"{rule.name}: {problem}.")
    return unchecked


def _problem_of(rule: Rule, scheduler: Scheduler, listed: list[str], options: Sequence[str]) -> str | None:
    if rule.key != scheduler.route_key:
        return f"{scheduler.name} takes {scheduler.route_key}, not {rule.key}"
    if take(rule.args, scheduler.partition_options)[1]:
        return 'args name a partition. Use partition = "NAME"'
    for option in scheduler.engines_options:
        if take(rule.args, [option])[1]:
            return f"the engine controls {option}. Remove it"
    if not scheduler.list_partitions:
        return one_line(scheduler.refusal_of(rule, options) or "", 400)
    for name in rule.partition.split(",") if listed else ():
        if not scheduler.has_partition(name, listed, options):
            guess = tables.nearest(name, listed)
            return f'there is no partition "{name}".{guess} There are: {", ".join(listed)}'
    if listed and (said := scheduler.refusal_of(rule, options)):
        refused = shlex.join(rule.args) or rule.partition
        return f"the scheduler refuses {refused} ({one_line(said)}). Correct the rule"
    return None
