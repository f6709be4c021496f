from pathlib import Path

import click

from otel_wf.analysis.charges import Charge
from otel_wf.analysis.cost import S_PER_HOUR, CostRow, Hours, costs
from otel_wf.analysis.task_table import task_table
from otel_wf.base.errors import UserError
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.units import format_hours, format_money
from otel_wf.cli.common import (
    bounded,
    echo,
    json_option,
    opened_runs,
    prices_of,
    prices_option,
    print_filled,
    print_json,
    runs_argument,
    warn,
)

_BRIEF_CORE_HOURS = 0.5
_BY = {"step": "step", "partition": "partition", "sample": "label", "label": "label"}


@click.command()
@runs_argument
@click.option("--by", type=click.Choice(list(_BY)), default="step", help="What a row is. Default: step.")
@prices_option
@json_option
def command(runs: tuple[str, ...], by: str, prices: Path | None, as_json: bool) -> None:
    """Add up core-, memory- and GPU-hours, allocated and used, and their price."""
    known = prices_of(prices)
    with task_table(opened_runs(runs or [None]), Charge) as table:
        rows, total, notes = costs(table, known, f'"{_BY[by]}"')
    currency = known.currency if known else None
    if as_json:
        print_json({by: row.name, **_figures(row), **_money(row, currency)} for row in rows)
    elif rows:
        _print(by, rows, total, currency)
    elif not notes:
        raise UserError("no task has started in that run, so it has cost nothing yet.")
    for note in notes:
        warn(note)


def _figures(row: CostRow) -> dict[str, object]:
    figures: dict[str, object] = {"tasks": row.tasks}
    for unit, hours in (("core", row.cores), ("gb", row.memory), ("gpu", row.gpus)):
        figures[f"allocated_{unit}_hours"] = hours.allocated
        figures[f"used_{unit}_hours"] = hours.used
        figures[f"failed_{unit}_hours"] = None if hours.allocated is None else hours.failed
    is_partial = any(each.lacks_allocated or each.lacks_used for each in (row.cores, row.memory, row.gpus))
    return {**figures, "queue_hours": row.queue_hours, "partial": is_partial}


def _money(row: CostRow, currency: str | None) -> dict[str, object]:
    failed = None if row.money.whole is None else row.money.failed
    return {} if currency is None else {"cost": row.money.whole, "failed_cost": failed, "currency": currency}


def _print(by: str, rows: list[CostRow], total: CostRow, currency: str | None) -> None:
    cores = max(total.cores.allocated or 0, total.cores.used or 0)
    unit, scale = ("Seconds", S_PER_HOUR) if 0 < cores < _BRIEF_CORE_HOURS else ("Hours", 1)

    def spell(hours: float) -> str:
        return format_hours(hours * scale)

    def both(hours: Hours) -> tuple[str | None, str | None]:
        return bounded(hours.allocated, hours.lacks_allocated, spell), bounded(
            hours.used, hours.lacks_used, spell
        )

    times = ("CORE-", "USED CORE-", "GB-", "USED GB-", "GPU-", "USED GPU-", "FAILED CORE-", "QUEUED ")
    money = f"COST {currency or ''}".strip()
    headings = (by.upper(), "TASKS", *(each + unit[0] for each in times), money)
    labels = shortened_apart((row.name or "(none)" for row in (*rows, total)), 60)
    cells = [
        [
            labels[row.name or "(none)"],
            bounded(row.tasks, row.lacks_tasks, "{:,}".format),
            *both(row.cores),
            *both(row.memory),
            *(both(row.gpus) if row.has_gpus else (None, None)),
            bounded(row.cores.failed or None, row.cores.lacks_failed, spell),
            bounded(row.queue_hours, row.lacks_tasks, spell),
            bounded(row.money.whole, row.money.lacks_whole, format_money),
        ]
        for row in (*rows, total)
    ]
    print_filled(headings, cells, headings[1:])
    echo(
        f"\n{unit} are allocated unless marked USED. Memory is used up to a task's peak. ≥ is a lower bound."
    )
    if failed := bounded(total.money.failed or None, total.money.lacks_failed, format_money):
        echo(f"Failed attempts cost {failed} {currency}".strip() + ".")
    if total.cores.failed is None:
        echo("The hours of the failed attempts are not known.")
