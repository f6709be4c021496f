"""Turns a failed command or task into an incident."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from otel_wf.base.settings import SavePolicy
from otel_wf.diagnosis.culprit import culprit_of
from otel_wf.diagnosis.exit_status import shell_status
from otel_wf.diagnosis.facts import Facts
from otel_wf.incidents.copying import NoRoom, Room, blocks_of
from otel_wf.incidents.from_spans import incident_of
from otel_wf.incidents.host import describe_program, this_host
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, Program, manifest_bytes, redacted_launch
from otel_wf.recording import journal
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import with_incident
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.shell.command_line import program_name
from otel_wf.shell.launch import Launch
from otel_wf.worker.blobs import remove_work
from otel_wf.worker.channel import RelayChannel
from otel_wf.worker.command import Command
from otel_wf.worker.inputs import Found, InputFinder, Kept
from otel_wf.worker.saver import (
    Find,
    IncidentSaver,
    ended_export,
    not_copied,
)
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import Start
from otel_wf.worker.usage import system
from otel_wf.worker.watchdog import Stopped, Watchdog


def save_policy(task: TaskScope) -> SavePolicy:
    return SavePolicy(*task.worker.assignment.export)


def outbox(task: TaskScope) -> RunFolder:
    """Where the task saves inputs: the run's folder, or one beside its own if it cannot see that."""
    if isinstance(task.worker.channel, RelayChannel) and task.scratch:
        return RunFolder(Path(task.scratch).with_name(f"otel-wf-{task.span.span_id}"))
    return RunFolder(Path(task.worker.assignment.folder))


def tidy_up(task: TaskScope) -> None:
    run = outbox(task)
    remove_work(run, task.span.span_id)
    if run.path != Path(task.worker.assignment.folder):
        shutil.rmtree(run.path, ignore_errors=True)


def save_command(command: Command, kept: Mapping[str, Kept], exception: str | None) -> Span:
    task, stages, error = command.task, command.pipeline(), command.spawn_error
    launches = tuple(redacted_launch(stage.launch(), task.worker.redactor) for stage in stages)
    names = culprit_of(Facts.of(command.span.attributes))[0]
    span, export = _with_incident(task, command.span)
    command.span = span  # Now, since a signal's exception may come as soon as the copy ends.
    search_path = None if command.container else command.environment.get("PATH", os.defpath)
    no_folder = isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.isdir(command.cwd)
    no_folder = no_folder and os.fsdecode(getattr(error, "filename", None) or "") != command.argv[0]

    def with_programs(incident: Incident, programs: tuple[Program, ...]) -> Incident:
        only = programs[0] if len(programs) == 1 else None
        return replace(incident, program=only, candidates=() if only else programs)

    incident = replace(
        with_programs(
            incident_of(span, task.span, this_host()), tuple(Program(program_name(n)) for n in names)
        ),
        launches=launches,
        exit_status=None if command.returncode is None else shell_status(command.returncode),
        stderr_tail=command.stderr_text,
        stderr_path=(command.tool and command.tool.stderr_path) or command.log_path,
        exception=exception,
        absent_folders=(command.cwd,) if no_folder else (),
        unsaved_streams=("stdin",) if _stdin_is_lost(stages[0], launches[0]) else (),
        start_error=task.worker.redactor.text(str(error)) if error else None,
    )

    def find(step: Callable[[], None], own_only: bool) -> tuple[Incident, Found]:
        finder = InputFinder(task.scratch, stages[0].start, task.files.reads, kept, step, own_only)
        for stage, launch in zip(stages, launches, strict=True):
            if launch.stdin.kind == "data" and launch.stdin.path and (data := stage.stdin_data) is not None:
                finder.add_data(
                    launch.stdin.path, os.fsencode(data) if isinstance(data, str) else bytes(data)
                )
            elif stage.stdin.path and not own_only and not os.path.exists(stage.stdin.path):
                finder.add_unnamed(stage.stdin.path, stage.stdin.readable_path())
            finder.add_command(launch)
            # What the worker inherited names the site's files, such as certificates, and not inputs.
            finder.add_named_in(v for name, v in stage.environment.items() if os.environ.get(name) != v)
        if task.scratch is None:  # Declared inputs, which the command line need not name.
            finder.add_staged(task.files.staged)
        finder.add_outputs(os.path.abspath(path) for path in (command.tool.outputs if command.tool else ()))
        programs = (
            describe_program(name, command.cwd, None if own_only else search_path, step) for name in names
        )
        return with_programs(incident, tuple(programs)), finder.found()

    return _save(task, span, export, incident, find)


def save_task(task: TaskScope, span: Span) -> Span:
    span, export = _with_incident(task, span)
    incident, unread = incident_of(span, span, this_host()), task.unread_inputs()

    def find(step: Callable[[], None], own_only: bool) -> tuple[Incident, Found]:
        finder = InputFinder(task.scratch, Start(time.time_ns()), task.files.reads, {}, step, own_only)
        finder.add_task(task.files.staged, unread)
        return incident, finder.found()

    return _save(task, span, export, incident, find)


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


def _with_incident(task: TaskScope, failed: Span) -> tuple[Span, Span]:
    return with_incident(failed, task.span, RunFolder(Path(task.worker.assignment.folder)), time.time_ns())


def _save(task: TaskScope, span: Span, export: Span, incident: Incident, find: Find) -> Span:
    worker, policy, place = task.worker, save_policy(task), outbox(task)
    run = RunFolder(Path(worker.assignment.folder))
    with Watchdog(system.excluded_from_usage) as watchdog:
        worker.write(journal.Draft(span), journal.Draft(export))  # The process may be killed during the copy.
        worker.channel.hurry()
        saver = IncidentSaver(place, task.span, policy, worker.redactor, worker.store)
        incident = saver.save(incident, find, watchdog)
        if place != run and worker.store:
            incident = _relayed(task, worker.store, incident, place.incidents / incident.id, watchdog)
            shutil.rmtree(place.incidents / incident.id)
            shutil.rmtree(place.blobs, ignore_errors=True)
        worker.write(journal.Final(ended_export(export, incident)))
    return span


def _relayed(task: TaskScope, store: Store, incident: Incident, home: Path, watchdog: Watchdog) -> Incident:
    """Leaves the incident in the engine's store, whose disk the run needs too."""
    uploaded: dict[str | None, str] = {}
    store_folder = Path((incident.job_store or "").removeprefix("file:"))

    def upload(step: Callable[[], None]) -> None:
        held_bytes = 0
        for entry in (entry for entry in incident.inputs if entry.stored):
            if store_folder.is_absolute():
                Room().check(store_folder, entry.size_bytes or 0, held_bytes)
            held_bytes += entry.size_bytes or 0
            with (home / str(entry.stored)).open("rb") as file:
                uploaded[entry.stored] = store.upload(blocks_of(file, step))

    try:
        watchdog.run(upload)
    except (Stopped, NoRoom) as reason:
        left = {entry for entry in incident.inputs if entry.stored and entry.stored not in uploaded}
        inputs = (
            replace(e, state="listed", stored=None, sha256=None) if e in left else e for e in incident.inputs
        )
        incident = replace(incident, inputs=tuple(inputs), notes=(*incident.notes, not_copied(str(reason))))
    files = {**uploaded, MANIFEST_FILE: store.upload([manifest_bytes(incident)])}
    task.worker.write(
        *(journal.RelayedFile(incident.id, str(name), file_id) for name, file_id in files.items())
    )
    return incident
