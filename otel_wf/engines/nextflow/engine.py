"""Nextflow, as the rest of otel-wf knows it."""

from otel_wf.base.engine import Engine, RequestFormat
from otel_wf.base.units import MIB
from otel_wf.base.versions import Supported

_HERE = "otel_wf.engines.nextflow."
VERSIONS = Supported("Nextflow", "24.10", "26")

ENGINE = Engine(
    name="nextflow",
    title="Nextflow",
    versions=VERSIONS,
    version_command=("nextflow", "-v"),
    importer=_HERE + "launch_folder:read_launch_log",
    launch_log=".nextflow.log",
    table=_HERE + "trace:TRACE",
    launcher=_HERE + "leader:run_nextflow",
    programs=("nextflow",),
    least_memory_bytes=64 * MIB,
    beside_task_bytes=40 * MIB,  # Our monitor and Nextflow's wrapper run in the task's job.
    one_task_a_job=True,
    request_formats={"nextflow": RequestFormat(_HERE + "requests:lines", True, "memory = {}.MB")},
    leader_rules=_HERE + "rules:LEADER_RULES",
    more_memory="That is the process's memory directive.",
    more_time="Raise the process's time directive, or give it a longer queue.",
    retry="With errorStrategy 'retry', Nextflow rides this out.",
    resume="Go on with -resume.",
    read_worker_log="Read .command.log in the task's work folder.",
)
