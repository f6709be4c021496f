"""What a worker needs of the settings. It reads none itself, and so is spared loading them."""

PARENT_VARIABLE = "OTEL_WF_PARENT"  # Private: the folder of the run whose job this process belongs to.
DEFAULT_STALL_AFTER_S = 900.0
