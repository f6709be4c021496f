"""Attribute names. Sizes are in bytes and times in seconds. docs/reference.md describes each."""

SPAN_TYPE = "wf.span.type"
RUN_ID = "wf.run.id"
RUN_ATTEMPT = "wf.run.attempt"
ENGINE = "wf.engine.name"
ENGINE_VERSION = "wf.engine.version"
JOB_STORE = "wf.job.store"
LINK_TYPE = "wf.link.type"
CLOSED_BY = "wf.span.closed_by"
CLOCK_OFFSET = "wf.clock.offset"
OWN_ERRORS = "wf.telemetry.errors"

WORKFLOW = "wf.workflow.name"
STEP = "wf.step.name"
INTERNAL = "wf.step.internal"
TASK_NAME = "wf.task.name"
TASK_ID = "wf.task.id"
TASK_CACHED = "wf.task.cached"
UNTIMED = "wf.task.untimed"
TASK_DURATION = "wf.task.duration"
TASK_FOLDER = "wf.task.folder"
TASK_FILES = "wf.task.files"
TASK_OUTPUTS_EMPTY = "wf.task.outputs.empty"
JOB_ID = "wf.job.id"
JOB_SPAN_ID = "wf.job.span_id"
JOB_ATTEMPT = "wf.job.attempt"
RETRIED = "wf.job.retry"
JOB_CLEANUP = "wf.job.cleanup"
JOB_STANDS_IN = "wf.job.stands_in"
JOB_TASKS = "wf.job.tasks"
JOB_EXIT_CODE = "wf.job.exit_code"
JOB_EXIT_REASON = "wf.job.exit_reason"
JOB_STORE_ID = "wf.job.store_id"
QUEUE_DURATION = "wf.job.queue.duration"
IS_SERVICE = "wf.job.service"
SERVICE_READY = "wf.service.ready"
CWL_STEP = "wf.cwl.step"
CWL_TOOL = "wf.cwl.tool"
CWL_INPUTS = "wf.cwl.inputs"

REQUEST_CORES = "wf.request.cores"
REQUEST_MEMORY = "wf.request.memory"
REQUEST_DISK = "wf.request.disk"
REQUEST_WALLTIME = "wf.request.walltime"
REQUEST_ACCELERATORS = "wf.request.accelerators"
REQUEST_HINT = "wf.request.hint"

BATCH_SYSTEM = "wf.batch.system"
BATCH_JOB_ID = "wf.batch.job.id"
BATCH_PARTITION = "wf.batch.partition"
BATCH_PARTITION_REQUESTED = "wf.batch.partition.requested"
BATCH_NODE = "wf.batch.node"
BATCH_STATE = "wf.batch.state"
BATCH_EXIT = "wf.batch.exit"
BATCH_REASON = "wf.batch.reason"
BATCH_PENDING_REASON = "wf.batch.pending_reason"
BATCH_QUEUE_DURATION = "wf.batch.queue.duration"
BATCH_TIME_LIMIT = "wf.batch.time_limit"
BATCH_REQUEUES = "wf.batch.requeues"
BATCH_ACCELERATORS = "wf.batch.accelerators"
BATCH_ROUTE = "wf.batch.route"
BATCH_STDOUT_PATH = "wf.batch.stdout.path"
BATCH_STDERR_PATH = "wf.batch.stderr.path"
BATCH_STDERR_TAIL = "wf.batch.stderr.tail"
BATCH_LOG_FOUND = "wf.batch.log.found"
BATCH_REJECTION = "wf.batch.rejection"
BATCH_ELAPSED = "wf.batch.elapsed"
BATCH_MEMORY_PEAK = "wf.batch.memory.peak"
BATCH_CANCELLED_BY = "wf.batch.cancelled_by"
BATCH_NAMESPACE = "wf.batch.namespace"
REQUEUE_HISTORY = "wf.batch.requeue.history"
WORKER_LOG_PATH = "wf.worker.log.path"
WORKER_CHANNEL = "wf.worker.channel"

CPU_TIME = "wf.usage.cpu.time"
CPU_USER = "wf.usage.cpu.user"
CPU_SYSTEM = "wf.usage.cpu.system"
MEMORY_PEAK = "wf.usage.memory.peak"
MEMORY_MEAN = "wf.usage.memory.mean"
MEMORY_LAST = "wf.usage.memory.last"
RSS_PEAK = "wf.usage.memory.rss.peak"
CGROUP_PEAK = "wf.usage.memory.cgroup.peak"
OOM_KILLS = "wf.usage.memory.oom_kills"
DISK_PEAK = "wf.usage.disk.peak"
IO_READ = "wf.usage.io.read"
IO_WRITTEN = "wf.usage.io.written"
STORAGE_READ = "wf.usage.storage.read"
STORAGE_WRITTEN = "wf.usage.storage.written"
GPU_MEMORY_PEAK = "wf.usage.gpu.memory.peak"
GPU_UTILIZATION = "wf.usage.gpu.utilization"
USAGE_PARTIAL = "wf.usage.partial"
USAGE_NOTE = "wf.usage.note"
LAST_SEEN = "wf.usage.last_seen"
INPUT_SIZE = "wf.input.size"
STAGING_TIME = "wf.staging.time"

TRANSFER_DIRECTION = "wf.transfer.direction"
TRANSFER_SIZE = "wf.transfer.size"
TRANSFER_FILE = "wf.transfer.file"
TRANSFER_READS = "wf.transfer.read.count"
TRANSFER_READ_SIZE = "wf.transfer.read.size"
TRANSFER_WRITES = "wf.transfer.write.count"
TRANSFER_WRITE_SIZE = "wf.transfer.write.size"

CAUSE = "error.type"
EVIDENCE = "wf.failure.evidence"
ADVICE = "wf.failure.advice"
HANDLED = "wf.failure.handled"
SECONDARY = "wf.failure.secondary"
FAILED_PROGRAM = "wf.failure.program"
CANDIDATES = "wf.failure.candidates"
EMPTY_INPUTS = "wf.failure.empty_inputs"
SEARCH_PATH = "wf.failure.search_path"
FILE_SYSTEM = "wf.failure.file_system"
MISSING_OUTPUT = "wf.failure.missing_output"
OUTPUTS_MADE = "wf.failure.outputs_made"
TOOL_TIME_LIMIT = "wf.failure.time_limit"
SIGNAL = "wf.process.signal"
STDIN_PATH = "wf.process.stdin.path"
STDOUT_PATH = "wf.process.stdout.path"
PROCESS_NOTE = "wf.process.note"
STDERR_TAIL = "wf.stderr.tail"
INCIDENT_ID = "wf.incident.id"
INCIDENT_URI = "wf.incident.uri"
INCIDENT_REPLAY = "wf.incident.replay"
EXPORT_FILES = "wf.export.files"
EXPORT_SIZE = "wf.export.size"

# From the OpenTelemetry semantic conventions.
HOST = "host.name"
HOST_CPU = "host.cpu.model.name"
PROGRAM = "process.executable.name"
COMMAND_ARGS = "process.command_args"
WORKING_DIRECTORY = "process.working_directory"
PID = "process.pid"
EXIT_CODE = "process.exit.code"
CONTAINER_IMAGE = "container.image.name"
CONTAINER_RUNTIME = "container.runtime.name"
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"
EXCEPTION_STACKTRACE = "exception.stacktrace"
PIPELINE_NAME = "cicd.pipeline.name"
PIPELINE_RUN_ID = "cicd.pipeline.run.id"
PIPELINE_RESULT = "cicd.pipeline.result"
PIPELINE_TASK_NAME = "cicd.pipeline.task.name"
PIPELINE_TASK_RUN_ID = "cicd.pipeline.task.run.id"
PIPELINE_TASK_RESULT = "cicd.pipeline.task.run.result"
SERVICE_NAME = "service.name"
SERVICE_INSTANCE = "service.instance.id"

# What OTEL_WF_SEND_TEXT=0 keeps off the wire.
FREE_TEXT = frozenset(
    {
        ADVICE,
        BATCH_STDERR_PATH,
        BATCH_STDOUT_PATH,
        CWL_STEP,
        CWL_TOOL,
        FILE_SYSTEM,
        INCIDENT_REPLAY,
        INCIDENT_URI,
        JOB_STORE,
        SEARCH_PATH,
        TASK_FOLDER,
        WORKER_LOG_PATH,
        WORKING_DIRECTORY,
        BATCH_REJECTION,
        BATCH_STDERR_TAIL,
        COMMAND_ARGS,
        EMPTY_INPUTS,
        EVIDENCE,
        EXCEPTION_MESSAGE,
        EXCEPTION_STACKTRACE,
        MISSING_OUTPUT,
        OUTPUTS_MADE,
        STDERR_TAIL,
        STDIN_PATH,
        STDOUT_PATH,
        TASK_FILES,
        TASK_OUTPUTS_EMPTY,
        TRANSFER_FILE,
    }
)
