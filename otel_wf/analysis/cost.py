"""Core-, memory- and GPU-hours of a run, allocated and used, and what they cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from otel_wf.analysis.charges import OVERHEAD, Charge, charge_of
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.summary import GB, S_PER_HOUR
from otel_wf.base.text import counted
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Span


@dataclass(slots=True)
class Hours:
    """Of one resource. A figure that no task has is None."""

    allocated: float | None = None
    used: float | None = None
    failed: float = 0  # Allocated to attempts that failed.
    # Over the tasks for which both are known.
    both_allocated: float = 0
    both_used: float = 0
    lacks_allocated: bool = False
    lacks_used: bool = False

    @property
    def share(self) -> float | None:
        return self.both_used / self.both_allocated if self.both_allocated > 0 else None

    @property
    def unused(self) -> float | None:
        return max(0, self.both_allocated - self.both_used) if self.both_allocated else None

    def add(self, allocated: float | None, used: float | None, unit: float, charge: Charge) -> None:
        if allocated is not None:
            self.allocated = (self.allocated or 0) + allocated / unit
            self.failed += allocated / unit if charge.failed else 0
        if used is not None:
            self.used = (self.used or 0) + used / unit
        if allocated is not None and used is not None:
            self.both_allocated += allocated / unit
            self.both_used += used / unit
        self.lacks_allocated |= allocated is None
        self.lacks_used |= used is None or charge.is_partial

    @staticmethod
    def total(parts: list[Hours]) -> Hours:
        def of(name: str) -> float | None:
            known = [value for value in map(attrgetter(name), parts) if value is not None]
            return math.fsum(known) if known else None

        sums = (of(name) or 0 for name in ("failed", "both_allocated", "both_used"))
        whole = Hours(of("allocated"), of("used"), *sums)  # type: ignore[arg-type]
        whole.lacks_allocated, whole.lacks_used = bool(of("lacks_allocated")), bool(of("lacks_used"))
        return whole


@dataclass(slots=True)
class CostRow:
    name: str | None
    tasks: int = 0
    cores: Hours = field(default_factory=Hours)
    memory: Hours = field(default_factory=Hours)  # In GB-hours.
    gpus: Hours = field(default_factory=Hours)
    queue_hours: float | None = None
    money: float | None = None  # None without prices, or if one of its partitions has none.
    failed_money: float | None = None
    lacks_money: bool = False  # Some hours that have a price are not known.


class Ledger:
    """Takes tasks and jobs one at a time. ``by`` is step, partition or label."""

    def __init__(self, by: str = "step", prices: Prices | None = None) -> None:
        self.prices, self._key = prices, attrgetter(by)
        self._parts: dict[str | None, dict[str | None, CostRow]] = defaultdict(dict)  # Then by partition.
        self._on_leaders_host = 0

    def add(self, span: Span) -> None:
        if (charge := charge_of(span)) is None:
            self._on_leaders_host += span.type == kinds.TASK and span.flag(attr.BATCH_LOCAL)
            return
        parts = self._parts[self._key(charge)]
        row = parts.get(charge.partition) or parts.setdefault(charge.partition, CostRow(charge.partition))
        row.tasks += charge.is_task
        row.cores.add(charge.cores, charge.used_cores, S_PER_HOUR, charge)
        row.memory.add(charge.memory, charge.used_memory, S_PER_HOUR * GB, charge)
        if charge.gpus != 0:
            row.gpus.add(charge.gpus, charge.used_gpus, S_PER_HOUR, charge)
        if charge.queue_s is not None:
            row.queue_hours = (row.queue_hours or 0) + charge.queue_s / S_PER_HOUR

    def names(self) -> list[str | None]:
        """The dearest first, and the engine's overhead last."""
        rows = [self.row(name, [name]) for name in self._parts]
        rows.sort(key=lambda row: (row.name == OVERHEAD, -(row.money or 0), -(row.cores.allocated or 0)))
        return [row.name for row in rows]

    def row(self, name: str | None, members: Iterable[str | None]) -> CostRow:
        parts = [part for member in members for part in self._parts.get(member, {}).values()]
        cores, memory, gpus = (
            Hours.total([getattr(p, each) for p in parts]) for each in ("cores", "memory", "gpus")
        )
        waits = [part.queue_hours for part in parts if part.queue_hours is not None]
        tasks, queue_hours = sum(part.tasks for part in parts), math.fsum(waits) if waits else None
        return CostRow(name, tasks, cores, memory, gpus, queue_hours, *self._money(parts))

    def total(self) -> CostRow:
        return self.row("All", self._parts)

    def notes(self) -> list[str]:
        notes = []
        if count := self._on_leaders_host:
            notes.append(
                f"Left out, as the scheduler does: {counted(count, 'task')} on the leader's own host."
            )
        parts = [part for each in self._parts.values() for part in each.values() if _is_charged(part)]
        unpriced = {part.name or "(none)" for part in parts if self.prices and not self.prices.at(part.name)}
        if unpriced:
            notes.append(f"No price for the partition {', '.join(sorted(unpriced))}. Add it, or a [default].")
        return notes

    def _money(self, parts: list[CostRow]) -> tuple[float | None, float | None, bool]:
        whole, failed, is_partial = 0.0, 0.0, False
        for part in filter(_is_charged, parts):
            if not (price := self.prices and self.prices.at(part.name)):
                return None, None, False
            resources = part.cores, part.memory, part.gpus
            whole += price.of(*(each.allocated or 0 for each in resources))
            failed += price.of(*(each.failed for each in resources))
            is_partial |= price.of(*(each.lacks_allocated for each in resources)) > 0
        is_known = self.prices is not None and (whole > 0 or not is_partial)
        return (whole, failed, is_partial) if is_known else (None, None, False)


def _is_charged(part: CostRow) -> bool:
    """A job that never started has no partition, and costs nothing."""
    return bool(part.cores.allocated or part.memory.allocated or part.cores.lacks_allocated)
