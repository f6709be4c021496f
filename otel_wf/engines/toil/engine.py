"""Toil, as the rest of otel-wf knows it."""

from otel_wf.base.engine import Engine, RequestFormat
from otel_wf.base.units import MIB
from otel_wf.base.versions import Supported
from otel_wf.conventions import outcomes

_HERE = "otel_wf.engines.toil."
VERSIONS = Supported("Toil", "8.2", "9.6")

ENGINE = Engine(
    name="toil",
    title="Toil",
    checkup=_HERE + "checkup",
    probes_nodes=True,
    commands={"demo": _HERE + "demo_command:command", "debug-job": _HERE + "debugging.command:command"},
    sizes_jobs=True,
    least_memory_bytes=256 * MIB,
    # Toil doubles a request only with --doubleMem, and only when the scheduler names memory as the cause.
    request_formats={
        "requests": RequestFormat(_HERE + "requests:file_lines", False, 'memory = "{} MiB"'),
        "cwl": RequestFormat(_HERE + "requests:cwl_lines", False),
        "wdl": RequestFormat(_HERE + "requests:wdl_lines", False),
        "toil": RequestFormat(_HERE + "requests:python_lines", False),
    },
    leader_rules=_HERE + "rules:LEADER_RULES",
    exception_rules=_HERE + "rules:EXCEPTION_RULES",
    place_of=_HERE + "worker_hooks:place_of",
    outcomes={
        "MEMLIMIT": outcomes.OUT_OF_MEMORY,
        "TIMELIMIT": outcomes.TIME_LIMIT,
        "LOST": outcomes.NODE_LOST,
    },
    staging_folders=r"""/[^\s'"]*/toilwf-[^\s'"]*/""",
    worker_program="_toil_worker",
    more_memory="That is the job's memory, or ramMin in CWL. A file in OTEL_WF_SIZING overrides both.",
    more_time="Ask for more time, with the job's walltime or --slurmTime, or route it to a longer partition.",
    more_tool_time="Raise the limit (in CWL, ToolTimeLimit), or split the input.",
    more_disk="Free space there, ask for more disk, or work elsewhere with --workDir.",
    retry="A --retryCount of 1 or more rides this out.",
    resume="Go on with --restart.",
    other_account="Give an account or QOS that allows it, with --slurmArgs or a route's args.",
    less_time="Ask for less time (--slurmTime), or route the step to a longer partition.",
    other_partition="Name a partition that fits, with --slurmPartition or in OTEL_WF_ROUTES.",
    no_requeue="If the step is not safe to start over, add --no-requeue to --slurmArgs.",
    shared_logs="Set --batchLogsDir to a folder that every node shares.",
    install_on_nodes="Install Toil where every node sees it. If jobs do not get your PATH (--export=NONE), "
    "set TOIL_CHECK_ENV=True, so that Toil names its worker by the full path.",
    read_worker_log="Read the worker's log, which --cleanWorkDir=never keeps.",
)
