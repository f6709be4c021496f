"""Turns a failed command or task into an incident."""

from __future__ import annotations

import os
import stat
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from otel_wf.capture.channel import RelayChannel
from otel_wf.capture.command import Command
from otel_wf.capture.task import Task
from otel_wf.incidents.export import Exporter, incident_of, linked_to_export
from otel_wf.incidents.host import describe_program, this_host
from otel_wf.incidents.inputs import InputFinder
from otel_wf.incidents.launch import Launch
from otel_wf.incidents.manifest import Incident
from otel_wf.incidents.pins import Pins
from otel_wf.recording import journal
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span
from otel_wf.settings import ExportPolicy


def pin_inputs(command: Command) -> Pins:
    scratch = command.task.scratch
    if scratch is None or ExportPolicy(*command.task.worker.assignment.export).mode != "copy":
        return Pins(None, ())
    return Pins(scratch, [path for stage in _pipeline(command) for path in stage.named.files])


def export_command(command: Command, pins: Pins | None, exception: str | None) -> Span:
    task, stages = command.task, _pipeline(command)

    def describe(finder: InputFinder) -> Incident:
        launches = tuple(stage.launch() for stage in stages)
        for stage, launch in zip(stages, launches, strict=True):
            if launch.stdin.kind == "data" and launch.stdin.path and stage.stdin_data is not None:
                data = stage.stdin_data
                finder.add_data(
                    launch.stdin.path, os.fsencode(data) if isinstance(data, str) else bytes(data)
                )
            elif stage.stdin.path and not os.path.exists(stage.stdin.path):
                finder.add_unnamed(stage.stdin.path, stage.stdin.readable_path())
            finder.add_command(launch, stage.named)
            # What the worker inherited names the site's files, such as certificates, and not inputs.
            finder.add_named_in(v for name, v in stage.environment.items() if os.environ.get(name) != v)
        if task.scratch is None:  # Declared inputs, which the command line need not name.
            finder.add_staged(task.files.staged)
        finder.add_outputs(os.path.abspath(path) for path in (command.tool.outputs if command.tool else ()))
        search_path = None if command.container else command.environment.get("PATH", os.defpath)
        names = command.culprit.programs if command.culprit else ()
        programs = tuple(describe_program(name, command.cwd, search_path) for name in names)
        code = command.returncode
        error = command.spawn_error
        no_folder = isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.isdir(
            command.cwd
        )
        no_folder = no_folder and os.fsdecode(getattr(error, "filename", None) or "") != command.argv[0]
        return replace(
            incident_of(command.span, task.span, this_host()),
            launches=launches,
            program=programs[0] if len(programs) == 1 else None,
            candidates=programs if len(programs) > 1 else (),
            exit_status=code if code is None or code >= 0 else 128 - code,
            stderr_tail=command.stderr_text,
            stderr_path=command.tool.stderr_path if command.tool else None,
            exception=exception,
            absent_folders=(command.cwd,) if no_folder else (),
            unsaved_streams=("stdin",) if _stdin_is_lost(stages[0], launches[0]) else (),
            start_error=task.worker.redactor.text(str(error)) if error else None,
        )

    finder = InputFinder(task.scratch, stages[0].span.start_ns, task.files.reads, pins.paths if pins else {})
    return _export(task, command.span, finder, describe)


def export_task(task: Task, span: Span) -> Span:
    def describe(finder: InputFinder) -> Incident:
        finder.add_task(task.files.staged, task.unread_inputs())
        return incident_of(span, span, this_host())

    return _export(task, span, InputFinder(task.scratch, time.time_ns(), task.files.reads, {}), describe)


def _stdin_is_lost(command: Command, launch: Launch) -> bool:
    if launch.stdin.kind == "pipe":
        return command.tool is None  # An engine gives its tools a pipe only to close it.
    if launch.stdin.kind != "inherit" or command.task.scratch is not None:
        return False  # What an engine's worker inherits is no input of the job.
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _pipeline(command: Command) -> list[Command]:
    return [*_pipeline(command.previous), command] if command.previous else [command]


def _export(task: Task, span: Span, finder: InputFinder, describe: Callable[[InputFinder], Incident]) -> Span:
    worker, start_ns = task.worker, time.time_ns()
    policy, run = ExportPolicy(*worker.assignment.export), RunFolder(Path(worker.assignment.folder))
    if policy.mode == "off":
        return span
    incident, fetch = describe(finder), worker.store.fetch if worker.store else None
    if isinstance(worker.channel, RelayChannel) and worker.store:
        with tempfile.TemporaryDirectory(dir=task.scratch and os.path.dirname(task.scratch)) as local:
            outbox = RunFolder(Path(local))
            incident = Exporter(outbox, policy, worker.redactor, fetch).save(incident, finder.found())
            home = outbox.incidents / incident.id
            files = (path for path in home.rglob("*") if path.is_file())
            worker.write(
                *(
                    journal.Parcel(incident.id, str(p.relative_to(home)), worker.store.upload(p))
                    for p in files
                )
            )
    else:
        incident = Exporter(run, policy, worker.redactor, fetch).save(incident, finder.found())
    span, export = linked_to_export(span, task.span, incident, run, start_ns)
    worker.write(journal.Final(export))
    return span
