"""Completes incidents as their spans are recorded: killed workers', relayed ones, and their causes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from otel_wf.base.guard import guard
from otel_wf.base.settings import SavePolicy
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.incidents.blobs import remove_work
from otel_wf.incidents.inputs import Found, InputFinder, Wanted
from otel_wf.incidents.manifest import (
    MANIFEST_FILE,
    Host,
    Incident,
    parse_manifest,
    read_manifest,
    write_manifest,
)
from otel_wf.incidents.saving import Find, IncidentSaver, ended_export, incident_of
from otel_wf.incidents.start import Start
from otel_wf.incidents.watchdog import Watchdog
from otel_wf.recording.files import make_folder
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal import RelayedFile
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.resolve.failures import UnsavedIncident
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.redaction import Redactor
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Stream

_REBUILT = "The worker was killed, so this was rebuilt from its journal. The environment is not the worker's."


def rebuilt(unsaved: UnsavedIncident) -> Incident:
    """Without its inputs."""
    task, command = unsaved.task, unsaved.command
    incident = incident_of(command or task, task, Host(task.text(attr.HOST) or "unknown"))
    incident = replace(incident, notes=(_REBUILT,)).explained_by(Failure.of(task.attributes))
    if command is None:
        return incident
    argv = command.texts(journal_only.LAUNCH_ARGS) or command.texts(attr.COMMAND_ARGS)
    cwd = command.text(attr.WORKING_DIRECTORY) or "/"
    paths = (command.text(name) for name in (attr.STDIN_PATH, attr.STDOUT_PATH))
    stdin, stdout = (Stream("file", path) if path else Stream() for path in paths)
    environment = Redactor().environment(os.environ)
    launch = Launch(argv, cwd, None, environment, stdin, stdout, container=parse_container(argv, cwd)[0])
    return replace(incident, launches=(launch,))


class IncidentKeeper:
    """``store`` is the engine's, where there still is one."""

    def __init__(self, run: RunFolder, policy: SavePolicy, store: Store | None = None) -> None:
        self._run = run
        self._policy = policy
        self._store = store

    def with_saved(self, spans: Sequence[Span], unsaved: Sequence[UnsavedIncident]) -> list[Span]:
        """Saves those incidents, and returns the spans with what each export took."""
        exports = {}
        for each in unsaved:
            with guard("saving a killed worker's incident"):
                if make_folder(self._run.incidents / str(each.export.text(attr.INCIDENT_ID))):
                    exports[each.export.span_id] = ended_export(each.export, self.save(each))
        return [exports.get(span.span_id, span) for span in spans]

    def save(self, unsaved: UnsavedIncident) -> Incident:
        incident, start = rebuilt(unsaved), Start((unsaved.command or unsaved.task).start_ns)

        def find(step: Callable[[], None], own_only: bool) -> tuple[Incident, Found]:
            finder = InputFinder(incident.scratch, start, unsaved.reads, {}, step, own_only)
            finder.add_command(incident.launches[0]) if incident.launches else finder.add_task((), {})
            return incident, finder.found()

        return self._save(unsaved.task, incident, find)

    def note_recorded(self, span: Span) -> None:
        """Copies the cause into the manifest, so that an incident is whole wherever it is moved."""
        if span.type == kinds.TASK and attr.CLOSED_BY in span.attributes:
            remove_work(self._run, span.span_id)
        name = span.failed and span.type in (kinds.TASK, kinds.SUBPROCESS) and span.text(attr.INCIDENT_ID)
        if name and (self._run.incidents / name / MANIFEST_FILE).exists():
            with guard("noting an incident's cause"):
                before = read_manifest(self._run.incidents / name)
                if (incident := before.explained_by(Failure.of(span.attributes))) != before:
                    write_manifest(self._run.incidents / name, incident)

    def collect_relayed(self, worker: JournalState) -> None:
        """Bring in each incident whose last file, the manifest, has been announced."""
        for name in [file.incident_id for file in worker.relayed if file.name == MANIFEST_FILE]:
            files = [file for file in worker.relayed if file.incident_id == name]
            worker.relayed = [file for file in worker.relayed if file.incident_id != name]
            if self._store is not None and not (self._run.incidents / name / MANIFEST_FILE).exists():
                with guard("collecting an incident from the job store"):
                    self._collect(files, self._store)
                    for file in files:
                        self._store.delete(file.file_id)

    def _collect(self, files: Sequence[RelayedFile], store: Store) -> None:
        file_ids = {file.name: file.file_id for file in files}
        with store.read(file_ids[MANIFEST_FILE]) as manifest:
            incident = parse_manifest(manifest.read(), MANIFEST_FILE)
        inputs = [
            Wanted(replace(entry, stored=None, sha256=None), file_id=file_ids.get(entry.stored or ""))
            for entry in incident.inputs
        ]
        found, bare = Found(inputs, incident.folders, incident.outputs), replace(incident, inputs=())
        self._save(Span("", incident.id, None, "", 0), bare, lambda *_: (bare, found))

    def _save(self, task: Span, incident: Incident, find: Find) -> Incident:
        saver = IncidentSaver(self._run, task, self._policy, Redactor(os.environ), self._store)
        try:
            with Watchdog() as watchdog:
                return saver.save(incident, find, watchdog)
        finally:
            remove_work(self._run, task.span_id)
