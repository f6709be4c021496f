"""Reads a trace file and records it as a run."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import BinaryIO

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.engines.importing import nextflow, own_table
from otel_wf.engines.importing.imported import ImportedRun, ImportedTask
from otel_wf.engines.importing.source import read_text
from otel_wf.engines.importing.table import read_table
from otel_wf.errors import UserError
from otel_wf.recording.files import CannotRecord
from otel_wf.recording.folder import IMPORT_PREFIX, RunFolder, RunInfo, start_run
from otel_wf.recording.leader_state import LeaderState, write_leader_state
from otel_wf.recording.span import Link, Span, SpanRef, known, new_span_id, new_trace_id
from otel_wf.recording.writer import RecordingWriter
from otel_wf.settings import Settings
from otel_wf.units import NS_PER_S

SPANS_A_TRACE = 2000  # Back ends refuse or crawl on larger traces.
_SPANS_A_WRITE = 1000


def read_run(file: BinaryIO, decimal_mark: str | None = None) -> ImportedRun:
    table = read_table(read_text(file), own_table.COLUMNS | nextflow.COLUMNS)
    columns = set(table.columns)
    ours = columns & own_table.COLUMNS - nextflow.COLUMNS
    theirs = columns & nextflow.COLUMNS - own_table.COLUMNS
    if "step" in columns and not {"task_id", "hash"} <= columns:
        trace = own_table.read_own_table(table, decimal_mark)
    elif len(ours) > len(theirs) or not (theirs or "name" in columns):
        raise UserError("the table has no column called step. Add one that says which step each task is of.")
    else:
        trace = nextflow.read_nextflow(table, decimal_mark)
    if not trace.tasks:
        raise UserError(f"it has a header but no {'finished ' if table.rows else ''}tasks.")
    return trace


def record(trace: ImportedRun, workflow: str, settings: Settings) -> RunFolder:
    """A new run. If it cannot be written whole, nothing of it is left."""
    run_id = f"{IMPORT_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    try:
        folder = start_run(replace(settings, endpoint=None), run_id, workflow, trace.engine, trace.notes)
        info = folder.info()
        run = _run_span(trace, info)
        writer = RecordingWriter(folder)
        spans = _task_spans(trace, run, info)
        while batch := list(islice(spans, _SPANS_A_WRITE)):
            writer.add_spans(batch)
        writer.add_spans([run])
        status = kinds.FAILED if run.failed else kinds.SUCCEEDED
        write_leader_state(folder, writer.id, LeaderState(*run.ref, run.start_ns, run.end_ns or 0, status))
    except BaseException as error:
        shutil.rmtree(settings.directory / run_id, ignore_errors=True)
        if isinstance(error, CannotRecord):
            raise UserError(
                f"cannot write a run in {settings.directory}: {getattr(error.__cause__, 'strerror', error)}. "
                "Set OTEL_WF_DIR to a writable folder with free space."
            ) from error
        raise
    return folder


def _extent(task: ImportedTask) -> tuple[int, int] | None:
    if task.start_ns is None or task.duration_s is None:
        return None
    return task.start_ns, task.start_ns + round(task.duration_s * NS_PER_S)


def _run_span(trace: ImportedRun, info: RunInfo) -> Span:
    extents = [extent for task in trace.tasks if (extent := _extent(task))]
    finished = {task.job_id for task in trace.tasks if not task.failed or task.attributes.get(attr.HANDLED)}
    failed = any(task.job_id not in finished for task in trace.tasks)
    attributes = {
        attr.SPAN_TYPE: kinds.RUN,
        **info.span_attributes(),
        attr.ENGINE: trace.engine,
        attr.CAUSE: next((task.cause for task in trace.tasks if task.job_id not in finished), None),
        attr.UNTIMED: None if extents else True,
        attr.PIPELINE_NAME: info.workflow,
        attr.PIPELINE_RUN_ID: info.id,
        attr.PIPELINE_RESULT: "failure" if failed else "success",
    }
    start_ns = min((start for start, _ in extents), default=info.created_ns)
    run = Span(new_trace_id(), new_span_id(), None, info.workflow, start_ns, None, known(attributes))
    return run.ended(max((end for _, end in extents), default=start_ns), "a task failed" if failed else None)


def _task_spans(trace: ImportedRun, run: Span, info: RunInfo) -> Iterator[Span]:
    failures: dict[tuple[str | None, int], SpanRef] = {}
    for number, task in enumerate(trace.tasks, 1):
        extent, span_id, attempt = _extent(task), new_span_id(), task.attempt or 1
        attributes = {
            attr.SPAN_TYPE: kinds.TASK,
            **info.span_attributes(),
            attr.STEP: task.step,
            attr.TASK_NAME: task.name,
            attr.TASK_ID: span_id,
            attr.JOB_ID: task.job_id,
            attr.JOB_ATTEMPT: attempt,
            attr.UNTIMED: None if extent else True,
            attr.TASK_DURATION: None if extent else task.duration_s,
            attr.EXIT_CODE: task.exit_code,
            attr.SIGNAL: task.signal,
            attr.CAUSE: task.cause,
            attr.PIPELINE_TASK_NAME: task.step,
            attr.PIPELINE_TASK_RUN_ID: span_id,
            attr.PIPELINE_TASK_RESULT: "failure" if task.failed else "success",
            **task.request.attributes(),
            **task.usage.attributes(),
            **task.attributes,
        }
        inside = number < SPANS_A_TRACE
        links = [] if inside else [Link(*run.ref, kinds.PART_OF)]
        if retried := failures.pop((task.job_id, attempt - 1), None):
            links.append(Link(*retried, kinds.RETRY_OF))
        span = Span(
            run.trace_id if inside else new_trace_id(),
            span_id,
            run.span_id if inside else None,
            task.name,
            *(extent or (run.start_ns, run.start_ns)),
            attributes=known(attributes),
            links=tuple(links),
            error=task.cause if task.failed else None,
        )
        if task.failed:
            failures[task.job_id, attempt] = span.ref
        yield span
