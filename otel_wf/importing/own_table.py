"""A table with the columns of ``otel-wf tasks``. Only ``step`` is required."""

import difflib
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from otel_wf.base.text import counted, one_line
from otel_wf.base.units import MIB
from otel_wf.conventions import spans as kinds
from otel_wf.importing.cells import Cells
from otel_wf.importing.imported import ImportedRun, with_cause, with_jobs
from otel_wf.importing.table import Table
from otel_wf.recording import records
from otel_wf.recording.records import TaskRecord, field_types

ENGINE = "table"
COLUMNS = frozenset((*records.COLUMNS, "route", "service"))
_OF_THE_FIRST_RUN = ("incident", "trace_id", "id", "reserved_memory_bytes")
_READ_AS_THEY_ARE = COLUMNS - {"name", "step", "status", "start_time", *_OF_THE_FIRST_RUN}
_NUMERIC = [column for column in _READ_AS_THEY_ARE if field_types(TaskRecord)[column] in (int, float)]
_STATUSES = {
    **{status: status for status in kinds.STATUSES},
    **dict.fromkeys(("completed", "success", "ok", "done"), kinds.SUCCEEDED),
    **dict.fromkeys(("failure", "error"), kinds.FAILED),
}


def read_own_table(table: Table, decimal_mark: str | None) -> ImportedRun:
    notes: list[str] = []
    return ImportedRun(ENGINE, with_jobs(_tasks(Cells(table, _NUMERIC, decimal_mark), notes), None), notes)


def _tasks(cells: Cells, notes: list[str]) -> Iterator[TaskRecord]:
    table, count = cells.table, 0
    # A record finds the keyword of an interned name without comparing text.
    known = (sys.intern(column) for column in table.columns if column in _READ_AS_THEY_ARE)
    readers = {column: _reader(cells, column) for column in known}
    for _ in cells.rows():
        status = _STATUSES.get((cells.text("status") or kinds.SUCCEEDED).lower())
        if status is None:
            raise cells.error("status", f"is not one of {', '.join(kinds.STATUSES)}")
        if status in (kinds.SUCCEEDED, kinds.FAILED):
            count += 1
            yield with_cause(_task(cells, readers, count, status))
    notes += cells.notes()
    if unfinished := cells.count - count:
        notes.append(f"{counted(unfinished, 'running or queued task')} left out.")
    if unknown := [column for column in table.columns if column and column not in COLUMNS]:
        notes.append(f"Columns not read: {', '.join(map(_with_guess, unknown[:10]))}.")


def _task(cells: Cells, readers: dict[str, Callable[[str], Any]], row: int, status: str) -> TaskRecord:
    step = _unguarded(cells.verbatim("step"))
    if not step:
        raise cells.error("step", "is empty, and every row needs a step")
    found = {column: cell for column, read in readers.items() if (cell := read(column)) is not None}
    if "cpu_s" not in found and "duration_s" in found and found.get("cores_used"):
        found["cpu_s"] = found["cores_used"] * found["duration_s"]
    if 0 < found.get("peak_memory_bytes", 0) < MIB and re.fullmatch(
        r"\d+[.,]\d\d?", cells.verbatim("peak_memory_bytes")
    ):
        problem = "looks like megabytes. Give the unit, or import Snakemake's benchmark files as they are"
        raise cells.error("peak_memory_bytes", problem)
    name, start_ns = _unguarded(cells.verbatim("name")) or step, cells.time_ns("start_time")
    found.setdefault("attempt", 0)
    return TaskRecord(imported_row=row, name=name, step=step, status=status, start_ns=start_ns, **found)


def _reader(cells: Cells, column: str) -> Callable[[str], Any]:
    """Choose how to read a column, by the unit that ends its name or else by its type."""
    if column.endswith(("_bytes", "_s")):
        return cells.size if column.endswith("_bytes") else cells.seconds
    by_type: dict[type, Callable[[str], Any]] = {int: cells.integer, float: cells.number, bool: cells.flag}
    return by_type.get(field_types(TaskRecord)[column], partial(_text, cells))


def _text(cells: Cells, column: str) -> str | None:
    if (cell := cells.text(column)) and column in ("cause", "signal"):
        cell = cell.upper() if column == "signal" else cell.lower().replace(" ", "_")
    return cell and _unguarded(cell)


def _unguarded(cell: str) -> str:
    """Remove the quote that kept a spreadsheet from running a cell."""
    return cell[1:] if cell.startswith("'") and re.match(r"'\s*[=+\-@]", cell) else cell


def _with_guess(column: str) -> str:
    close = difflib.get_close_matches(column, sorted(COLUMNS), n=1)
    return one_line(column, 40) + (f" (is it {close[0]}?)" if close else "")
