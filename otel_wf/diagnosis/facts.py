"""All that the rules may know of one failed span. ``None`` means not known."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from otel_wf.base.engine import Engine, engine_named
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.conventions.attribute_fields import from_attributes


class Facts(NamedTuple):
    kind: Annotated[str | None, attr.SPAN_TYPE] = None
    engine_name: Annotated[str | None, attr.ENGINE] = None
    closed_by: Annotated[str | None, attr.CLOSED_BY] = None
    host: Annotated[str | None, attr.HOST] = None
    cpu_model: Annotated[str | None, attr.HOST_CPU] = None
    exit_code: Annotated[int | None, attr.EXIT_CODE] = None
    signal: Annotated[str | None, attr.SIGNAL] = None
    program: Annotated[str | None, attr.FAILED_PROGRAM] = None
    candidates: Annotated[Sequence[str], attr.CANDIDATES] = ()
    arguments: Annotated[Sequence[str], attr.COMMAND_ARGS] = ()
    stderr: Annotated[str | None, attr.STDERR_TAIL] = None
    exception_type: Annotated[str | None, attr.EXCEPTION_TYPE] = None
    exception_message: Annotated[str | None, attr.EXCEPTION_MESSAGE] = None
    stack_trace: Annotated[str | None, attr.EXCEPTION_STACKTRACE] = None
    tool_time_limit_s: Annotated[float | None, attr.TOOL_TIME_LIMIT] = None
    missing_output: Annotated[str | None, attr.MISSING_OUTPUT] = None
    outputs_made: Annotated[Sequence[str], attr.OUTPUTS_MADE] = ()
    files_new: Annotated[Sequence[str], attr.FILES_NEW] = ()
    wrong_inputs: Annotated[Sequence[str], attr.WRONG_INPUTS] = ()
    empty_inputs: Annotated[Sequence[str], attr.EMPTY_INPUTS] = ()
    truncated_inputs: Annotated[Sequence[str], attr.TRUNCATED_INPUTS] = ()
    fullest_file_system: Annotated[str | None, attr.FILE_SYSTEM] = None
    search_path: Annotated[str | None, attr.SEARCH_PATH] = None
    image: Annotated[str | None, attr.CONTAINER_IMAGE] = None
    runtime: Annotated[str | None, attr.CONTAINER_RUNTIME] = None
    peak_rss_bytes: Annotated[int | None, attr.RSS_PEAK] = None
    oom_kills: Annotated[int | None, attr.OOM_KILLS] = None
    requested_memory_bytes: Annotated[int | None, attr.REQUEST_MEMORY] = None
    reserved_memory_bytes: Annotated[int | None, attr.RESERVED_MEMORY] = None
    outgrown: Annotated[bool | None, attr.OUTGROWN] = None
    requested_cores: Annotated[float | None, attr.REQUEST_CORES] = None
    requested_walltime_s: Annotated[float | None, attr.REQUEST_WALLTIME] = None
    requested_accelerators: Annotated[str | None, attr.REQUEST_ACCELERATORS] = None
    is_service: Annotated[bool | None, attr.IS_SERVICE] = None
    service_was_ready: Annotated[bool | None, attr.SERVICE_READY] = None
    job_store: Annotated[str | None, attr.JOB_STORE] = None
    job_exit_code: Annotated[int | None, attr.JOB_EXIT_CODE] = None
    job_exit_reason: Annotated[str | None, attr.JOB_EXIT_REASON] = None
    batch_system: Annotated[str | None, attr.BATCH_SYSTEM] = None
    batch_id: Annotated[str | None, attr.BATCH_JOB_ID] = None
    batch_node: Annotated[str | None, attr.BATCH_NODE] = None
    batch_outcome: Annotated[str | None, attr.BATCH_OUTCOME] = None
    logged_outcome: Annotated[str | None, attr.LOGGED_OUTCOME] = None
    logged_verdict: Annotated[str | None, attr.LOGGED_VERDICT] = None
    lost_nodes: Annotated[Sequence[str], attr.LOST_NODES] = ()
    batch_state: Annotated[str | None, attr.BATCH_STATE] = None
    batch_exit: Annotated[str | None, attr.BATCH_EXIT] = None
    batch_reason: Annotated[str | None, attr.BATCH_REASON] = None
    batch_time_limit_s: Annotated[float | None, attr.BATCH_TIME_LIMIT] = None
    requested_partition: Annotated[str | None, attr.BATCH_PARTITION_REQUESTED] = None
    route: Annotated[str | None, attr.BATCH_ROUTE] = None
    rejection: Annotated[str | None, attr.BATCH_REJECTION] = None
    batch_stdout_path: Annotated[str | None, attr.BATCH_STDOUT_PATH] = None
    batch_stderr_path: Annotated[str | None, attr.BATCH_STDERR_PATH] = None
    batch_log: Annotated[str | None, attr.BATCH_STDERR_TAIL] = None
    batch_log_found: Annotated[bool | None, attr.BATCH_LOG_FOUND] = None
    batch_elapsed_s: Annotated[float | None, attr.BATCH_ELAPSED] = None
    largest_node_bytes: Annotated[int | None, attr.LARGEST_NODE] = None
    batch_peak_bytes: Annotated[int | None, attr.BATCH_MEMORY_PEAK] = None
    cancelled_by: Annotated[str | None, attr.BATCH_CANCELLED_BY] = None
    requeue_history: Annotated[str | None, attr.REQUEUE_HISTORY] = None
    launcher: Annotated[str | None, journal_only.LAUNCHER] = None
    relays_signals: Annotated[bool | None, journal_only.RELAYS_SIGNALS] = None
    programs_seen: Annotated[Sequence[str], journal_only.PROGRAMS_SEEN] = ()
    worker_rss_bytes: Annotated[int | None, journal_only.WORKER_RSS] = None
    stderr_seen: Annotated[bool | None, journal_only.STDERR_SEEN] = None
    stderr_shared: Annotated[bool | None, journal_only.STDERR_SHARED] = None
    stage_logs: Annotated[Sequence[str], journal_only.STAGE_LOGS] = ()
    stage_ends: Annotated[Sequence[str], journal_only.STAGE_ENDS] = ()
    lost_stages: Annotated[Sequence[str], journal_only.LOST_STAGES] = ()
    faulty_program: Annotated[str | None, journal_only.FAULTY_PROGRAM] = None
    program_fault: Annotated[str | None, journal_only.PROGRAM_FAULT] = None
    heap_options: Annotated[str | None, journal_only.HEAP_OPTIONS] = None
    still_running: Annotated[Sequence[str], journal_only.STILL_RUNNING] = ()
    user_paths: Annotated[Sequence[str], journal_only.USER_PATHS] = ()
    absent_tmpdir: Annotated[str | None, journal_only.ABSENT_TMPDIR] = None
    lock_holder: Annotated[str | None, journal_only.LOCK_HOLDER] = None
    lock_is_stale: Annotated[bool | None, journal_only.LOCK_IS_STALE] = None
    interrupted: Annotated[bool | None, journal_only.INTERRUPTED] = None
    let_pass: Annotated[str | None, journal_only.LET_PASS] = None
    place: Annotated[str | None, journal_only.PLACE] = None
    expression: Annotated[str | None, journal_only.EXPRESSION] = None
    expression_inputs: Annotated[str | None, journal_only.EXPRESSION_INPUTS] = None
    engines_log: Annotated[str | None, journal_only.ENGINES_LOG] = None
    hidden: Annotated[bool | None, attr.HIDDEN] = None
    peak_disk_bytes: Annotated[int | None, attr.DISK_PEAK] = None
    requested_disk_bytes: Annotated[int | None, attr.REQUEST_DISK] = None
    quiet_s: Annotated[float | None, attr.QUIET] = None
    busy_for_s: Annotated[float | None, attr.BUSY_FOR] = None
    stall_after_s: Annotated[float | None, attr.STALL_AFTER] = None
    waits_on: Annotated[str | None, attr.WAITS_ON] = None
    said: Sequence[str] = ()  # The lines of the culprit's stderr, or of the exception, that state the fault.
    last_line: str | None = None  # What its stderr holds after those.
    starved: tuple[str, str] | None = None  # A stage that complained of its stdin, and the one before it.
    own_cause: str | None = None  # What the worker's facts alone show, if it lived to see the failure.

    @property
    def engine(self) -> Engine:
        return engine_named(self.engine_name)

    def stage_statuses(self) -> list[tuple[str, int]]:
        """List the programs whose end was seen, each with its status as Popen would give it."""
        return [(name, int(status)) for status, name in (each.split(" ", 1) for each in self.stage_ends)]

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> "Facts":
        return from_attributes(Facts, attributes)
