"""Checks routing rules against the cluster that they are for."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from otel_wf.base.text import one_line
from otel_wf.schedulers.commands import ask
from otel_wf.schedulers.options import take
from otel_wf.schedulers.routes.rules import Rule
from otel_wf.schedulers.routes.tables import BadFile
from otel_wf.schedulers.routes.values import nearest
from otel_wf.schedulers.scheduler import Scheduler

_HEADING = r"QUEUE_NAME\s|Queue\s|-"


def check_rules(
    rules: Sequence[Rule], path: Path, scheduler: Scheduler, site_args: Sequence[str] = ()
) -> str | None:
    """Raise ``BadFile`` for a wrong rule. Return why the partitions could not be checked, if so."""
    for rule in rules:
        if rule.key != scheduler.route_key:
            raise BadFile(
                path, rule.line, f"{rule.name}: {scheduler.name} takes {scheduler.route_key}, not {rule.key}."
            )
        if not scheduler.list_partitions and (said := scheduler.refusal_of(rule, site_args)):
            raise BadFile(path, rule.line, f"{rule.name}: {one_line(said, 400)}.")
        if take(rule.args, scheduler.partition_options)[1]:
            raise BadFile(path, rule.line, f'{rule.name}: args name a partition. Use partition = "NAME".')
        for option in scheduler.engines_options:
            if take(rule.args, [option])[1]:
                raise BadFile(path, rule.line, f"{rule.name}: the engine controls {option}. Remove it.")
    if not rules or not scheduler.list_partitions:
        return None
    answer = ask(scheduler.list_partitions)
    lines = (answer.output or "").splitlines()
    known = list(
        dict.fromkeys(line.split()[0] for line in lines if line.strip() and not re.match(_HEADING, line))
    )
    if not known:
        return one_line(answer.complaint) or f"{scheduler.list_partitions[0]} listed none"
    for rule in rules:
        options = [*site_args, *rule.args]
        for name in rule.partition.split(","):
            if not scheduler.has_partition(name, known, options):
                problem = f'there is no partition "{name}".{nearest(name, known)}'
                raise BadFile(path, rule.line, f"{rule.name}: {problem} There are: {', '.join(known)}.")
        if said := scheduler.refusal_of(rule, options):
            refused = shlex.join(rule.args) or rule.partition
            problem = f"the scheduler refuses {refused} ({one_line(said)}). Correct the rule."
            raise BadFile(path, rule.line, f"{rule.name}: {problem}")
    return None
