"""Records what a trace file holds as a run."""

import os
import random
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from operator import is_not
from typing import Any

from otel_wf.base.errors import UserError
from otel_wf.base.settings import SavePolicy, Settings
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.conventions.attribute_fields import attribute_names
from otel_wf.importing.imported import ImportedRun, RunEnd
from otel_wf.recording.files import CannotRecord
from otel_wf.recording.folder import IMPORT_PREFIX, RunFolder, RunInfo, start_run
from otel_wf.recording.leader_state import LeaderState, write_leader_state
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.resolve.failures import diagnosed, for_recording
from otel_wf.recording.span import Link, Span, SpanRef, Value, known, new_span_id, new_trace_id
from otel_wf.recording.writer import RecordingWriter

SPANS_A_TRACE = 2000  # Back ends refuse or crawl on larger traces.
_NAMES = attribute_names(TaskRecord)
# What a field holds when it has nothing to say.
_BLANKS = tuple(False if default is False else None for default in TaskRecord())


def record(trace: ImportedRun, workflow: str, settings: Settings) -> tuple[RunFolder, Counter[str]]:
    """Write a new run whole or not at all, and return it with its count of tasks by step."""
    run_id = f"{IMPORT_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    made = settings.directory / run_id if settings.directory.exists() else settings.directory
    try:
        folder = start_run(settings._replace(endpoint=None), run_id, workflow, trace.engine)
        writer, spans = RecordingWriter(folder), _Spans(info := folder.info())
        writer.add_spans(_task_spans(trace, spans, folder, settings.export))
        if not spans.steps and not (trace.end and trace.end.failed):
            problem = "it has no finished tasks." if trace.end else "it has a header but no finished tasks."
            raise UserError(" ".join((problem, *(trace.notes if trace.end else ()))))
        writer.add_spans([run := spans.of_run(trace.end)])
        folder.describe(info._replace(notes=tuple(trace.notes)))
        status = kinds.FAILED if run.failed else kinds.SUCCEEDED
        write_leader_state(folder, writer.id, LeaderState(*run.ref, run.start_ns, run.end_ns or 0, status))
    except BaseException as error:
        shutil.rmtree(settings.directory / run_id, ignore_errors=True)
        if made == settings.directory and os.path.isdir(made) and os.listdir(made) == [".gitignore"]:
            shutil.rmtree(made, ignore_errors=True)
        if isinstance(error, CannotRecord):
            raise UserError(
                f"cannot write a run in {settings.directory}: {getattr(error.__cause__, 'strerror', error)}. "
                "Set OTEL_WF_DIR to a writable folder with free space."
            ) from error
        raise
    return folder, spans.steps


def _task_spans(trace: ImportedRun, spans: "_Spans", folder: RunFolder, policy: SavePolicy) -> Iterator[Span]:
    """Make each task's span. A failed task that has left something behind gets its command's too."""
    for task in trace.tasks:
        span = spans.of_task(task)
        if remains := trace.remains.get(task.imported_row):
            from otel_wf.importing.work_folders import explained

            span = span.with_attributes({attr.ENGINE: trace.engine})
            span, *below = explained(span, remains(), folder, policy)
            spans.note_cause(span)
            yield from below
        yield span


class _Spans:
    """Makes each task's span, and then that of the run. A retry must come after the attempt before it."""

    def __init__(self, info: RunInfo) -> None:
        self.steps: Counter[str] = Counter()
        self._info, self._run = info, SpanRef(new_trace_id(), new_span_id())
        self._of_every_task = {attr.SPAN_TYPE: kinds.TASK, **info.span_attributes()}
        self._part_of = Link(*self._run, kinds.PART_OF)
        self._dice = random.Random()  # No job shares this process, and asking the kernel for each ID is slow.
        self._count = 0
        self._extent: tuple[int, int] | None = None
        self._failures: dict[tuple[str | None, int], SpanRef] = {}
        self._unfinished: dict[str | None, str | None] = {}  # By job, the cause.

    def of_task(self, task: TaskRecord) -> Span:
        ids = self._dice.randbytes(24).hex()
        span_id, attempt, extent = ids[:16], task.attempt, None
        if task.start_ns is not None and task.duration_s is not None:
            extent = task.start_ns, task.start_ns + round(task.duration_s * NS_PER_S)
            first_ns, last_ns = self._extent or extent
            self._extent = min(first_ns, extent[0]), max(last_ns, extent[1])
        own: dict[Any, Any] = dict(compress(zip(_NAMES, task), map(is_not, task, _BLANKS)))  # noqa: B905
        own.pop(None, None)  # The fields that are no attributes.
        attributes: dict[str, Value] = {
            **self._of_every_task,
            **own,
            attr.TASK_ID: span_id,
            attr.PIPELINE_TASK_NAME: task.step,
            attr.PIPELINE_TASK_RUN_ID: span_id,
            attr.PIPELINE_TASK_RESULT: "failure" if task.failed else "success",
        }
        if attempt > 1:
            attributes[attr.RETRIED] = True
        if not extent:
            attributes |= known({attr.UNTIMED: True, attr.TASK_DURATION: task.duration_s})
        self.steps[task.step] += 1
        self._count += 1
        inside = self._count < SPANS_A_TRACE
        links = [] if inside else [self._part_of]
        if retried := self._failures.pop((task.job_id, attempt - 1), None):
            links.append(Link(*retried, kinds.RETRY_OF))
        untimed_ns = self._extent[0] if self._extent else self._info.created_ns
        span = Span(
            self._run.trace_id if inside else ids[16:],
            span_id,
            self._run.span_id if inside else None,
            task.name,
            *(extent or (untimed_ns, untimed_ns)),
            attributes=attributes,
            links=tuple(links),
            error=task.cause if task.failed else None,
        )
        if task.failed:
            self._failures[task.job_id, attempt] = span.ref
        if task.failed and not task.handled:
            self._unfinished.setdefault(task.job_id, task.cause)
        else:
            self._unfinished.pop(task.job_id, None)
        return span

    def note_cause(self, task: Span) -> None:
        if (job_id := task.text(attr.JOB_ID)) in self._unfinished:
            self._unfinished[job_id] = task.text(attr.CAUSE)

    def of_run(self, end: RunEnd | None) -> Span:
        info, failed = self._info, end.failed if end else bool(self._unfinished)
        end = end or RunEnd(failed)
        times_ns = [*(self._extent or ()), *filter(None, (end.start_ns, end.end_ns))]
        cause = min(self._unfinished.values(), key=lambda each: each == causes.CANCELLED, default=None)
        attributes = {
            attr.SPAN_TYPE: kinds.RUN,
            **info.span_attributes(),
            attr.ENGINE: info.engine,
            attr.CAUSE: cause if failed else None,
            attr.UNTIMED: None if times_ns else True,
            attr.PIPELINE_NAME: info.workflow,
            attr.PIPELINE_RUN_ID: info.id,
            attr.PIPELINE_RESULT: "failure" if failed else "success",
            **end.attributes,
        }
        start_ns, end_ns = min(times_ns, default=info.created_ns), max(times_ns, default=info.created_ns)
        run = Span(*self._run, None, info.workflow, start_ns, None, known(attributes))
        run = run.ended(end_ns, ("a task failed" if cause else "it did not finish") if failed else None)
        return for_recording(diagnosed(run.without(attr.CAUSE))) if attr.EXCEPTION_TYPE in attributes else run
