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
from otel_wf.recording.folder import IMPORT_PREFIX, RunFolder, start_run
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
    top, was_there = settings.directory, settings.directory.exists()
    try:
        folder = start_run(settings._replace(endpoint=None), run_id, workflow, trace.engine)
        writer, spans = RecordingWriter(folder), _Spans(folder, settings.export)
        writer.add_spans(spans.of_tasks(trace))
        if not spans.steps and not (trace.end and trace.end.failed):
            problem = "it has no finished tasks." if trace.end else "it has a header but no finished tasks."
            raise UserError(" ".join((problem, *(trace.notes if trace.end else ()))))
        writer.add_spans([run := spans.of_run(trace.end)])
        folder.describe(folder.info()._replace(notes=tuple(trace.notes)))
        status = kinds.FAILED if run.failed else kinds.SUCCEEDED
        write_leader_state(folder, writer.id, LeaderState(*run.ref, run.start_ns, run.end_ns or 0, status))
    except BaseException as error:
        shutil.rmtree(top / run_id, ignore_errors=True)
        if not was_there and os.path.isdir(top) and os.listdir(top) == [".gitignore"]:
            shutil.rmtree(top, ignore_errors=True)
        if isinstance(error, CannotRecord):
            problem = f"cannot write a run in {top}: {getattr(error.__cause__, 'strerror', error)}"
            raise UserError(f"{problem}. Set OTEL_WF_DIR to a writable folder with free space.") from error
        raise
    return folder, spans.steps


def task_attributes(task: TaskRecord, span_id: str) -> dict[str, Value]:
    """Give the attributes of the span that stands for a task's record."""
    attributes: dict[Any, Any] = dict(compress(zip(_NAMES, task), map(is_not, task, _BLANKS)))  # noqa: B905
    attributes.pop("", None)  # The fields that are no attributes.
    attributes[attr.TASK_ID] = attributes[attr.PIPELINE_TASK_RUN_ID] = span_id
    attributes[attr.PIPELINE_TASK_NAME] = task.step
    attributes[attr.PIPELINE_TASK_RESULT] = "failure" if task.failed else "success"
    if task.attempt > 1:
        attributes[attr.RETRIED] = True
    if task.start_ns is None or task.duration_s is None:
        attributes |= known({attr.UNTIMED: True, attr.TASK_DURATION: task.duration_s})
    return attributes


class _Spans:
    """Makes each task's span, and then that of the run. A retry must come after the attempt before it."""

    def __init__(self, folder: RunFolder, policy: SavePolicy) -> None:
        self.steps: Counter[str] = Counter()
        self._folder, self._policy, self._info = folder, policy, folder.info()
        self._run = SpanRef(new_trace_id(), new_span_id())
        self._extent: tuple[int, int] | None = None
        self._unfinished: dict[str | None, str | None] = {}  # By job, the cause.

    def of_tasks(self, trace: ImportedRun) -> Iterator[Span]:
        """Make each task's span. A failed task that has left something behind gets its command's too."""
        dice = random.Random()  # No job shares this process, and asking the kernel for each ID is slow.
        of_every_task = {attr.SPAN_TYPE: kinds.TASK, **self._info.span_attributes()}
        part_of, failures = (Link(*self._run, kinds.PART_OF),), dict[tuple[str | None, int], SpanRef]()
        for count, task in enumerate(trace.tasks, 1):
            self.steps[task.step] += 1
            ids, is_inside = dice.randbytes(24).hex(), count < SPANS_A_TRACE
            span = Span(
                self._run.trace_id if is_inside else ids[16:],
                ids[:16],
                self._run.span_id if is_inside else None,
                task.name,
                *self._times_of(task),
                attributes=of_every_task | task_attributes(task, ids[:16]),
                links=() if is_inside else part_of,
                error=task.cause if task.failed else None,
            )
            if retried := failures.pop((task.job_id, task.attempt - 1), None):
                span = span.with_link(retried, kinds.RETRY_OF)
            if remains := trace.remains.get(task.imported_row):
                from otel_wf.importing.work_folders import explained

                span = span.with_attributes({attr.ENGINE: trace.engine})
                span, *below = explained(span, remains(), self._folder, self._policy)
                yield from below
            if task.failed:
                failures[task.job_id, task.attempt] = span.ref
            if task.failed and not task.handled:
                self._unfinished[task.job_id] = span.text(attr.CAUSE)
            else:
                self._unfinished.pop(task.job_id, None)
            yield span

    def _times_of(self, task: TaskRecord) -> tuple[int, int]:
        """Give a task's start and end, and widen the run's to them. An untimed one is at the run's start."""
        if task.start_ns is None or task.duration_s is None:
            untimed_ns = self._extent[0] if self._extent else self._info.created_ns
            return untimed_ns, untimed_ns
        own = task.start_ns, task.start_ns + round(task.duration_s * NS_PER_S)
        first_ns, last_ns = self._extent or own
        self._extent = min(first_ns, own[0]), max(last_ns, own[1])
        return own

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
