"""Reads Nextflow's record of a task, which is a row of its trace file, of its cache, or in .command.trace."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from otel_wf.base.text import valid_unicode
from otel_wf.base.units import NS_PER_S, format_size
from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.engines.nextflow.attempts import step_and_label
from otel_wf.engines.nextflow.engine import ENGINE
from otel_wf.importing.cells import BadCell, Cells, Layout, ReadCell, Row
from otel_wf.importing.imported import TableKind, gpus, notes_on_tasks, seconds_between, with_cause, with_jobs
from otel_wf.importing.table import read_table
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Scalar

_FAILURES = ("FAILED", "ABORTED")
_FAILURES_WORDS = re.compile(r"FAILED|ABORTED|failed|aborted|Failed|Aborted")
_TAG = re.compile(r"\s\(")
_MOST_IDS, _MOST_ROWS = 2**40, 2**20
_NO_EXIT = 2**31 - 1  # How a raw trace says that there was none.
_TIMES, _DURATIONS = ("submit", "start", "complete"), ("duration", "realtime", "time")
_UNREAD_NUMBERS = ("%mem", "vmem", "peak_vmem")
_INPUT_SIZES = ("input_bytes", "input_size")  # Nextflow writes neither, but a person can add one.


def _status(cells: Cells, cell: str) -> str:
    if cell.upper() not in ("COMPLETED", "CACHED", *_FAILURES):
        raise BadCell("is no status, so the exit status decides")
    return cell.upper()


_TELLING: dict[str, ReadCell] = {
    **dict.fromkeys(("name", "process", "tag"), Cells.text),
    "status": _status,
    "exit": Cells.integer,
}
_COLUMNS: dict[str, ReadCell | None] = {
    **_TELLING,
    **dict.fromkeys(("hash", "native_id", "queue", "hostname", "cpu_model", "container"), Cells.text),
    **dict.fromkeys(("workdir", "error_action", "accelerator_type"), Cells.text),
    **dict.fromkeys(("task_id", "attempt", "accelerator"), Cells.integer),
    **dict.fromkeys(("%cpu", "cpus"), Cells.number),
    **dict.fromkeys(("memory", "disk", "rss", "peak_rss", *_INPUT_SIZES), Cells.size),
    **dict.fromkeys(("rchar", "wchar", "read_bytes", "write_bytes"), Cells.size),
    **dict.fromkeys(_DURATIONS, Cells.seconds),
    **dict.fromkeys(_TIMES, Cells.time),
    **dict.fromkeys((*_UNREAD_NUMBERS, "script", "env", "module", "scratch")),
    **dict.fromkeys(("syscr", "syscw", "vol_ctxt", "inv_ctxt")),
}


def row_of(raw: Mapping[str, Any]) -> Row:
    """Keep the fields of a raw record that are read, and turn its milliseconds into our units."""
    row: Row = {name: raw[name] for name in raw if _COLUMNS.get(name) and isinstance(raw[name], Scalar)}
    times = {name: row[name] * 10**6 or None for name in _TIMES if name in row}
    return row | times | {name: row[name] / 1000 for name in _DURATIONS if name in row}


def rows_in(text: str) -> dict[tuple[str | None, str], Row]:
    """Read a trace's rows by their hash and name, by which Nextflow's log knows them too."""
    rows = Cells(read_table(text, _COLUMNS), TRACE.layout).rows()
    return {(row.get("hash"), _names(row)[1]): row for row in rows}


def task_in(row: Row, number: int | None = None) -> TaskRecord:
    """Make a task's record from its row, any of whose fields may be missing."""
    get, (step, name), status = row.get, _names(row), _status_in(row)
    start_ns, duration_s, queue_s = _times(row)
    is_cached, has_failed = status == "CACHED", status in _FAILURES
    if has_failed and not duration_s:  # Its wrapper was killed before it wrote a time.
        duration_s = None
    peak, last = get("peak_rss") or None, get("rss") or None  # 0 if it ended before the first sample.
    only_last, tag = peak is None and last is not None, get("tag")
    return TaskRecord(
        imported_row=number,
        name=name,
        step=step,
        label=step_and_label(f"{step} ({tag})" if tag else name)[1],
        status=kinds.FAILED if has_failed else kinds.SUCCEEDED,
        attempt=get("attempt", 0),
        start_ns=None if is_cached else start_ns,  # It ran in an earlier run.
        duration_s=duration_s,
        queue_s=None if is_cached else queue_s,
        requested_cores=get("cpus") and float(row["cpus"]),
        requested_memory_bytes=get("memory") or None,
        requested_disk_bytes=get("disk") or None,
        requested_walltime_s=get("time") or None,
        requested_accelerators=gpus(get("accelerator"), get("accelerator_type")),
        cpu_s=row["%cpu"] / 100 * duration_s if duration_s and "%cpu" in row else None,
        peak_memory_bytes=peak or last,
        peak_rss_bytes=peak or last,
        read_bytes=get("rchar"),
        written_bytes=get("wchar"),
        storage_read_bytes=get("read_bytes"),
        storage_written_bytes=get("write_bytes"),
        input_bytes=get("input_bytes", get("input_size")),
        usage_partial=only_last,
        usage_note="The trace has rss but no peak_rss, so memory is a lower bound." if only_last else None,
        exit_code=_exit_code(row),
        cause=causes.CANCELLED if status == "ABORTED" else None,
        host=get("hostname"),
        cpu_model=get("cpu_model"),
        batch_id=str(get("native_id", "")).removesuffix(".0") or None,  # As a spreadsheet writes it.
        partition=get("queue"),
        container_image=get("container"),
        # A default trace has only the start of the folder's name.
        work_folder=get("workdir") or (f"work/{row['hash']}*" if has_failed and "hash" in row else None),
        cached=is_cached,
        secondary=status == "ABORTED",
        handled=get("error_action", "").upper() == "IGNORE" or None,
    )


def with_memory_causes(tasks: Sequence[TaskRecord]) -> Iterator[TaskRecord]:
    """Blame memory for a kill where the retry used more than that attempt had. Status 137 is no proof."""
    needs = {task.job_id: task.peak_memory_bytes for task in tasks if not task.failed}
    for task in tasks:
        limit, need = task.requested_memory_bytes, needs.get(task.job_id) or 0
        signal = signal_in(task.exit_code)
        if task.failed and task.cause is None and signal == "SIGKILL" and limit and need > limit:
            evidence = (f"It was killed with {format_size(limit)}, and its retry used {format_size(need)}.",)
            advice = "Ask for as much as the retry had."
            task = task._replace(cause=causes.OUT_OF_MEMORY, signal=signal, evidence=evidence, advice=advice)
        yield task


def _tasks(cells: Cells, notes: list[str]) -> Iterator[TaskRecord]:
    """Read a trace file. Only failures and their retries are held back, since it may have a million rows."""
    columns, count, timed, cached, tried = set(cells.table.columns), 0, 0, 0, []
    telling = Cells(cells.table, TRACE.layout._replace(columns=_TELLING))
    rows = telling.rows(_FAILURES_WORDS if "status" in columns else None)
    # Only its step and name tie a retry to its task.
    failed = {_names(row) for row in rows if _status_in(row) in _FAILURES}
    for task in with_jobs(_finished(cells), failed if columns & {"name", "tag"} else None):
        count, timed, cached = count + 1, timed + (task.duration_s is not None), cached + task.cached
        if task.failed or task.attempt != 1:
            tried.append(task)
        else:
            yield task
    for task in map(with_cause, with_memory_causes(tried)):
        place = f"Its work folder, with .command.err and .command.sh, is {task.work_folder}"
        yield task._replace(evidence=(*task.evidence, place)) if task.evidence and task.work_folder else task
    if columns.isdisjoint(_INPUT_SIZES):
        notes.append(
            "Nextflow records no input size, and bytes read are not one, so advice cannot follow it. "
            "Add an input_bytes column to the trace to get that."
        )
    if "duration" in columns and not timed:
        notes.append("Running times are unknown: duration includes queueing. Add realtime to trace.fields.")
    notes += (*notes_on_tasks(cached, cells.count - count), *cells.notes())


def _finished(cells: Cells) -> Iterator[TaskRecord]:
    """Read the finished tasks. A retry has a later ID, whatever order the rows were sorted into."""
    for row in cells.rows():
        task = task_in(row, row.get("task_id", 0) % _MOST_IDS * _MOST_ROWS + cells.count)
        if not task.step:
            raise cells.error("name" if "name" in cells.table.columns else "process", "names no process")
        yield task


def _names(row: Row) -> tuple[str, str]:
    """Give a task's step and name."""
    name, tag = row.get("name"), row.get("tag")
    step = row.get("process") or _TAG.split(name or "", 1)[0]
    return step, valid_unicode(name or (f"{step} ({tag})" if tag else step))


def _exit_code(row: Row) -> int | None:
    return None if row.get("exit") == _NO_EXIT else row.get("exit")


def _status_in(row: Row) -> str:
    return row.get("status") or ("FAILED" if _exit_code(row) else "COMPLETED")


def _times(row: Row) -> tuple[int | None, float | None, float | None]:
    """Give the start, running time and wait. `duration` runs from submission, unlike `realtime`."""
    submit_ns, start_ns, end_ns = map(row.get, _TIMES)
    if end_ns is None and submit_ns and "duration" in row:
        end_ns = submit_ns + round(row["duration"] * NS_PER_S)
    running_s = row.get("realtime", seconds_between(start_ns, end_ns))
    queue_s = seconds_between(submit_ns, start_ns)
    if start_ns is None and end_ns and running_s is not None:
        start_ns = max(end_ns - round(running_s * NS_PER_S), submit_ns or 1)
    return start_ns, running_s, queue_s


TRACE = TableKind(
    ENGINE.name,
    Layout(_COLUMNS, _UNREAD_NUMBERS, bare_unit="ms", unfinished=("new", "submitted", "running")),
    _tasks,
    mark={"task_id", "hash"},
    needs={"name", "process"},
    refusal="this Nextflow trace has neither name nor process. Add one to trace.fields.",
)
