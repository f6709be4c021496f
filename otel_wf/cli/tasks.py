import codecs
import csv
import sys
from collections.abc import Sequence

import click

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.task_query import (
    Row,
    SortedRows,
    column_named,
    condition,
    fits,
    has_label,
    is_numeric,
    ordering,
    plain,
)
from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, for_spreadsheet, for_terminal, one_line
from otel_wf.base.units import NS_PER_S, format_duration, format_size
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
from otel_wf.recording.records import COLUMNS, Cell, TaskRecord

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
@click.option("--parquet", metavar="FILE", help="Write every column to a Parquet file, with its type.")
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
    parquet: str | None,
) -> None:
    """List each task attempt with what it used.

    Columns have the names that --json prints, or these short ones: time, queue, cpu, cores, memory, disk,
    read, written, input, start.
    """
    if as_json + as_csv + as_tsv + bool(parquet) > 1:
        raise UserError("choose one of --json, --csv, --tsv and --parquet")
    conditions, keys = [condition(text) for text in where], ordering(sort)
    chosen = [column_named(name) for name in columns.split(",")] if columns else None
    is_readable = not (as_json or as_csv or as_tsv or parquet)
    needed = (
        [*(chosen or _HEADINGS), "usage_partial"] if is_readable else list(dict.fromkeys(chosen or COLUMNS))
    )
    with opened_run(run) as recording:
        picked = (
            task
            for task in map(TaskRecord.of, recording.task_spans(failed_only=statuses == (kinds.FAILED,)))
            if (not statuses or task.status in statuses)
            and (not steps or any(fits(task.step, pattern) for pattern in steps))
            and (not labels or any(has_label(task.label, pattern) for pattern in labels))
            and (not conditions or all(holds(task) for holds in conditions))
        )
        rows = SortedRows(picked, keys, needed, limit)
        if as_json:
            print_json(rows)
        elif parquet:
            from otel_wf.cli.parquet import write_parquet  # pyarrow takes long to load.

            write_parquet(rows, needed, parquet, recording.folder)
        elif as_csv or as_tsv:
            _print_separated(rows, chosen or needed, "\t" if as_tsv else ",")
        elif rows.matching:
            _print_readable(rows, chosen)
        elif steps or labels or statuses or where:
            echo(f"No task of run {recording.info.id} matches.")
        else:
            echo(f"Run {recording.info.id} has recorded no tasks.")
        if notice := dead_leader_notice(recording):
            warn(notice)


def _print_separated(rows: SortedRows, columns: Sequence[str], separator: str) -> None:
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


def _print_readable(rows: SortedRows, chosen: Sequence[str] | None) -> None:
    filled, has_bounds = set(_ALWAYS), False
    for row in rows:
        filled.update(name for name, cell in row.items() if cell is not None)
        has_bounds |= bool(row["usage_partial"]) and any(
            n.startswith(_GROWING) and row[n] is not None for n in row
        )
    columns = chosen or [name for name in _HEADINGS if name in filled]
    headings = [name.upper() if chosen else _HEADINGS[name] for name in columns]
    cells = ([_readable_cell(row, name, whole=bool(chosen)) for name in columns] for row in rows)
    print_table(headings, cells, [h for h, name in zip(headings, columns, strict=True) if is_numeric(name)])
    if len(rows) < rows.matching:
        warn(f"{len(rows):,} of {counted(rows.matching, 'task')} shown.")
    if has_bounds:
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
