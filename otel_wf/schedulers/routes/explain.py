"""Where a file's rules would have sent the tasks of a past run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Request
from otel_wf.schedulers.routes.rules import Demand, Rule, first_match


class Placement(NamedTuple):
    route: str | None = None  # None: no rule matches, so the engine decides.
    line: int | None = None
    partition: str | None = None
    args: tuple[str, ...] = ()
    step: str | None = None  # None: the rule takes no task.
    tasks: int | None = None  # Attempts. None without a run.
    ran_on: tuple[str, ...] = ()
    shadowed_by: tuple[str, ...] = ()  # For a rule that takes no task, the earlier ones that took them.


def explain(rules: Sequence[Rule], tasks: Iterable[Span] | None) -> list[Placement]:
    """Make a row for each rule and step, in the rules' order, and then for the steps that match none."""
    partitions: dict[Demand, list[str | None]] = defaultdict(list)
    for task in tasks or ():
        # The engine's own bookkeeping is not submitted, unless it has a job on the cluster.
        if not task.flag(attr.INTERNAL) or attr.BATCH_JOB_ID in task.attributes:
            step = task.text(attr.STEP) or task.name
            demand = Demand.of(step, task.text(attr.REQUEST_HINT), Request.of(task.attributes))
            partitions[demand].append(task.text(attr.BATCH_PARTITION))
    winners = {demand: first_match(rules, demand) for demand in partitions}
    rows = []
    for rule in (*rules, None):
        row = Placement(rule.name, rule.line, rule.partition, tuple(rule.args)) if rule else Placement()
        steps: dict[str, list[str | None]] = defaultdict(list)
        for demand, winner in winners.items():
            if winner is rule:
                steps[demand.step] += partitions[demand]
        for step, used in sorted(steps.items()):
            ran_on = tuple(sorted(set(filter(None, used))))
            rows.append(row._replace(step=step, tasks=len(used), ran_on=ran_on))
        if rule and not steps:
            earlier = {winner.name for demand, winner in winners.items() if winner and rule.matches(demand)}
            rows.append(row._replace(tasks=None if tasks is None else 0, shadowed_by=tuple(sorted(earlier))))
    return rows
