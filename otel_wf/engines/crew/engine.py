"""crew, as the rest of otel-wf knows it."""

from otel_wf.base.engine import Engine, RequestFormat
from otel_wf.base.units import MIB
from otel_wf.base.versions import Supported

_HERE = "otel_wf.engines.crew."
VERSIONS = Supported("crew", "1.3", "1.3")

ENGINE = Engine(
    name="crew",
    title="crew",
    versions=VERSIONS,
    version_command=("Rscript", "-e", 'cat("", format(packageVersion("crew")))'),
    launcher=_HERE + "leader:run_r",
    programs=("R", "Rscript"),
    least_memory_bytes=256 * MIB,
    beside_task_bytes=40 * MIB,  # Our monitor runs in the worker's job.
    request_formats={"crew": RequestFormat(_HERE + "requests:lines", False)},
    leader_rules=_HERE + "rules:LEADER_RULES",
    worker_program="R",
    more_memory="That is the controller's memory_gigabytes_required.",
    more_time="Raise the controller's time_minutes, or lower its seconds_wall.",
    more_tool_time="Raise its seconds_timeout, or split the input.",
    retry="Push it again; targets does so up to the controller's crashes_max.",
    read_worker_log="Read the worker's log, which the controller's log options keep.",
)
