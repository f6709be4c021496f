from pathlib import Path

import click

from otel_wf.analysis.cost import S_PER_HOUR, CostRow, costs
from otel_wf.analysis.prices import load_prices
from otel_wf.analysis.task_table import task_table
from otel_wf.base.errors import UserError
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.units import format_hours, format_money
from otel_wf.cli.common import (
    Row,
    echo,
    json_option,
    opened_runs,
    prices_option,
    print_json,
    print_rows,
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
    known = load_prices(prices) if prices else None
    with task_table(opened_runs(runs or [None]), "charges") as table:
        rows, total, notes = costs(table, known, f'"{_BY[by]}"')
    currency = known.currency if known else None
    if as_json:
        print_json({by: row.name, **_figures(row, currency)} for row in rows)
    elif rows:
        _print(by, rows, total, currency)
    elif not notes:
        raise UserError("no task has started in that run, so it has cost nothing yet.")
    for note in notes:
        warn(note)


def _figures(row: CostRow, currency: str | None) -> dict[str, object]:
    figures: dict[str, object] = {"tasks": row.tasks.value}
    for unit, hours in (("core", row.cores), ("gb", row.memory), ("gpu", row.gpus)):
        figures[f"allocated_{unit}_hours"] = hours.allocated.value
        figures[f"used_{unit}_hours"] = hours.used.value
        figures[f"failed_{unit}_hours"] = None if hours.allocated.value is None else hours.failed.value
    is_partial = any(h.allocated.at_least or h.used.at_least for h in (row.cores, row.memory, row.gpus))
    figures.update(queue_hours=row.queue_hours.value, partial=is_partial)
    if currency is not None:
        failed = None if row.money.value is None else row.failed_money.value
        figures.update(cost=row.money.value, failed_cost=failed, currency=currency)
    return figures


def _print(by: str, rows: list[CostRow], total: CostRow, currency: str | None) -> None:
    cores = max(total.cores.allocated.value or 0, total.cores.used.value or 0)
    unit, scale = ("Seconds", S_PER_HOUR) if 0 < cores < _BRIEF_CORE_HOURS else ("Hours", 1)
    labels = shortened_apart((row.name or "(none)" for row in (*rows, total)), 60)

    def cells(row: CostRow) -> Row:
        times = {
            "CORE-": row.cores.allocated,
            "USED CORE-": row.cores.used,
            "GB-": row.memory.allocated,
            "USED GB-": row.memory.used,
            "GPU-": row.gpus.allocated if row.has_gpus else None,
            "USED GPU-": row.gpus.used if row.has_gpus else None,
            "FAILED CORE-": row.cores.failed if row.cores.failed.value else None,
            "QUEUED ": row.queue_hours,
        }
        return {
            by.upper(): labels[row.name or "(none)"],
            "TASKS": row.tasks.spelt("{:,}".format),
            **{name + unit[0]: t and t.spelt(lambda h: format_hours(h * scale)) for name, t in times.items()},
            f"COST {currency or ''}".strip(): row.money.spelt(format_money),
        }

    print_rows([*map(cells, rows), cells(total)], right=list(cells(total))[1:])
    notes = "Memory is used up to a task's peak. ≥ is a lower bound."
    echo(f"\n{unit} are allocated unless marked USED. {notes}")
    if total.failed_money.value:
        echo(f"Failed attempts cost {total.failed_money.spelt(format_money)} {currency}".strip() + ".")
    if total.cores.failed.value is None:
        echo("The hours of the failed attempts are not known.")
