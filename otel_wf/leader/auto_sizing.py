"""Chooses a smaller memory reservation for a job under ``OTEL_WF_SIZING=auto``, and counts the saving."""

import math
import threading
from itertools import chain, islice

from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing_fit import Point
from otel_wf.base.text import counted
from otel_wf.base.units import MIB, format_gb_hours
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.leader.jobs import journals_of
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.reader import Recording
from otel_wf.recording.resolve.jobs import resolve_without_job
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Usage
from otel_wf.schedulers import scheduler_named

_MOST_RUNS, _MOST_TASKS = 5, 200_000  # Of history, which the first job waits for.
_NEAR = 0.8
# A job that swaps runs out of time, and the warning of a time limit can look like an interrupt.
_MAY_BE_MEMORY = (causes.OUT_OF_MEMORY, causes.KILLED, causes.UNKNOWN, causes.TIME_LIMIT, causes.CANCELLED)


class AutoSizing:
    """Learns from this run and the workflow's last few. Any thread may call it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._sizer = folder, Sizer(folder.info().engine)
        self._lock = threading.Lock()
        self._left_alone: set[str] = set()  # Steps whose need no reading of memory shows.
        self._lowered = self._retried = 0
        self.saved_byte_s = 0.0
        runs = (Recording(folder), *islice(earlier_runs(folder), _MOST_RUNS))
        for task in islice(chain.from_iterable(run.task_spans() for run in runs), _MOST_TASKS):
            self._learn(task)

    def reservation(self, step: str, declared_bytes: int) -> int | None:
        """Return the bytes to reserve for a job's first try, or None to leave its request as it is."""
        if step in self._left_alone:
            return None
        with self._lock:
            request = self._sizer.first_request(step, declared_bytes, None) or declared_bytes
        return math.ceil(request / MIB) * MIB if request < declared_bytes else None

    def failed_by_itself(self, job: Span, reserved_bytes: int) -> bool:
        """True if a failed job's worker saw a cause that a limit on resident memory cannot explain."""
        workers = journals_of(self._folder, [job.span_id])
        spans = (span for worker in workers for span in resolve_without_job(worker).spans)
        tasks = [span for span in spans if span.type == kinds.TASK and span.failed]
        is_known = bool(tasks) and any(worker.complete for worker in workers)
        return is_known and not any(_may_have_lacked_memory(task, reserved_bytes) for task in tasks)

    def add(self, span: Span) -> None:
        """Learn from a recorded task, or count what a recorded job saved."""
        if span.type == kinds.TASK or span.flag(attr.JOB_STANDS_IN):
            self._learn(span)
        if span.type == kinds.JOB and (reserved := span.integer(attr.RESERVED_MEMORY)):
            declared, is_outgrown = span.integer(attr.REQUEST_MEMORY) or 0, span.flag(attr.OUTGROWN)
            held = span.integer(attr.ALLOCATED_MEMORY) or reserved  # A site's rules may give it more.
            queue_s = span.number(attr.QUEUE_DURATION)
            ran_s = 0 if queue_s is None else max(0, (span.duration_s or 0) - queue_s)
            saved_bytes = -held if is_outgrown else max(0, declared - held)
            self.saved_byte_s += saved_bytes * (span.number(attr.BATCH_ELAPSED) or ran_s)
            self._lowered += bool(saved_bytes) and attr.BATCH_REJECTION not in span.attributes
            self._retried += is_outgrown

    def summary(self) -> str:
        if not self._lowered:
            return "sizing: no job held less than it declared; the next run starts from what this one used"
        saved = f"saved {format_gb_hours(self.saved_byte_s)} GB-hours of memory"
        retried = f"{counted(self._retried, 'job')} submitted again"
        return f"sizing: reserved less for {counted(self._lowered, 'job')}, and {saved}, net of {retried}"

    def _learn(self, task: Span) -> None:
        declared_bytes, usage = task.integer(attr.REQUEST_MEMORY), Usage.of(task.attributes)
        step, scheduler = task.text(attr.STEP) or task.name, scheduler_named(task.text(attr.BATCH_SYSTEM))
        if task.flag(attr.OUTGROWN) and scheduler and scheduler.limits_address_space:
            self._left_alone.add(step)
        if not declared_bytes or task.end_ns is None or task.flag(attr.OUTGROWN) or task.flag(attr.SUSPECT):
            return
        # Without a cgroup, a scheduler can only add up the RSS of a job's processes.
        has_cgroup = usage.cgroup_peak_bytes is not None or usage.oom_kills is not None
        polled_bytes = None if has_cgroup else usage.peak_rss_bytes
        peak_bytes = max(usage.peak_memory_bytes or 0, task.integer(attr.WORKER_PEAK) or 0, polled_bytes or 0)
        with self._lock:
            if next_bytes := task.integer(attr.NEXT_MEMORY):
                killed = Point(usage.input_bytes, peak_bytes, task.duration_s, True, next_bytes)
                self._sizer.learn_need(step, declared_bytes, killed)
            elif usage.peak_memory_bytes and not (task.failed or usage.partial):
                passed = Point(usage.input_bytes, peak_bytes, task.duration_s)
                self._sizer.learn_need(step, declared_bytes, passed)


def _may_have_lacked_memory(task: Span, reserved_bytes: int) -> bool:
    peak_bytes = max(task.integer(attr.RSS_PEAK) or 0, task.integer(attr.MEMORY_PEAK) or 0)
    is_near = peak_bytes >= _NEAR * reserved_bytes or bool(task.integer(attr.OOM_KILLS))
    return is_near or task.text(attr.CAUSE) in _MAY_BE_MEMORY
