"""Cromwell, as the rest of otel-wf knows it."""

from otel_wf.base.engine import Engine

ENGINE = Engine(
    name="cromwell",
    title="Cromwell",
    importer="otel_wf.engines.cromwell.importer:read_metadata",
    more_memory="That is memory in the task's runtime section.",
    more_time="Ask for more time, in the runtime attribute that your backend has for it.",
    more_disk="Free space there, or ask for more with disks in the task's runtime section.",
    retry="With maxRetries in its runtime section, Cromwell rides this out.",
    resume="Submit it again; call caching skips what has passed.",
    read_worker_log="Read the backend's log of the job.",
)
