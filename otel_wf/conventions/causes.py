"""The values of ``error.type``."""

CRASH = "crash"
ILLEGAL_INSTRUCTION = "illegal_instruction"
OUT_OF_MEMORY = "out_of_memory"
KILLED = "killed"
TIME_LIMIT = "time_limit"
CANCELLED = "cancelled"
NODE_LOST = "node_lost"
DISK_FULL = "disk_full"
COMMAND_NOT_FOUND = "command_not_found"
MISSING_OUTPUT = "missing_output"
EXIT_STATUS = "exit_status"
EXCEPTION = "exception"
LOG_DIR_MISSING = "log_dir_missing"
WORKER_NOT_STARTED = "worker_not_started"
SUBMIT_REJECTED = "submit_rejected"
SERVICE_FAILED = "service_failed"
WORKFLOW_ERROR = "workflow_error"
UNKNOWN = "unknown"

# Signals that mean a fault in the program itself.
CRASH_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGSYS", "SIGTRAP")
LIMIT_SIGNALS = ("SIGKILL", "SIGXCPU", "SIGXFSZ")
