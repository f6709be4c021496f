"""Span types, link types and statuses."""

RUN = "run"
MARKER = "marker"
JOB = "job"
QUEUE = "queue"
TASK = "task"
TRANSFER = "transfer"
SUBPROCESS = "subprocess"
STAGE = "stage"
EXPORT = "export"
SERVICE = "service"
USER = "user"  # Opened by a job's own code through the OpenTelemetry API.

# Values of wf.link.type.
DEPENDS_ON = "depends_on"
RETRY_OF = "retry_of"
RESTART_OF = "restart_of"
PART_OF = "part_of"
USES_SERVICE = "uses_service"
EXPORTED_BY = "exported_by"

SUCCEEDED = "succeeded"
FAILED = "failed"
RUNNING = "running"
QUEUED = "queued"
STATUSES = (SUCCEEDED, FAILED, RUNNING, QUEUED)

# Values of wf.job.exit_reason beside the engine's own.
RUN_STOPPED = "RUN_STOPPED"
LEADER_DIED = "LEADER_DIED"
REQUEUED = "REQUEUED"
WITHDRAWN = "WITHDRAWN"  # The workflow itself no longer wanted it.
VANISHED = "VANISHED"  # A worker of a leaderless run is gone without a goodbye.

RELAYED = "job_store"  # The channel of a worker whose records go through the engine's store.
