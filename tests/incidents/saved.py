"""Saves a command as an incident, the way a worker does, without an engine."""

import os
import shutil
import time
from functools import partial

from otel_wf.base.settings import SavePolicy
from otel_wf.incidents.host import describe_program
from otel_wf.incidents.manifest import Host, Incident
from otel_wf.recording.folder import RunInfo, create_run
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch
from otel_wf.worker.failed_command import FailedCommand, TaskInputs
from otel_wf.worker.inputs import find_for_command
from otel_wf.worker.saver import IncidentSaver
from otel_wf.worker.start import start_now


def save(workspace, *argv, run="run1", policy=None, meanwhile=None, launch=None, keep=False, **fields):
    """The command's folder is the workspace's job/, which is removed afterwards as an engine would."""
    scratch = workspace.path / "job"
    scratch.mkdir(exist_ok=True)
    argv, cwd = tuple(map(str, argv)), str(scratch)
    started = Launch(argv, cwd, container=parse_container(argv, cwd)[0], **(launch or {}))
    span = Span("", "task", None, "", 0)
    failed = FailedCommand(span, span, (started,), 3, start_now(argv, cwd, cwd), TaskInputs(cwd))
    if meanwhile:
        meanwhile()
    incident = Incident(
        os.urandom(4).hex(), run, "flow", "align", "align.1", time.time_ns(), Host("node1"), "exit_status",
        scratch=cwd, launches=(started,), program=describe_program(argv[0], cwd, os.environ["PATH"]), exit_status=3,
    )  # fmt: skip
    folder = create_run(workspace.path / ".otel-wf", RunInfo(run, "flow", "test"))
    saver = IncidentSaver(folder, span, policy or SavePolicy(), Redactor({}), None)
    incident = incident._replace(**fields)
    incident = saver.save(incident, partial(find_for_command, failed, {}))
    if not keep:
        shutil.rmtree(scratch)
    return incident
