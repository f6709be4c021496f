import codecs
import csv
import os
import sys
from collections.abc import Iterable, Sequence
from functools import partial

import click

from otel_wf.analysis.activity import dead_leader_notice
from otel_wf.analysis.task_query import (
    column_named,
    condition,
    fitting,
    has_label,
    is_numeric,
    meeting,
    ordering,
)
from otel_wf.analysis.task_table import TaskTable, quoted, task_table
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
from otel_wf.recording.files import share_like
from otel_wf.recording.records import COLUMNS, Cell

_FOR_READING = """coalesce(reserved_memory_bytes, requested_memory_bytes) AS memory_limit_bytes,
    coalesce(cause, if(suspect, '(suspect)', NULL), if(cached, '(cached)', NULL)) AS trouble"""
_ENGINES_ROUTINE = "(internal AND status <> 'failed')"
_TIMESTAMP = "to_timestamp(start_time) AS start_time"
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
    "memory_limit_bytes": "OF",
    "read_bytes": "READ",
    "written_bytes": "WRITTEN",
    "trouble": "CAUSE",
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
    conditions, order = list(map(condition, where)), ordering(sort)
    chosen = [column_named(name) for name in columns.split(",")] if columns else None
    is_export = as_json or as_csv or as_tsv or parquet
    shown = chosen or (COLUMNS if is_export else _HEADINGS)
    named = " ".join([*shown, *(each.column for each in conditions)])
    reads = f"{named} {order} {_FOR_READING} step label status usage_partial internal"
    with (
        opened_run(run) as recording,
        task_table([recording], "tasks", reads=reads, failed_only=statuses == (kinds.FAILED,)) as table,
    ):
        tests = [fitting(table, "status", statuses), fitting(table, "step", steps)]
        tests += [fitting(table, "label", labels, has_label), *(meeting(table, *each) for each in conditions)]
        wanted = " AND ".join(tests)
        is_overview = not (is_export or chosen or steps or where)
        routine = f"SELECT count(*) FROM tasks WHERE {wanted} AND {_ENGINES_ROUTINE}"
        if left_out := table.value(routine) if is_overview else 0:
            wanted += f" AND NOT {_ENGINES_ROUTINE}"
        rows = f"FROM tasks WHERE {wanted} ORDER BY {order}"
        rows += "" if limit is None else f" LIMIT {min(limit, 2**60)}"
        names = list(dict.fromkeys(chosen or COLUMNS))
        if as_json:
            found = table.query(f"SELECT {quoted(names)} {rows}")
            print_json(dict(zip(names, row, strict=True)) for row in found)
        elif parquet:
            typed = (_TIMESTAMP if name == "start_time" else f'"{name}"' for name in names)
            with open(parquet, "wb", opener=partial(os.open, mode=0o600)) as file:
                share_like(file.fileno(), recording.folder.path)  # It is as private as the recording.
                table.write_parquet(f"SELECT {', '.join(typed)} {rows}", file)
        elif as_csv or as_tsv:
            found = table.query(f"SELECT {quoted(chosen or names)} {rows}")
            _print_separated(found, chosen or names, "\t" if as_tsv else ",")
        elif matching := table.value(f"SELECT count(*) FROM tasks WHERE {wanted}"):
            _print_readable(table, rows, chosen)
            if limit is not None and limit < matching:
                warn(f"{limit:,} of {counted(matching, 'task')} shown.")
        elif left_out:
            echo("So far there are only the engine's own jobs.")
        elif steps or labels or statuses or where:
            echo(f"No task of run {recording.info.id} matches.")
        else:
            echo(f"Run {recording.info.id} has recorded no tasks.")
        if left_out:
            warn(
                f"{counted(left_out, 'job')} of the engine's own left out; --where internal=true lists them."
            )
        if notice := dead_leader_notice(recording):
            warn(notice)


def _print_separated(rows: Iterable[Sequence[Cell]], columns: Sequence[str], separator: str) -> None:
    writer = csv.writer(
        codecs.getwriter("utf-8")(sys.stdout.buffer), delimiter=separator, lineterminator="\n"
    )
    writer.writerow(columns)
    writer.writerows(map(_separated_cell, row) for row in rows)


def _separated_cell(cell: Cell) -> Cell:
    """Spell a flag as JSON does, and keep a row on one line, for cut and awk."""
    if isinstance(cell, str):
        return for_terminal(for_spreadsheet(cell)).replace("\t", "\\t").replace("\n", "\\n")
    return str(cell).lower() if isinstance(cell, bool) else cell


def _print_readable(table: TaskTable, rows: str, chosen: Sequence[str] | None) -> None:
    shown = f"(SELECT *, {_FOR_READING} {rows})"
    columns = chosen or list(_HEADINGS)
    counts = ", ".join(f'count("{name}")' for name in columns)
    growing = quoted(name for name in columns if name.startswith(_GROWING)) or "NULL"
    bounds = f"count(coalesce({growing})) FILTER (usage_partial)"
    has_bounds, *filled = next(table.query(f"SELECT {bounds}, {counts} FROM {shown}"))
    columns = chosen or [name for name, n in zip(columns, filled, strict=True) if n or name in _ALWAYS]
    headings = [name.upper() if chosen else _HEADINGS[name] for name in columns]
    cells = (
        [_readable_cell(*pair, is_partial, whole=bool(chosen)) for pair in zip(row, columns, strict=True)]
        for is_partial, *row in table.query(f"SELECT usage_partial, {quoted(columns)} FROM {shown}")
    )
    print_table(headings, cells, [h for h, name in zip(headings, columns, strict=True) if is_numeric(name)])
    if has_bounds:
        warn("≥ marks a lower bound, such as the last reading of a task that is running or was killed.")


def _readable_cell(cell: Cell, column: str, is_partial: bool, *, whole: bool) -> str:
    if cell is None:
        return "" if column in ("cause", "trouble") else "-"
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, str):
        return cell if whole else one_line(cell, _LONGEST_NAME)
    bound = "≥" if is_partial and column.startswith(_GROWING) else ""
    if column.endswith("_bytes"):
        return bound + format_size(cell)
    if column.endswith("_s"):
        return bound + format_duration(cell)
    if column == "start_time":
        return local_time(round(cell * NS_PER_S))
    return f"{cell:.2f}" if column == "cores_used" else f"{cell:g}"
