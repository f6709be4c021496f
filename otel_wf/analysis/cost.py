"""Core-, memory- and GPU-hours of a run, allocated and used, and what they cost."""

from typing import Annotated, Any, NamedTuple

from otel_wf.analysis.charges import CACHED, ON_LEADERS_HOST, OVERHEAD
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.summary import Total
from otel_wf.analysis.task_table import TaskTable
from otel_wf.base.text import counted

S_PER_HOUR = 3600
_GB = 10**9
_LEFT_OUT = {
    ON_LEADERS_HOST: "Left out, as the scheduler does: {} on the leader's own host.",
    CACHED: "Left out: {} from the cache, which an earlier run has paid for.",
}
# A job that never started has no partition, and costs nothing.
_IS_CHARGED = "(cores IS DISTINCT FROM 0 OR coalesce(memory, 0) <> 0)"
_PRICED_CHARGES = f"""
    SELECT charges.*, {_IS_CHARGED} AND core_hour IS NULL AS is_unpriced,
        coalesce(core_hour * cores, 0) + coalesce(gb_hour * memory / {_GB}, 0) + coalesce(gpu_hour * gpus, 0)
            AS money_s,
        {_IS_CHARGED} AND (core_hour > 0 AND cores IS NULL OR gb_hour > 0 AND memory IS NULL
            OR gpu_hour > 0 AND gpus IS NULL) AS lacks_money
    FROM charges LEFT JOIN rates ON rates.name IS NOT DISTINCT FROM "partition" WHERE left_out IS NULL
"""


class Hours(NamedTuple):
    """The hours of one resource."""

    allocated: Total
    used: Total
    failed: Total  # Allocated to attempts that failed.
    # Over the tasks for which both are known.
    both_allocated: float
    both_used: float

    @property
    def share(self) -> float | None:
        return self.both_used / self.both_allocated if self.both_allocated > 0 else None

    @property
    def unused(self) -> float | None:
        return max(0, self.both_allocated - self.both_used) if self.both_allocated else None


def _total(amount: str, lacks: str, where: str = "true", unit: int = 1) -> str:
    """Return SQL for a ``Total`` of hours. "At least 0" is no figure, so it is null."""
    hours = f"coalesce(fsum({amount}) FILTER ({where}), 0) / {S_PER_HOUR * unit}"
    is_bound = f"coalesce(bool_or({lacks}) FILTER ({where}), false)"
    return f"row(CASE WHEN {is_bound} THEN nullif({hours}, 0) ELSE {hours} END, {is_bound} OR $lacks_records)"


def _hours(held: str, unit: int = 1) -> str:
    used = f"used_{held}"
    both = f"coalesce(fsum({{}}) FILTER ({held} + {used} IS NOT NULL), 0) / {S_PER_HOUR * unit}"
    totals = (
        _total(held, f"{held} IS NULL", unit=unit),
        _total(used, f"{used} IS NULL OR is_partial AND {held} IS DISTINCT FROM 0", unit=unit),
        _total(held, f"{held} IS NULL", "failed", unit),
    )
    return f"row({', '.join(totals)}, {both.format(held)}, {both.format(used)})"


def _money(where: str) -> str:
    """Return SQL for a ``Total`` of money, which is unknown if one of its partitions has no price."""
    total = _total("money_s", "lacks_money", where)
    return f"CASE WHEN NOT $has_prices OR bool_or(is_unpriced) THEN row(NULL, false) ELSE {total} END"


class CostRow(NamedTuple):
    name: Annotated[str | None, "CASE WHEN grouping(key) = 1 THEN 'All' ELSE key END"]
    tasks: Annotated[Total, "row(count(*) FILTER (is_task), $lacks_records)"]
    cores: Annotated[Hours, _hours("cores")]
    memory: Annotated[Hours, _hours("memory", _GB)]  # In GB-hours.
    gpus: Annotated[Hours, _hours("gpus")]
    queue_hours: Annotated[Total, f"row(fsum(queue_s) / {S_PER_HOUR}, $lacks_records)"]
    money: Annotated[Total, _money("true")]
    failed_money: Annotated[Total, _money("failed")]

    @property
    def has_gpus(self) -> bool:
        return self.gpus.allocated.value != 0


class Costs(NamedTuple):
    rows: list[CostRow]  # The dearest first, and the engine's overhead last.
    total: CostRow
    notes: list[str]


class _Rate(NamedTuple):
    name: str | None
    core_hour: float
    gb_hour: float
    gpu_hour: float


def costs(table: TaskTable, prices: Prices | None, key: str, **values: Any) -> Costs:
    """Add up the table's charges, with a row for each value of ``key``, which is SQL."""
    charged = f'SELECT DISTINCT "partition" FROM charges WHERE left_out IS NULL AND {_IS_CHARGED}'
    found = {name: prices.at(name) for name in table.column(charged)} if prices else {}
    table.load("rates", _Rate, (_Rate(n, p.core_hour, p.gb_hour, p.gpu_hour) for n, p in found.items() if p))
    *rows, total = table.select(
        CostRow,
        f"FROM (SELECT *, {key} AS key FROM ({_PRICED_CHARGES})) GROUP BY ROLLUP (key) "
        "ORDER BY grouping(key), min(place)",
        lacks_records=table.lacks_records,
        has_prices=prices is not None,
        **values,
    )
    rows.sort(key=lambda r: (r.name == OVERHEAD, -(r.money.value or 0), -(r.cores.allocated.value or 0)))
    left_out = "SELECT left_out, count(*) FROM charges WHERE is_task AND left_out IS NOT NULL GROUP BY ALL"
    notes = [_LEFT_OUT[why].format(counted(count, "task")) for why, count in table.query(left_out)]
    if unpriced := sorted(name or "(none)" for name, price in found.items() if not price):
        notes.append(f"No price for the partition {', '.join(unpriced)}. Add it, or a [default].")
    return Costs(rows, total, notes)
