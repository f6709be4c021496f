"""All that the rules may know of one failed span. ``None`` means not known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from otel_wf.conventions import attributes as attr
from otel_wf.conventions import journal_only


def _attribute(name: str, default: object = None) -> Any:
    return field(default=default, metadata={"name": name})


@dataclass(frozen=True)
class Facts:
    kind: str | None = _attribute(attr.SPAN_TYPE)
    closed_by: str | None = _attribute(attr.CLOSED_BY)
    host: str | None = _attribute(attr.HOST)
    cpu_model: str | None = _attribute(attr.HOST_CPU)
    exit_code: int | None = _attribute(attr.EXIT_CODE)
    signal: str | None = _attribute(attr.SIGNAL)
    program: str | None = _attribute(attr.FAILED_PROGRAM)
    candidates: Sequence[str] = _attribute(attr.CANDIDATES, ())
    arguments: Sequence[str] = _attribute(attr.COMMAND_ARGS, ())
    stderr: str | None = _attribute(attr.STDERR_TAIL)
    exception_type: str | None = _attribute(attr.EXCEPTION_TYPE)
    exception_message: str | None = _attribute(attr.EXCEPTION_MESSAGE)
    stack_trace: str | None = _attribute(attr.EXCEPTION_STACKTRACE)
    tool_time_limit_s: float | None = _attribute(attr.TOOL_TIME_LIMIT)
    missing_output: str | None = _attribute(attr.MISSING_OUTPUT)
    outputs_made: Sequence[str] = _attribute(attr.OUTPUTS_MADE, ())
    fullest_file_system: str | None = _attribute(attr.FILE_SYSTEM)
    search_path: str | None = _attribute(attr.SEARCH_PATH)
    image: str | None = _attribute(attr.CONTAINER_IMAGE)
    runtime: str | None = _attribute(attr.CONTAINER_RUNTIME)
    peak_rss_bytes: int | None = _attribute(attr.RSS_PEAK)
    oom_kills: int | None = _attribute(attr.OOM_KILLS)
    requested_memory_bytes: int | None = _attribute(attr.REQUEST_MEMORY)
    requested_cores: float | None = _attribute(attr.REQUEST_CORES)
    requested_walltime_s: float | None = _attribute(attr.REQUEST_WALLTIME)
    requested_accelerators: str | None = _attribute(attr.REQUEST_ACCELERATORS)
    is_service: bool | None = _attribute(attr.IS_SERVICE)
    service_was_ready: bool | None = _attribute(attr.SERVICE_READY)
    job_store: str | None = _attribute(attr.JOB_STORE)
    job_exit_code: int | None = _attribute(attr.JOB_EXIT_CODE)
    job_exit_reason: str | None = _attribute(attr.JOB_EXIT_REASON)
    batch_system: str | None = _attribute(attr.BATCH_SYSTEM)
    batch_id: str | None = _attribute(attr.BATCH_JOB_ID)
    batch_node: str | None = _attribute(attr.BATCH_NODE)
    batch_state: str | None = _attribute(attr.BATCH_STATE)
    batch_exit: str | None = _attribute(attr.BATCH_EXIT)
    batch_reason: str | None = _attribute(attr.BATCH_REASON)
    batch_time_limit_s: float | None = _attribute(attr.BATCH_TIME_LIMIT)
    requested_partition: str | None = _attribute(attr.BATCH_PARTITION_REQUESTED)
    route: str | None = _attribute(attr.BATCH_ROUTE)
    rejection: str | None = _attribute(attr.BATCH_REJECTION)
    batch_stdout_path: str | None = _attribute(attr.BATCH_STDOUT_PATH)
    batch_stderr_path: str | None = _attribute(attr.BATCH_STDERR_PATH)
    batch_log: str | None = _attribute(attr.BATCH_STDERR_TAIL)
    batch_log_found: bool | None = _attribute(attr.BATCH_LOG_FOUND)
    batch_elapsed_s: float | None = _attribute(attr.BATCH_ELAPSED)
    batch_peak_bytes: int | None = _attribute(attr.BATCH_MEMORY_PEAK)
    cancelled_by: str | None = _attribute(attr.BATCH_CANCELLED_BY)
    requeue_history: str | None = _attribute(attr.REQUEUE_HISTORY)
    launcher: str | None = _attribute(journal_only.LAUNCHER)
    relays_signals: bool | None = _attribute(journal_only.RELAYS_SIGNALS)
    programs_seen: Sequence[str] = _attribute(journal_only.PROGRAMS_SEEN, ())
    worker_rss_bytes: int | None = _attribute(journal_only.WORKER_RSS)
    own_cause: str | None = None  # What the worker's facts alone show, if it lived to see the failure.

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> Facts:
        return Facts(**{each: attributes[name] for each, name in _NAMES.items() if name in attributes})


_NAMES = {each.name: each.metadata["name"] for each in fields(Facts) if each.metadata}
