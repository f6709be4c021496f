"""A run's cumulative metrics, made from its spans."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from opentelemetry.sdk.metrics.export import MetricsData, ResourceMetrics, ScopeMetrics
from opentelemetry.sdk.resources import Resource

from otel_wf.analysis.activity import IDLE, is_task, open_tasks
from otel_wf.analysis.charges import OVERHEAD, Charge, charge_of
from otel_wf.analysis.concerns import STRAGGLER, concerns
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, metrics, spans as kinds
from otel_wf.delivery.metric_failures import FailureGroups
from otel_wf.delivery.metric_series import Labels, SeriesStore, Vocabulary, label
from otel_wf.delivery.metric_tasks import ListedTasks
from otel_wf.delivery.sdk_records import OUR_SCOPE
from otel_wf.recording.folder import RunFolder, RunInfo
from otel_wf.recording.records import TaskRecord, status_of
from otel_wf.recording.selection import Selection
from otel_wf.recording.span import Span
from otel_wf.recording.step_digest import StepDigest
from otel_wf.recording.stored import is_routine, read_spans, span_files

MAX_STEPS = 150
_COUNTED = (kinds.TASK, kinds.JOB, kinds.RUN, kinds.MARKER)

_NS_PER_MS = 10**6
# A task that succeeded before this is no longer news of memory running short.
_RECENT_NS = 300 * NS_PER_S


class Snapshot(NamedTuple):
    data: MetricsData
    failure_counts: dict[str, int]


class RunMetrics:
    """Keeps a run's metrics. Call ``add`` and ``snapshot`` from one thread, or under one lock."""

    def __init__(
        self,
        info: RunInfo,
        resource: Resource,
        alerted: Mapping[str, int] | None,
        sends_text: Callable[[], bool],
    ) -> None:
        self._info, self._resource = info, resource
        self._store = SeriesStore()
        self._failures = FailureGroups(self._store, alerted, sends_text)
        self._listed = ListedTasks(self._store, sends_text)
        self._digest = StepDigest()
        self._counted_bytes: dict[str, int] = {}
        self._steps = Vocabulary(MAX_STEPS)
        self._active_steps = Vocabulary(MAX_STEPS)
        self._memory_shares: dict[str, float] = {}  # Of tasks that succeeded since the last snapshot.
        self._first_ns = info.created_ns
        self._last_ns = 0
        self._traced: Span | None = None
        self._stamped_ns = 0

    def add(self, span: Span) -> None:
        """Count a finished span. Give each once, and after a restart the earlier ones first."""
        kind = span.type
        if span.failed and (kind in (kinds.RUN, kinds.SUBPROCESS) or is_task(span)):
            self._failures.add(span)
        if kind not in _COUNTED:
            return
        is_start = kind == kinds.MARKER and attr.TASK_ID not in span.attributes
        self._failures.starts += is_start
        if is_start or self._traced is None:
            self._traced = span
        if span.end_ns is not None and not span.flag(attr.UNTIMED):
            self._first_ns = min(self._first_ns, span.start_ns)
            self._last_ns = max(self._last_ns, span.end_ns)
        if is_task(span):
            self._add_task(span)
        if _is_job(span):
            self._add_job(span)
        if kind in (kinds.TASK, kinds.JOB) and not (charge := charge_of(span)).left_out:
            self._add_charge(charge)

    def add_recorded(self, folder: RunFolder) -> None:
        """Add what has been recorded since the last call."""
        for path in span_files(folder):
            wanted = Selection(_COUNTED if is_routine(path) else (*_COUNTED, kinds.SUBPROCESS))
            for _, end, span in read_spans(path, wanted, self._counted_bytes.get(path.name, 0)):
                self._counted_bytes[path.name] = end
                if span is not None:
                    self.add(span)

    def note_delivered(self, snapshot: Snapshot) -> bool:
        """Note a delivery, and return whether it had news of a failure. Any thread may call this."""
        before = self._failures.alerted
        self._failures.alerted = {**before, **snapshot.failure_counts}
        return before != self._failures.alerted

    def snapshot(
        self,
        open_spans: Iterable[Span],
        *,
        status: str,
        own_errors: int = 0,
        dropped_spans: int = 0,
        unsent_bytes: int = 0,
    ) -> Snapshot:
        """Take the totals so far and what goes on now, stamped now."""
        # Prometheus refuses a second value for one millisecond, and a run's last is the one that matters.
        now_ns = self._stamped_ns = max(time.time_ns(), self._stamped_ns + _NS_PER_MS)
        store = self._store
        store.begin_snapshot()
        open_spans = list(open_spans)
        if status == kinds.RUNNING:
            self._add_concerns(open_spans, now_ns)
        for span in open_spans:
            # What a dead leader left open has used what it used, but no longer runs.
            active = status == kinds.RUNNING and span.end_ns is None
            if span.type == kinds.TASK:
                self._add_open_task(TaskRecord.of(span), active)
            if active and _is_job(span):
                self._add_open_job(span, now_ns)
        for step, share in self._memory_shares.items():
            store.raise_to(metrics.MEMORY_UTILIZATION, (step,), share)
        self._memory_shares.clear()
        self._describe_run(status, now_ns)
        store.add(metrics.OWN_ERRORS, (), own_errors)
        store.add(metrics.DROPPED_SPANS, (), dropped_spans)
        store.add(metrics.UNSENT, (), unsent_bytes)
        self._listed.publish(everything=status != kinds.RUNNING)
        failure_counts = self._failures.publish(now_ns)
        run = {attr.WORKFLOW: label(self._info.workflow), attr.RUN_ID: label(self._info.id)}
        scope = ScopeMetrics(OUR_SCOPE, store.for_sdk(run, min(self._info.created_ns, now_ns), now_ns), "")
        return Snapshot(MetricsData([ResourceMetrics(self._resource, [scope], "")]), failure_counts)

    def _add_concerns(self, open_spans: list[Span], now_ns: int) -> None:
        running = open_tasks((span for span in open_spans if span.type == kinds.TASK), now_ns)
        for item, kind, _ in concerns(running, self._digest.steps, {}):
            if metric := {IDLE: metrics.TASK_IDLE, STRAGGLER: metrics.TASK_STRAGGLERS}.get(kind):
                self._store.add(metric, (self._active_steps.name(item.task.step),), 1)

    def _add_task(self, span: Span) -> None:
        task, store = TaskRecord.of(span), self._store
        step = self._steps.name(task.step)
        placed = (step, label(task.partition))
        for status in (kinds.SUCCEEDED, kinds.FAILED):
            store.add(metrics.TASK_FINISHED, (step, status), int(task.status == status))
        store.add(metrics.TASK_DURATION, (step,), task.duration_s, span)
        store.add(metrics.QUEUE_DURATION, placed, task.queue_s, span)
        store.add(metrics.MEMORY_PEAK, (step,), task.peak_memory_bytes, span)
        for metric, labels, amount in _consumed(task, step):
            store.add(metric, labels, amount, span)
        self._raise_maxima(task, step)
        self._listed.add(span, task, step)
        self._digest.add(span, step)
        if task.duration_s is not None:
            self._add_held(task, placed, task.duration_s)
        is_news = not span.failed and time.time_ns() - (task.end_ns or 0) < _RECENT_NS
        if is_news and (share := _memory_share(task)):
            active_step = self._active_steps.name(task.step)
            self._memory_shares[active_step] = max(share, self._memory_shares.get(active_step, 0))

    def _add_held(self, task: TaskRecord, placed: Labels, duration_s: float) -> None:
        """Add what a task kept from others while it ran, beside what it made use of."""
        store, step = self._store, placed[0]
        if task.requested_cores and task.cpu_s is not None:
            store.add(metrics.CPU_SIZING, (step, metrics.REQUESTED), task.requested_cores * duration_s)
            store.add(metrics.CPU_SIZING, (step, metrics.USED), task.cpu_s)
        if (requested_bytes := task.requested_memory_bytes) and task.peak_memory_bytes is not None:
            store.add(metrics.MEMORY_SIZING, (step, metrics.REQUESTED), requested_bytes * duration_s)
            store.add(metrics.MEMORY_SIZING, (step, metrics.USED), task.peak_memory_bytes * duration_s)
        if task.requested_accelerators:
            store.add(metrics.ACCELERATOR_TIME, (*placed, label(task.requested_accelerators)), duration_s)
        if task.gpu_percent is not None:
            store.add(metrics.GPU_TIME, placed, task.gpu_percent / 100 * duration_s)

    def _add_charge(self, charge: Charge) -> None:
        step = charge.step if charge.step == OVERHEAD else self._steps.name(charge.step)
        placed = step, label(charge.partition)
        for metric, allocated, used in (
            (metrics.CORE_COST, charge.cores, charge.used_cores),
            (metrics.MEMORY_COST, charge.memory, charge.used_memory),
            (metrics.GPU_COST, charge.gpus, charge.used_gpus),
        ):
            self._store.add(metric, (*placed, metrics.ALLOCATED), allocated or None)
            self._store.add(metric, (*placed, metrics.USED), used or None)
            self._store.add(metric, (*placed, metrics.FAILED), allocated or None if charge.failed else None)

    def _raise_maxima(self, task: TaskRecord, step: str) -> None:
        self._store.raise_to(metrics.TASK_DURATION_MAX, (step,), task.duration_s)
        self._store.raise_to(metrics.MEMORY_PEAK_MAX, (step,), task.peak_memory_bytes)
        self._store.raise_to(metrics.MEMORY_REQUEST_MAX, (step,), task.requested_memory_bytes)
        self._store.raise_to(metrics.DISK_PEAK_MAX, (step,), task.peak_disk_bytes)

    def _add_job(self, span: Span) -> None:
        placed = _placed(span, self._steps)
        self._store.add(metrics.JOB_FINISHED, (*placed, status_of(span)), 1)
        if span.failed:
            self._store.add(metrics.JOB_FAILURES, (*placed, self._failures.cause_of(span)), 1, span)

    def _add_open_task(self, task: TaskRecord, active: bool) -> None:
        if step := self._steps.early_name(task.step):
            for metric, labels, amount in _consumed(task, step):
                self._store.add_running(metric, labels, amount)
            self._raise_maxima(task, step)
        if active:
            labels = (self._active_steps.name(task.step),)
            self._store.add(metrics.MEMORY_USAGE, labels, task.last_memory_bytes)
            self._store.raise_to(metrics.MEMORY_UTILIZATION, labels, _memory_share(task))

    def _add_open_job(self, span: Span, now_ns: int) -> None:
        placed, status = _placed(span, self._active_steps), status_of(span)
        self._store.add(metrics.JOB_ACTIVE, (*placed, status), 1)
        if status == kinds.QUEUED:
            self._store.raise_to(metrics.QUEUE_WAIT, placed, (now_ns - span.start_ns) / NS_PER_S)

    def _describe_run(self, status: str, now_ns: int) -> None:
        store = self._store
        statuses = (kinds.RUNNING, kinds.SUCCEEDED, kinds.FAILED)
        store.replace(metrics.RUN_STATUS, {(name,): int(name == status) for name in statuses})
        store.replace(metrics.RUN_HEARTBEAT, {(): now_ns / NS_PER_S})
        store.replace(metrics.RUN_START, {(): self._first_ns / NS_PER_S})
        if until_ns := now_ns if status == kinds.RUNNING else self._last_ns:
            store.replace(metrics.RUN_DURATION, {(): max(0, until_ns - self._first_ns) / NS_PER_S})
        if self._traced:
            store.replace(metrics.RUN_TRACE, {(self._traced.trace_id,): self._traced.start_ns / NS_PER_S})


def _is_job(span: Span) -> bool:
    """True for a job, and for a task where an engine tells of tasks only."""
    return span.type == kinds.JOB or (span.type == kinds.TASK and attr.JOB_SPAN_ID not in span.attributes)


def _placed(span: Span, steps: Vocabulary) -> Labels:
    partition = span.text(attr.BATCH_PARTITION)
    if partition is None and span.end_ns is None:
        partition = span.text(attr.BATCH_PARTITION_REQUESTED)
    return steps.name(span.text(attr.STEP) or span.name), label(partition)


def _consumed(task: TaskRecord, step: str) -> Iterable[tuple[metrics.Metric, Labels, float | None]]:
    return (
        (metrics.CPU_TIME, (step,), task.cpu_s),
        (metrics.IO, (step, metrics.READ), task.read_bytes),
        (metrics.IO, (step, metrics.WRITE), task.written_bytes),
    )


def _memory_share(task: TaskRecord) -> float | None:
    """Give the share of its request that a task used. None for an engine's own step, which nobody sizes."""
    peak_bytes, requested_bytes = task.peak_memory_bytes, task.requested_memory_bytes
    return peak_bytes / requested_bytes if peak_bytes and requested_bytes and not task.internal else None
