"""All that the rules may know of one failed span. ``None`` means not known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.conventions.fields import FromAttributes, attribute


@dataclass(frozen=True)
class Facts(FromAttributes):
    kind: str | None = attribute(attr.SPAN_TYPE)
    closed_by: str | None = attribute(attr.CLOSED_BY)
    host: str | None = attribute(attr.HOST)
    cpu_model: str | None = attribute(attr.HOST_CPU)
    exit_code: int | None = attribute(attr.EXIT_CODE)
    signal: str | None = attribute(attr.SIGNAL)
    program: str | None = attribute(attr.FAILED_PROGRAM)
    candidates: Sequence[str] = attribute(attr.CANDIDATES, ())
    arguments: Sequence[str] = attribute(attr.COMMAND_ARGS, ())
    stderr: str | None = attribute(attr.STDERR_TAIL)
    exception_type: str | None = attribute(attr.EXCEPTION_TYPE)
    exception_message: str | None = attribute(attr.EXCEPTION_MESSAGE)
    stack_trace: str | None = attribute(attr.EXCEPTION_STACKTRACE)
    tool_time_limit_s: float | None = attribute(attr.TOOL_TIME_LIMIT)
    missing_output: str | None = attribute(attr.MISSING_OUTPUT)
    outputs_made: Sequence[str] = attribute(attr.OUTPUTS_MADE, ())
    fullest_file_system: str | None = attribute(attr.FILE_SYSTEM)
    search_path: str | None = attribute(attr.SEARCH_PATH)
    image: str | None = attribute(attr.CONTAINER_IMAGE)
    runtime: str | None = attribute(attr.CONTAINER_RUNTIME)
    peak_rss_bytes: int | None = attribute(attr.RSS_PEAK)
    oom_kills: int | None = attribute(attr.OOM_KILLS)
    requested_memory_bytes: int | None = attribute(attr.REQUEST_MEMORY)
    requested_cores: float | None = attribute(attr.REQUEST_CORES)
    requested_walltime_s: float | None = attribute(attr.REQUEST_WALLTIME)
    requested_accelerators: str | None = attribute(attr.REQUEST_ACCELERATORS)
    is_service: bool | None = attribute(attr.IS_SERVICE)
    service_was_ready: bool | None = attribute(attr.SERVICE_READY)
    job_store: str | None = attribute(attr.JOB_STORE)
    job_exit_code: int | None = attribute(attr.JOB_EXIT_CODE)
    job_exit_reason: str | None = attribute(attr.JOB_EXIT_REASON)
    batch_system: str | None = attribute(attr.BATCH_SYSTEM)
    batch_id: str | None = attribute(attr.BATCH_JOB_ID)
    batch_node: str | None = attribute(attr.BATCH_NODE)
    batch_state: str | None = attribute(attr.BATCH_STATE)
    batch_exit: str | None = attribute(attr.BATCH_EXIT)
    batch_reason: str | None = attribute(attr.BATCH_REASON)
    batch_time_limit_s: float | None = attribute(attr.BATCH_TIME_LIMIT)
    requested_partition: str | None = attribute(attr.BATCH_PARTITION_REQUESTED)
    route: str | None = attribute(attr.BATCH_ROUTE)
    rejection: str | None = attribute(attr.BATCH_REJECTION)
    batch_stdout_path: str | None = attribute(attr.BATCH_STDOUT_PATH)
    batch_stderr_path: str | None = attribute(attr.BATCH_STDERR_PATH)
    batch_log: str | None = attribute(attr.BATCH_STDERR_TAIL)
    batch_log_found: bool | None = attribute(attr.BATCH_LOG_FOUND)
    batch_elapsed_s: float | None = attribute(attr.BATCH_ELAPSED)
    batch_peak_bytes: int | None = attribute(attr.BATCH_MEMORY_PEAK)
    cancelled_by: str | None = attribute(attr.BATCH_CANCELLED_BY)
    requeue_history: str | None = attribute(attr.REQUEUE_HISTORY)
    launcher: str | None = attribute(journal_only.LAUNCHER)
    relays_signals: bool | None = attribute(journal_only.RELAYS_SIGNALS)
    programs_seen: Sequence[str] = attribute(journal_only.PROGRAMS_SEEN, ())
    worker_rss_bytes: int | None = attribute(journal_only.WORKER_RSS)
    own_cause: str | None = None  # What the worker's facts alone show, if it lived to see the failure.
