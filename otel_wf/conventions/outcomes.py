"""The values of ``wf.batch.outcome``: where a job stands, in the same words for every scheduler."""

QUEUED, RUNNING, UNKNOWN = NOT_FINAL = ("queued", "running", "unknown")
COMPLETED = "completed"
FAILED = "failed"
KILLED = "killed"  # By SIGKILL, and the scheduler does not say who sent it.
OUT_OF_MEMORY = "out_of_memory"
TIME_LIMIT = "time_limit"
NODE_LOST = "node_lost"
LOG_NOT_OPENED = "log_not_opened"
CANCELLED = "cancelled"
PREEMPTED = "preempted"
PAST_DEADLINE = "past_deadline"
OUT_OF_DISK = "out_of_disk"  # It wrote more than it had asked for.
EVICTED = "evicted"  # To free its node.
STOPPED = "stopped"  # For another reason of the scheduler's own, which that gives.
GONE = "gone"  # The scheduler no longer has it, and keeps no history.
