"""A table with the columns of ``otel-wf tasks``. Only ``step`` is required."""

import difflib
import re
from collections.abc import Iterator

from otel_wf.base.text import counted, one_line
from otel_wf.base.units import MIB
from otel_wf.conventions import spans as kinds
from otel_wf.importing.cells import BadCell, Cells, Layout, ReadCell
from otel_wf.importing.imported import TableKind, with_cause, with_jobs
from otel_wf.importing.source import READS
from otel_wf.recording.records import COLUMNS, TaskRecord, field_types

_OF_THE_FIRST_RUN = ("incident", "trace_id", "id", "reserved_memory_bytes")
_UNFINISHED = (kinds.RUNNING, kinds.QUEUED)
_STATUSES = {
    **{status: status for status in kinds.STATUSES},
    **dict.fromkeys(("completed", "success", "ok", "done"), kinds.SUCCEEDED),
    **dict.fromkeys(("failure", "error"), kinds.FAILED),
}


def _tasks(cells: Cells, notes: list[str]) -> Iterator[TaskRecord]:
    count = 0
    for row in cells.rows():
        if not (step := _unguarded(cells, cells.verbatim("step"))):
            raise cells.error("step", "is empty, and every row needs a step")
        if "cpu_s" not in row and "duration_s" in row and row.get("cores_used"):
            row["cpu_s"] = row["cores_used"] * row["duration_s"]
        count, name = count + 1, _unguarded(cells, cells.verbatim("name")) or step
        row["start_ns"], attempt = row.pop("start_time", None), row.pop("attempt", 0)
        yield with_cause(TaskRecord(imported_row=count, name=name, step=step, attempt=attempt, **row))
    notes += cells.notes()
    if unfinished := cells.count - count:
        notes.append(f"{counted(unfinished, 'running or queued task')} left out.")
    if unknown := [column for column in cells.table.columns if column and column not in _COLUMNS]:
        notes.append(f"Columns not read: {', '.join(map(_with_guess, unknown[:10]))}.")


def _reader(column: str) -> ReadCell:
    """Choose how to read a column, by the unit that ends its name or else by its type."""
    if column.endswith(("_bytes", "_s")):
        return Cells.size if column.endswith("_bytes") else Cells.seconds
    by_type: dict[type, ReadCell] = {int: Cells.integer, float: Cells.number, bool: Cells.flag}
    return by_type.get(field_types(TaskRecord)[column], _unguarded)


def _status(cells: Cells, cell: str) -> str:
    if cell.lower() not in _STATUSES:
        raise BadCell(f"is not one of {', '.join(kinds.STATUSES)}")
    return _STATUSES[cell.lower()]


def _peak(cells: Cells, cell: str) -> int:
    if 0 < (size := cells.size(cell)) < MIB and re.fullmatch(r"\d+[.,]\d\d?", cell):
        raise BadCell(
            "looks like megabytes. Give the unit, or import Snakemake's benchmark files as they are"
        )
    return size


def _cores_used(cells: Cells, cell: str) -> float | None:
    """Read it only where it stands in for cpu_s. Elsewhere it may be a formula that has failed."""
    has_duration, has_cpu = (re.search(r"\d", cells.verbatim(each)) for each in ("duration_s", "cpu_s"))
    return cells.number(cell) if has_duration and not has_cpu else None


def _unguarded(cells: Cells, cell: str) -> str:
    """Remove the quote that kept a spreadsheet from running a cell."""
    return cell[1:] if cell.startswith("'") and re.match(r"'\s*[=+\-@]", cell) else cell


def _with_guess(column: str) -> str:
    close = difflib.get_close_matches(column, sorted(_COLUMNS), n=1)
    return one_line(column, 40) + (f" (is it {close[0]}?)" if close else "")


_COLUMNS: dict[str, ReadCell | None] = {
    **{column: _reader(column) for column in (*COLUMNS, "route", "service")},
    **dict.fromkeys(("name", "step", *_OF_THE_FIRST_RUN)),  # A step may be called NA, so it is read verbatim.
    "status": _status,
    "start_time": Cells.time,
    "peak_memory_bytes": _peak,
    "cores_used": _cores_used,
    "cause": lambda cells, cell: _unguarded(cells, cell).lower().replace(" ", "_"),
    "signal": lambda cells, cell: _unguarded(cells, cell).upper(),
}
OWN_TABLE = TableKind(
    "table",
    Layout(_COLUMNS, ("peak_memory_bytes", "cores_used"), kilo=1000, unfinished=_UNFINISHED, is_strict=True),
    lambda cells, notes: with_jobs(_tasks(cells, notes), None),
    mark={"step"},
    needs={"step"},
    refusal=f"the table has no column called step. Add one that says which step each task is of. {READS}",
)
