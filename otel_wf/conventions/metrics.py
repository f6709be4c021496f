"""Every metric and its labels. docs/reference/metrics.md describes each.

All series also carry the workflow and the run, because Prometheus does not make labels of a resource.
"""

from typing import Literal, NamedTuple

from otel_wf.conventions import attributes as attr

# Labels that are not span attributes too.
STATUS = "wf.status"
DIRECTION = "wf.io.direction"
SIDE = "wf.sizing.side"
TRACE_ID = "wf.trace.id"

READ, WRITE = "read", "write"
REQUESTED, ALLOCATED, USED, FAILED = "requested", "allocated", "used", "failed"
NONE = "(none)"  # Prometheus drops an empty label, and a dashboard could then not select it.
OTHER = "(other)"  # All that came after a label's limit.

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
SECONDS_BOUNDS = (
    *(1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, 30 * _MINUTE),
    *(_HOUR, 2 * _HOUR, 4 * _HOUR, 8 * _HOUR, 16 * _HOUR, _DAY, 2 * _DAY, 4 * _DAY, 7 * _DAY),
)
BYTES_BOUNDS = tuple(2**power for power in range(26, 42))  # 64 MiB to 2 TiB.


class Metric(NamedTuple):
    name: str
    # A level is a gauge that adds up what goes on now, so it is 0 when nothing does.
    kind: Literal["counter", "histogram", "level", "gauge"]
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()


_STEP = (attr.STEP,)
_PLACED = (attr.STEP, attr.BATCH_PARTITION)
_FAILURE = (attr.STEP, attr.FAILED_PROGRAM, attr.CAUSE)

RUN_STATUS = Metric("wf.run.status", "gauge", "", "1 for the run's status, 0 for the others", (STATUS,))
RUN_START = Metric("wf.run.start", "gauge", "s", "When the run first started")
RUN_DURATION = Metric("wf.run.duration", "gauge", "s", "From the run's first start to its end, or to now")
RUN_HEARTBEAT = Metric("wf.run.heartbeat", "gauge", "s", "When these metrics were made")
RUN_TRACE = Metric("wf.run.trace.start", "gauge", "s", "When the run's latest trace began", (TRACE_ID,))

JOB_ACTIVE = Metric("wf.job.active", "level", "{job}", "Jobs queued or running now", (*_PLACED, STATUS))
JOB_FINISHED = Metric("wf.job.finished", "counter", "{job}", "Jobs that have ended", (*_PLACED, STATUS))
JOB_FAILURES = Metric("wf.job.failures", "counter", "{job}", "Failed jobs", (*_PLACED, attr.CAUSE))
QUEUE_DURATION = Metric(
    "wf.job.queue.duration", "histogram", "s", "How long ended jobs were queued", _PLACED, SECONDS_BOUNDS
)
QUEUE_WAIT = Metric("wf.job.queue.wait", "level", "s", "The longest wait among jobs queued now", _PLACED)

TASK_FINISHED = Metric(
    "wf.task.finished", "counter", "{task}", "Task attempts that have ended", (attr.STEP, STATUS)
)
TASK_IDLE = Metric("wf.task.idle", "level", "{task}", "Running tasks that are idle now", _STEP)
TASK_STRAGGLERS = Metric(
    "wf.task.stragglers",
    "level",
    "{task}",
    "Tasks that run far longer than their step's finished ones",
    _STEP,
)
TASK_DURATION = Metric("wf.task.duration", "histogram", "s", "How long tasks ran", _STEP, SECONDS_BOUNDS)
TASK_DURATION_MAX = Metric("wf.task.duration.max", "gauge", "s", "The longest task so far", _STEP)
CPU_TIME = Metric("wf.task.cpu.time", "counter", "s", "CPU time, running tasks included", _STEP)
IO = Metric(
    "wf.task.io", "counter", "By", "Bytes read and written, running tasks included", (attr.STEP, DIRECTION)
)
MEMORY_USAGE = Metric("wf.task.memory.usage", "level", "By", "Memory that running tasks hold now", _STEP)
MEMORY_PEAK = Metric(
    "wf.task.memory.peak", "histogram", "By", "Peak memory of ended tasks", _STEP, BYTES_BOUNDS
)
MEMORY_PEAK_MAX = Metric("wf.task.memory.peak.max", "gauge", "By", "The highest peak so far", _STEP)
MEMORY_REQUEST_MAX = Metric("wf.task.memory.request.max", "gauge", "By", "The largest memory request", _STEP)
MEMORY_UTILIZATION = Metric(
    "wf.task.memory.utilization",
    "level",
    "1",
    "The highest peak as a share of its request, among tasks that run or have just succeeded",
    _STEP,
)
DISK_PEAK_MAX = Metric("wf.task.disk.peak.max", "gauge", "By", "The most scratch disk a task held", _STEP)
CPU_SIZING = Metric(
    "wf.task.sizing.cpu",
    "counter",
    "s",
    "Core-seconds requested and used, by ended tasks for which both are known",
    (attr.STEP, SIDE),
)
MEMORY_SIZING = Metric(
    "wf.task.sizing.memory",
    "counter",
    "{byte_second}",
    "Requested and peak memory times duration, of ended tasks for which both are known",
    (attr.STEP, SIDE),
)
_CHARGED = (*_PLACED, SIDE)
CORE_COST = Metric(
    "wf.cost.cores", "counter", "s", "Core-seconds allocated, used, and of failed tries", _CHARGED
)
MEMORY_COST = Metric("wf.cost.memory", "counter", "{byte_second}", "The same for memory", _CHARGED)
GPU_COST = Metric("wf.cost.gpus", "counter", "s", "The same for GPUs", _CHARGED)
ACCELERATOR_TIME = Metric(
    "wf.task.accelerator.time",
    "counter",
    "s",
    "How long ended tasks held the accelerators that they requested",
    (*_PLACED, attr.REQUEST_ACCELERATORS),
)
GPU_TIME = Metric("wf.task.gpu.time", "counter", "s", "How long ended tasks kept a GPU busy", _PLACED)

_LISTED = (attr.STEP, attr.TASK_ID)
_PLACE = (attr.HOST, attr.BATCH_JOB_ID, attr.BATCH_PARTITION)
LISTED_END = Metric(
    "wf.task.listed.end",
    "gauge",
    "s",
    "When a listed task ended; the labels describe it",
    (*_LISTED, attr.LABEL, *_PLACE, STATUS, attr.CAUSE, TRACE_ID, attr.INCIDENT_REPLAY),
)
LISTED_DURATION = Metric("wf.task.listed.duration", "gauge", "s", "How long a listed task ran", _LISTED)
LISTED_PEAK = Metric("wf.task.listed.memory.peak", "gauge", "By", "A listed task's peak memory", _LISTED)
LISTED_REQUEST = Metric(
    "wf.task.listed.memory.request", "gauge", "By", "What a listed task asked for", _LISTED
)

TASK_FAILURES = Metric("wf.task.failures", "counter", "{task}", "Failed task attempts", _FAILURE)
SUBPROCESS_FAILURES = Metric(
    "wf.subprocess.failures", "counter", "{process}", "Failed commands that no job dealt with", _FAILURE
)
NODE_FAILURES = Metric(
    "wf.node.failures", "counter", "{task}", "Failed task attempts by node", (attr.BATCH_NODE, attr.CAUSE)
)
FAILURE_LATEST = Metric(
    "wf.failure.latest",
    "gauge",
    "s",
    "When a failure of this kind was last news; the labels lead to the one that raised its alert",
    (attr.SPAN_TYPE, *_FAILURE, TRACE_ID, attr.INCIDENT_ID, attr.INCIDENT_REPLAY),
)

OWN_ERRORS = Metric("wf.telemetry.errors", "level", "{error}", "Faults in otel-wf that the sender knows of")
DROPPED_SPANS = Metric(
    "wf.telemetry.dropped", "level", "{span}", "Spans that were left out, or rejected for good"
)
UNSENT = Metric("wf.telemetry.unsent", "level", "By", "Recorded spans that are not delivered yet")

ALL = tuple(value for value in list(globals().values()) if isinstance(value, Metric))
