"""Makes as much of an incident as the spans of its failure tell."""

import os
import time

from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.diagnosis.failure import Failure
from otel_wf.incidents.manifest import Host, Incident
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Usage
from otel_wf.redaction import Redactor
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Stream

_REBUILT = "The worker was killed, so this was rebuilt from its journal. The environment is not the worker's."


def rebuilt(task: Span, command: Span | None) -> Incident:
    """Make an incident, without its inputs, from the spans of a task and its command."""
    incident = incident_of(command or task, task, Host(task.text(attr.HOST) or "unknown"))
    incident = incident._replace(notes=(_REBUILT,)).explained_by(Failure.of(task.attributes))
    if command is None:
        return incident
    argv = command.texts(journal_only.LAUNCH_ARGS) or command.texts(attr.COMMAND_ARGS)
    cwd = command.text(attr.WORKING_DIRECTORY) or "/"
    paths = (command.text(name) for name in (attr.STDIN_PATH, attr.STDOUT_PATH))
    stdin, stdout = (Stream("file", path) if path else Stream() for path in paths)
    environment = Redactor().environment(os.environ)
    launch = Launch(argv, cwd, None, environment, stdin, stdout, container=parse_container(argv, cwd)[0])
    return incident._replace(launches=(launch,))


def incident_of(failed: Span, task: Span, host: Host) -> Incident:
    """Make an incident from what the spans say. The caller adds how the command was started."""
    return Incident(
        id=failed.text(attr.INCIDENT_ID) or "",
        run_id=task.text(attr.RUN_ID) or "",
        workflow=task.text(attr.WORKFLOW) or "",
        step=task.text(attr.STEP) or task.name,
        task_name=task.name,
        label=task.text(attr.LABEL),
        time_ns=failed.end_ns or time.time_ns(),
        host=host,
        scratch=task.text(attr.TASK_FOLDER),
        job_id=task.text(attr.JOB_STORE_ID),
        job_store=task.text(attr.JOB_STORE),
        trace_id=failed.trace_id,
        span_id=failed.span_id,
        exception=failed.text(attr.EXCEPTION_STACKTRACE),
        usage=Usage.of(failed.attributes),
    )
