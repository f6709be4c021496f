"""Nextflow's trace file, as `-with-trace` writes it, with or without `trace.raw`."""

import re
from collections import Counter
from collections.abc import Iterator

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, valid_unicode
from otel_wf.base.units import KIB, NS_PER_S, format_size
from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.importing.cells import Cells
from otel_wf.importing.imported import ImportedRun, with_cause, with_jobs, work_folder
from otel_wf.importing.table import Table, read_table
from otel_wf.recording.records import TaskRecord

ENGINE = "nextflow"
# Nextflow writes neither, but a person can join one to the trace.
_INPUT_SIZES = ("input_bytes", "input_size")
_NUMERIC = (
    *("duration", "realtime", "time", "%cpu", "%mem", "cpus", "memory", "disk", "rss", "vmem", "peak_rss"),
    *("peak_vmem", "rchar", "wchar", "read_bytes", "write_bytes", *_INPUT_SIZES),
)
COLUMNS = frozenset(_NUMERIC) | {
    *("task_id", "hash", "native_id", "process", "tag", "name", "status", "exit", "attempt", "submit"),
    *("start", "complete", "queue", "hostname", "cpu_model", "container", "workdir", "script", "env"),
    *("module", "scratch", "error_action", "syscr", "syscw", "vol_ctxt", "inv_ctxt"),
    *("accelerator", "accelerator_type"),
}
_FAILED = {"COMPLETED": False, "CACHED": False, "FAILED": True, "ABORTED": True}
_FAILURES_WORDS = re.compile(r"FAILED|ABORTED|failed|aborted|Failed|Aborted")
_UNFINISHED = ("NEW", "SUBMITTED", "RUNNING")
_TAG = re.compile(r"\s\(")
_MOST_IDS, _MOST_ROWS = 2**40, 2**20
_NO_EXIT = 2**31 - 1  # How a raw trace says that there was none.


def read_nextflow(table: Table, decimal_mark: str | None) -> ImportedRun:
    if not {"name", "process"} & set(table.columns):
        raise UserError("this Nextflow trace has neither name nor process. Add one to trace.fields.")
    notes: list[str] = []
    return ImportedRun(ENGINE, _tasks(Cells(table, _NUMERIC, decimal_mark, lenient=True), notes), notes)


def tasks_by_hash(text: str) -> dict[tuple[str | None, str], TaskRecord]:
    """Read a trace's tasks by their hash and name, by which Nextflow's log knows them too."""
    cells = Cells(read_table(text, COLUMNS), _NUMERIC, None, lenient=True)
    return {(cells.text("hash"), task.name): task for task in _finished(cells)}


def _tasks(cells: Cells, notes: list[str]) -> Iterator[TaskRecord]:
    table, counts = cells.table, Counter[str]()
    failed = set()  # By step and name, which is all that ties a retry to its task.
    for _ in cells.rows(holding=_FAILURES_WORDS if "status" in table.columns else None):
        if _FAILED.get((cells.text("status") or "").upper(), cells.text("exit") not in (None, "0")):
            failed.add(_names(cells))
    are_named = "name" in table.columns or "tag" in table.columns
    tasks = with_jobs(
        _finished(cells), (lambda task: (task.step, task.name) in failed) if are_named else None
    )
    tried: list[TaskRecord] = []
    for task in tasks:
        counts["all"] += 1
        counts["timed"] += task.duration_s is not None
        counts["cached"] += task.cached
        if task.failed or task.attempt != 1:
            tried.append(task)
        else:
            yield task
    counts["rows"] = cells.count
    needs = {task.job_id: task.peak_memory_bytes for task in tried if not task.failed}
    yield from (with_memory_cause(with_cause(task), needs.get(task.job_id)) for task in tried)
    notes += (*_notes(table, counts), *cells.notes())


def _finished(cells: Cells) -> Iterator[TaskRecord]:
    """Read the finished tasks. A retry has a later ID, whatever order the rows were sorted into."""
    for _ in cells.rows():
        if (cells.text("status") or "").upper() not in _UNFINISHED:
            yield _task(cells, (cells.integer("task_id") or 0) % _MOST_IDS * _MOST_ROWS + cells.count)


def _names(cells: Cells) -> tuple[str, str]:
    name, tag = cells.text("name"), cells.text("tag")
    step = cells.text("process") or _TAG.split(name or "", 1)[0]
    return step, valid_unicode(name or (f"{step} ({tag})" if tag else step))


def _task(cells: Cells, row: int) -> TaskRecord:
    step, name = _names(cells)
    if not step:
        raise cells.error("name" if "name" in cells.table.columns else "process", "names no process")
    exit_code = cells.integer("exit")
    exit_code = None if exit_code == _NO_EXIT else exit_code
    status = (cells.text("status") or ("FAILED" if exit_code else "COMPLETED")).upper()
    if status not in _FAILED:
        cells.leave_unknown("status", cells.error("status", "is no status, so the exit status decides"))
        status = "FAILED" if exit_code else "COMPLETED"
    start_ns, duration_s, queue_s = _times(cells)
    if _FAILED[status] and not duration_s:  # Its wrapper was killed before it wrote a time.
        duration_s = None
    native_id = cells.text("native_id")
    tag = cells.text("tag") or name.partition(" (")[2].removesuffix(")")
    cached, aborted = status == "CACHED", status == "ABORTED"
    percent, sized = cells.number("%cpu"), next(filter(cells.text, _INPUT_SIZES), None)
    # A task that ends before the first sample is written with 0.
    peak, last = cells.size("peak_rss", KIB) or None, cells.size("rss", KIB) or None
    only_last = peak is None and last is not None
    return TaskRecord(
        imported_row=row,
        name=name,
        step=step,
        label=None if tag.isdecimal() else tag or None,  # Nextflow numbers the tasks that have no tag.
        status=kinds.FAILED if _FAILED[status] else kinds.SUCCEEDED,
        attempt=cells.integer("attempt") or 0,
        start_ns=None if cached else start_ns,  # It ran in an earlier run.
        duration_s=duration_s,
        queue_s=None if cached else queue_s,
        requested_cores=cells.number("cpus"),
        requested_memory_bytes=cells.size("memory", KIB) or None,
        requested_disk_bytes=cells.size("disk", KIB) or None,
        requested_walltime_s=cells.seconds("time", bare_ms=True) or None,
        requested_accelerators=_accelerators(cells),
        cpu_s=None if percent is None or not duration_s else percent / 100 * duration_s,
        peak_memory_bytes=peak or last,
        peak_rss_bytes=peak or last,
        read_bytes=cells.size("rchar", KIB),
        written_bytes=cells.size("wchar", KIB),
        storage_read_bytes=cells.size("read_bytes", KIB),
        storage_written_bytes=cells.size("write_bytes", KIB),
        input_bytes=cells.size(sized, KIB) if sized else None,
        usage_partial=only_last,
        usage_note="The trace has rss but no peak_rss, so memory is a lower bound." if only_last else None,
        exit_code=exit_code,
        cause=causes.CANCELLED if aborted else None,
        host=cells.text("hostname"),
        cpu_model=cells.text("cpu_model"),
        batch_id=native_id and native_id.removesuffix(".0"),  # As a spreadsheet writes it.
        partition=cells.text("queue"),
        container_image=cells.text("container"),
        work_folder=cells.text("workdir") or (_by_hash(cells) if _FAILED[status] else None),
        cached=cached,
        secondary=aborted,
        handled=(cells.text("error_action") or "").upper() == "IGNORE" or None,
    )


def _accelerators(cells: Cells) -> str | None:
    """Return the task's GPUs as in "gpu:nvidia-a100:4", or None if it had none."""
    if not (count := cells.integer("accelerator")):
        return None
    model = re.sub("[,:]", "-", cells.text("accelerator_type") or "")
    return f"gpu:{model}:{count}" if model else f"gpu:{count}"


def _by_hash(cells: Cells) -> str | None:
    """Find a task's folder by its hash, since a default trace has only the start of its name."""
    return f"work/{start}*" if (start := cells.text("hash")) else None


def _times(cells: Cells) -> tuple[int | None, float | None, float | None]:
    """Start, running time and wait. Nextflow's `duration` runs from submission; `realtime` is the task's."""
    submit_ns, start_ns, end_ns = map(cells.time_ns, ("submit", "start", "complete"))
    whole_s, running_s = cells.seconds("duration", bare_ms=True), cells.seconds("realtime", bare_ms=True)
    if end_ns is None and submit_ns and whole_s is not None:
        end_ns = submit_ns + round(whole_s * NS_PER_S)
    if running_s is None and start_ns and end_ns and end_ns >= start_ns:
        running_s = (end_ns - start_ns) / NS_PER_S
    queue_s = (start_ns - submit_ns) / NS_PER_S if start_ns and submit_ns and start_ns >= submit_ns else None
    if start_ns is None and end_ns and running_s is not None:
        start_ns = max(end_ns - round(running_s * NS_PER_S), submit_ns or 1)
    return start_ns, running_s, queue_s


def with_memory_cause(task: TaskRecord, need_bytes: int | None) -> TaskRecord:
    """Exit status 137 alone proves only a SIGKILL. A retry that used more than this attempt had says why."""
    limit = task.requested_memory_bytes
    was_killed = (
        task.failed and task.cause in (None, causes.KILLED) and signal_in(task.exit_code) == "SIGKILL"
    )
    if not (was_killed and limit and (need_bytes or 0) > limit):
        return task
    evidence = f"It was killed with {format_size(limit)}, and its retry used {format_size(need_bytes)}."
    advice = "Ask for as much as the retry had."
    return task._replace(cause=causes.OUT_OF_MEMORY, evidence=(evidence, *work_folder(task)), advice=advice)


def _notes(table: Table, counts: Counter[str]) -> list[str]:
    notes = []
    if not set(_INPUT_SIZES) & set(table.columns):
        notes.append(
            "Nextflow records no input size, and bytes read are not one, so advice cannot follow it. "
            "Add an input_bytes column to the trace to get that."
        )
    if "duration" in table.columns and not counts["timed"]:
        notes.append("Running times are unknown: duration includes queueing. Add realtime to trace.fields.")
    if cached := counts["cached"]:
        notes.append(
            f"{counted(cached, 'cached task')}: usage is from an earlier run, so not timed or charged."
        )
    if unfinished := counts["rows"] - counts["all"]:
        notes.append(f"{counted(unfinished, 'unfinished task')} left out.")
    return notes
