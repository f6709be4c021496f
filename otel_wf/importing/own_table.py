"""A table with the columns of ``otel-wf tasks``. Only ``step`` is required."""

import difflib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from otel_wf.base.text import counted, one_line
from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.importing.cells import Cells
from otel_wf.importing.imported import (
    ImportedRun,
    ImportedTask,
    shared_request,
    with_cause,
    with_jobs,
)
from otel_wf.importing.table import Table
from otel_wf.recording.usage import Request, Usage

ENGINE = "table"
_USAGE = tuple(name for name in Usage._fields if name not in ("partial", "note"))
_REQUEST = {f"requested_{name}": name for name in Request._fields}
_TEXTS = {
    "host": attr.HOST,
    "batch_system": attr.BATCH_SYSTEM,
    "batch_id": attr.BATCH_JOB_ID,
    "partition": attr.BATCH_PARTITION,
    "route": attr.BATCH_ROUTE,
    "program": attr.FAILED_PROGRAM,
    "label": attr.LABEL,
    "worker": attr.WORKER_NAME,
    "reason": attr.REASON,
}
_FLAGS = {"internal": attr.INTERNAL, "service": attr.IS_SERVICE}
_NUMERIC = (*_USAGE, *_REQUEST.keys() - {"requested_accelerators"}, "duration_s", "queue_s", "cores_used")
COLUMNS = frozenset((*_NUMERIC, *_REQUEST, *_TEXTS, *_FLAGS)) | {
    *("name", "step", "attempt", "status", "start_time", "usage_partial", "usage_note", "cause", "signal"),
    *("exit_code", "job_id"),
    *(
        "incident",
        "trace_id",
        "id",
        "reserved_memory_bytes",
    ),  # These belong to the first run, and are not kept.
}
_STATUSES = {
    **{status: status for status in kinds.STATUSES},
    **dict.fromkeys(("completed", "success", "ok", "done"), kinds.SUCCEEDED),
    **dict.fromkeys(("failure", "error"), kinds.FAILED),
}


class _Present(NamedTuple):
    """The columns that a table has, some with their readers."""

    usage: list[tuple[str, Callable[[str], Any]]]
    request: list[tuple[str, Callable[[str], Any]]]
    texts: list[str]
    flags: list[str]


def read_own_table(table: Table, decimal_mark: str | None) -> ImportedRun:
    notes: list[str] = []
    return ImportedRun(ENGINE, with_jobs(_tasks(Cells(table, _NUMERIC, decimal_mark), notes), None), notes)


def _tasks(cells: Cells, notes: list[str]) -> Iterator[ImportedTask]:
    table, count = cells.table, 0
    present = _Present(
        [(column, _reader(cells, column)) for column in _USAGE if column in table.columns],
        [(column, _reader(cells, column)) for column in _REQUEST if column in table.columns],
        [column for column in _TEXTS if column in table.columns],
        [column for column in _FLAGS if column in table.columns],
    )
    for _ in cells.rows():
        status = _STATUSES.get((cells.text("status") or kinds.SUCCEEDED).lower())
        if status is None:
            raise cells.error("status", f"is not one of {', '.join(kinds.STATUSES)}")
        if status in (kinds.SUCCEEDED, kinds.FAILED):
            count += 1
            yield with_cause(_task(cells, present, count, failed=status == kinds.FAILED))
    notes += cells.notes()
    if unfinished := len(table.rows) - count:
        notes.append(f"{counted(unfinished, 'running or queued task')} left out.")
    if unknown := [column for column in table.columns if column and column not in COLUMNS]:
        notes.append(f"Columns not read: {', '.join(map(_with_guess, unknown[:10]))}.")


def _task(cells: Cells, present: _Present, row: int, *, failed: bool) -> ImportedTask:
    step = _unguarded(cells.verbatim("step"))
    if not step:
        raise cells.error("step", "is empty, and every row needs a step")
    duration_s = cells.seconds("duration_s")
    usage = {column: read(column) for column, read in present.usage}
    if usage.get("cpu_s") is None and duration_s is not None and (cores := cells.number("cores_used")):
        usage["cpu_s"] = cores * duration_s
    if 0 < (usage.get("peak_memory_bytes") or 0) < MIB and re.fullmatch(
        r"\d+[.,]\d\d?", cells.verbatim("peak_memory_bytes")
    ):
        problem = "looks like megabytes. Give the unit, or import Snakemake's benchmark files as they are"
        raise cells.error("peak_memory_bytes", problem)
    cause, signal = _text(cells, "cause"), _text(cells, "signal")
    return ImportedTask(
        row=row,
        name=_unguarded(cells.verbatim("name")) or step,
        step=step,
        failed=failed,
        attempt=cells.integer("attempt"),
        job_id=_text(cells, "job_id"),
        start_ns=cells.time_ns("start_time"),
        duration_s=duration_s,
        request=shared_request(**{_REQUEST[column]: read(column) for column, read in present.request}),
        usage=Usage(**usage, partial=cells.flag("usage_partial") or None, note=_text(cells, "usage_note")),
        exit_code=cells.integer("exit_code"),
        signal=signal and signal.upper(),
        cause=cause and cause.lower().replace(" ", "_"),
        attributes={
            attr.QUEUE_DURATION: cells.seconds("queue_s"),
            **{_TEXTS[column]: _text(cells, column) for column in present.texts},
            **{_FLAGS[column]: cells.flag(column) or None for column in present.flags},
        },
    )


def _reader(cells: Cells, column: str) -> Callable[[str], Any]:
    """A column's name ends in its unit."""
    if column.endswith("_bytes"):
        return cells.size
    if column.endswith("_s"):
        return cells.seconds
    if column.endswith(("_cores", "_percent")):
        return cells.number
    return cells.integer if column == "oom_kills" else partial(_text, cells)


def _text(cells: Cells, column: str) -> str | None:
    cell = cells.text(column)
    return cell and _unguarded(cell)


def _unguarded(cell: str) -> str:
    """Without the quote that kept a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and re.match(r"'\s*[=+\-@]", cell) else cell


def _with_guess(column: str) -> str:
    close = difflib.get_close_matches(column, sorted(COLUMNS), n=1)
    return one_line(column, 40) + (f" (is it {close[0]}?)" if close else "")
