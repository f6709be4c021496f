from itertools import chain
from pathlib import Path

import click

from otel_wf.analysis.cost import CostRow, Hours, Ledger
from otel_wf.base.errors import UserError
from otel_wf.base.text import shortened
from otel_wf.base.units import format_hours, format_money
from otel_wf.cli.common import (
    echo,
    json_option,
    opened_runs,
    prices_of,
    prices_option,
    print_filled,
    print_json,
    warn,
)
from otel_wf.conventions import spans as kinds

_BY = {"step": "step", "partition": "partition", "sample": "label", "label": "label"}


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--by", type=click.Choice(list(_BY)), default="step", help="What a row is. Default: step.")
@prices_option
@json_option
def command(runs: tuple[str, ...], by: str, prices: Path | None, as_json: bool) -> None:
    """Add up core-, memory- and GPU-hours, allocated and used, and their price."""
    ledger = Ledger(_BY[by], prices_of(prices))
    for recording in opened_runs(runs or [None]):
        for span in chain(recording.spans(kinds.TASK), recording.spans(kinds.JOB)):
            ledger.add(span)
    rows = [ledger.row(name, [name]) for name in ledger.names()]
    currency = ledger.prices.currency if ledger.prices else None
    if as_json:
        print_json({by: row.name, **_figures(row), **_money(row, currency)} for row in rows)
    elif not rows:
        raise UserError("no task has started in that run, so it has cost nothing yet.")
    else:
        _print(by, rows, ledger.total(), currency)
    for note in ledger.notes():
        warn(note)


def _figures(row: CostRow) -> dict[str, object]:
    figures: dict[str, object] = {"tasks": row.tasks}
    for unit, hours in (("core", row.cores), ("gb", row.memory), ("gpu", row.gpus)):
        has_none = unit == "gpu" and hours.allocated is None and not hours.lacks_allocated
        figures[f"allocated_{unit}_hours"] = 0 if has_none else hours.allocated
        figures[f"used_{unit}_hours"] = 0 if has_none else hours.used
        figures[f"failed_{unit}_hours"] = hours.failed if has_none or hours.allocated is not None else None
    is_partial = any(each.lacks_allocated or each.lacks_used for each in (row.cores, row.memory, row.gpus))
    return {**figures, "queue_hours": row.queue_hours, "partial": is_partial}


def _money(row: CostRow, currency: str | None) -> dict[str, object]:
    return (
        {} if currency is None else {"cost": row.money, "failed_cost": row.failed_money, "currency": currency}
    )


def _print(by: str, rows: list[CostRow], total: CostRow, currency: str | None) -> None:
    hours_headings = ("CORE-H", "USED CORE-H", "GB-H", "USED GB-H", "GPU-H", "USED GPU-H")
    headings = (by.upper(), "TASKS", *hours_headings, "FAILED CORE-H", "QUEUED H")
    cells = [
        [
            shortened(row.name or "(none)", 60),
            f"{row.tasks:,}",
            *(cell for hours in (row.cores, row.memory, row.gpus) for cell in _cells(hours)),
            format_hours(row.cores.failed) if row.cores.failed else None,
            None if row.queue_hours is None else format_hours(row.queue_hours),
            None if row.money is None else _bounded(format_money(row.money), row.lacks_money),
        ]
        for row in (*rows, total)
    ]
    money = f"COST {currency or ''}".strip()
    print_filled((*headings, money), cells, (*headings[1:], money))
    echo("\nHours are allocated unless marked USED. Memory is used up to a task's peak. ≥ is a lower bound.")
    if total.money and total.failed_money:
        echo(f"Failed attempts cost {format_money(total.failed_money)} {currency}".strip() + ".")


def _cells(hours: Hours) -> list[str | None]:
    pairs = (hours.allocated, hours.lacks_allocated), (hours.used, hours.lacks_used)
    return [None if value is None else _bounded(format_hours(value), lacks) for value, lacks in pairs]


def _bounded(figure: str, is_lower_bound: bool) -> str:
    return f"≥ {figure}" if is_lower_bound else figure
