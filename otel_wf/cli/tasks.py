import codecs
import csv
import sys
from collections.abc import Sequence

import click

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.task_query import (
    COLUMNS,
    Row,
    column_named,
    condition,
    fits,
    has_label,
    is_numeric,
    ordering,
    plain,
)
from otel_wf.cli.common import (
    echo,
    json_option,
    local_time,
    opened_run,
    print_json,
    print_table,
    run_argument,
    warn,
)
from otel_wf.conventions import spans as kinds
from otel_wf.errors import UserError
from otel_wf.recording.records import Cell
from otel_wf.text import counted, for_spreadsheet, for_terminal, one_line
from otel_wf.units import NS_PER_S, format_duration, format_size

# The table's columns and their headings. One that is empty in every row is left out, except these.
_ALWAYS = ("name", "cores_used", "peak_memory_bytes")
_HEADINGS = {
    "name": "NAME",
    "label": "LABEL",
    "attempt": "TRY",
    "status": "STATUS",
    "host": "HOST",
    "queue_s": "QUEUE",
    "duration_s": "TIME",
    "cores_used": "CORES",
    "requested_cores": "OF",
    "peak_memory_bytes": "MEMORY",
    "requested_memory_bytes": "OF",
    "read_bytes": "READ",
    "written_bytes": "WRITTEN",
    "cause": "CAUSE",
}
# What a task that was killed, or still runs, has used at least.
_GROWING = ("cpu_", "peak_", "cgroup_", "gpu_peak_", "read_", "written_", "storage_")
_LONGEST_NAME = 60


@click.command()
@run_argument
@click.option("--step", "steps", multiple=True, metavar="PATTERN", help="Only these steps, like 'align*'.")
@click.option("--label", "labels", multiple=True, metavar="PATTERN", help="Only these samples, like 'NA12*'.")
@click.option("--status", "statuses", multiple=True, type=click.Choice(kinds.STATUSES, case_sensitive=False))
@click.option("--where", multiple=True, metavar="CONDITION", help="Like 'memory>4G' or 'host=node1*'.")
@click.option("--sort", metavar="COLUMNS", help="Like step,-memory, where a minus means largest first.")
@click.option("--columns", metavar="COLUMNS", help="Only these, separated by commas.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Only the first N rows.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print every column, in bytes and seconds.")
@click.option("--tsv", "as_tsv", is_flag=True, help="The same, separated by tabs.")
def command(
    run: str | None,
    steps: tuple[str, ...],
    labels: tuple[str, ...],
    statuses: tuple[str, ...],
    where: tuple[str, ...],
    sort: str | None,
    columns: str | None,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    as_tsv: bool,
) -> None:
    """List each task attempt with what it used.

    Columns have the names that --json prints, or these short ones: time, queue, cpu, cores, memory, disk,
    read, written, input, start.
    """
    if as_json + as_csv + as_tsv > 1:
        raise UserError("choose one of --json, --csv and --tsv")
    conditions = [condition(text) for text in where]
    ordered = ordering(sort) if sort else list
    chosen = [column_named(name) for name in columns.split(",")] if columns else None
    with opened_run(run) as recording:
        tasks = recording.tasks(failed_only=statuses == (kinds.FAILED,))
        picked = (
            task.row()
            for task in tasks
            if (not statuses or task.status in statuses)
            and (not steps or any(fits(task.step, pattern) for pattern in steps))
            and (not labels or any(has_label(task.label, pattern) for pattern in labels))
        )
        matching: list[Row] = [row for row in picked if all(holds(row) for holds in conditions)]
        rows = ordered(matching)[:limit]
        if as_json:
            print_json(({name: row[name] for name in chosen} for row in rows) if chosen else rows)
        elif as_csv or as_tsv:
            _print_separated(rows, chosen or COLUMNS, "\t" if as_tsv else ",")
        elif matching:
            _print_readable(rows, chosen, len(matching))
        elif steps or labels or statuses or where:
            echo(f"No task of run {recording.info.id} matches.")
        else:
            echo(f"Run {recording.info.id} has recorded no tasks.")
        if notice := dead_leader_notice(recording):
            warn(notice)


def _print_separated(rows: Sequence[Row], columns: Sequence[str], separator: str) -> None:
    writer = csv.writer(
        codecs.getwriter("utf-8")(sys.stdout.buffer), delimiter=separator, lineterminator="\n"
    )
    writer.writerow(columns)
    writer.writerows([_separated_cell(row[column]) for column in columns] for row in rows)


def _separated_cell(cell: Cell) -> str:
    """One row stays one line, for cut and awk."""
    if not isinstance(cell, str):
        return plain(cell)
    return for_terminal(for_spreadsheet(cell)).replace("\t", "\\t").replace("\n", "\\n")


def _print_readable(rows: Sequence[Row], chosen: Sequence[str] | None, matching: int) -> None:
    columns = chosen or [
        name for name in _HEADINGS if name in _ALWAYS or any(row[name] is not None for row in rows)
    ]
    headings = [name.upper() if chosen else _HEADINGS[name] for name in columns]
    cells = [[_readable_cell(row, name, whole=bool(chosen)) for name in columns] for row in rows]
    print_table(headings, cells, [h for h, name in zip(headings, columns, strict=True) if is_numeric(name)])
    if len(rows) < matching:
        warn(f"{len(rows):,} of {counted(matching, 'task')} shown.")
    if any(cell.startswith("≥") for row in cells for cell in row):
        warn("≥ marks the last reading of a task that is running or was killed.")


def _readable_cell(row: Row, column: str, *, whole: bool) -> str:
    cell = row[column]
    if cell is None:
        return "" if column == "cause" else "-"
    if isinstance(cell, str | bool):
        return plain(cell) if whole else one_line(plain(cell), _LONGEST_NAME)
    bound = "≥" if row["usage_partial"] and column.startswith(_GROWING) else ""
    if column.endswith("_bytes"):
        return bound + format_size(cell)
    if column.endswith("_s"):
        return bound + format_duration(cell)
    if column == "start_time":
        return local_time(round(cell * NS_PER_S))
    return f"{cell:.2f}" if column == "cores_used" else f"{cell:g}"
