"""Routing rules, and which jobs each takes. Workers import this, so it reads no file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Request

GPU, FPGA = "gpu", "fpga"


class Accelerator(NamedTuple):
    kind: str
    model: str | None
    amount: int


class Demand(NamedTuple):
    """What rules can see of a job."""

    step: str
    hint: str | None = None
    request: Request = Request()

    @property
    def accelerators(self) -> tuple[Accelerator, ...]:
        return accelerators_in(self.request.accelerators)


class Rule(NamedTuple):
    name: str
    line: int | None
    partition: str  # Where its jobs go, in the form of ``key``.
    args: Sequence[str] = ()
    steps: Sequence[str] = ()  # Patterns, of which one must fit. None at all is no condition.
    hints: Sequence[str] = ()
    accelerators: Sequence[str] = ()
    min_memory_bytes: float | None = None
    min_cores: float | None = None
    min_disk_bytes: float | None = None
    min_walltime_s: float | None = None
    key: str = "partition"

    def matches(self, job: Demand) -> bool:
        devices = [word.lower() for one in job.accelerators for word in (one.kind, one.model) if word]
        floors = (
            (self.min_memory_bytes, job.request.memory_bytes),
            (self.min_cores, job.request.cores),
            (self.min_disk_bytes, job.request.disk_bytes),
            (self.min_walltime_s, job.request.walltime_s),
        )
        return (
            _fits(self.steps, (job.step, job.step.rpartition(".")[2]))
            and self.takes_hint(job.hint)
            and _fits([pattern.lower() for pattern in self.accelerators], devices)
            and all(least is None or (asked is not None and asked >= least) for least, asked in floors)
        )

    def takes_hint(self, hint: str | None) -> bool:
        return _fits(self.hints, [hint] if hint else [])


def first_match(rules: Iterable[Rule], job: Demand) -> Rule | None:
    return next((rule for rule in rules if rule.matches(job)), None)


def accelerators_in(request: str | None) -> tuple[Accelerator, ...]:
    """Read the text of ``wf.request.accelerators``, such as ``gpu:a100:2,fpga:1``."""
    found = []
    for entry in request.split(",") if request else ():
        kind, *rest = entry.split(":")
        amount = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
        model = ":".join(rest) or None
        if kind == GPU and model and model.lower() == FPGA:  # How Toil reads "fpga:1".
            kind, model = FPGA, None
        if amount:
            found.append(Accelerator(kind, model, amount))
    return tuple(found)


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
            demand = Demand(step, task.text(attr.REQUEST_HINT), Request.of(task.attributes))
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


def _fits(patterns: Sequence[str], words: Sequence[str]) -> bool:
    return not patterns or any(word == p or fnmatchcase(word, p) for p in patterns for word in words)
