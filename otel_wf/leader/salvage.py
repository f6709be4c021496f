"""Incidents that the leader saves: for a worker that was killed, or one that cannot see the run's folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from otel_wf.capture.channel import Store
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.guard import guard
from otel_wf.incidents.blobs import remove_work
from otel_wf.incidents.inputs import Found, InputFinder, Wanted
from otel_wf.incidents.manifest import MANIFEST_FILE, Host, Incident, Program, parse_manifest
from otel_wf.incidents.saving import Find, IncidentSaver, ended_export, incident_of, linked_to_export
from otel_wf.incidents.start import Start
from otel_wf.incidents.watchdog import Watchdog
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal import RelayedFile
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.records import failure_facts
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor
from otel_wf.settings import SavePolicy
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Stream

_REBUILT = "The worker was killed, so the leader rebuilt this. The environment is the leader's."


class Salvage:
    """``store`` is the engine's, where there still is one."""

    def __init__(self, run: RunFolder, policy: SavePolicy, store: Store | None) -> None:
        self._run = run
        self._policy = policy
        self._store = store
        self._redactor = Redactor(os.environ)

    def save_for_killed(self, task: Span, command: Span | None, worker: JournalState) -> list[Span]:
        """The task and its command with their incident, and the export's span."""
        remove_work(self._run, task.span_id)
        if self._policy.mode == "off" or task.text(attr.CAUSE) == causes.CANCELLED:
            return []
        with guard("saving a killed worker's incident"), Watchdog() as watchdog:
            failed = command or task
            incident = replace(
                incident_of(failed, task, Host(task.text(attr.HOST) or "unknown")), notes=(_REBUILT,)
            )
            if command is not None:
                program = command.text(attr.PROGRAM) or command.name
                failed = command.with_attributes({attr.FAILED_PROGRAM: program})
                incident = replace(incident, launches=(self._launch(command),), program=Program(program))

            def find(step: Callable[[], None], own_only: bool) -> tuple[Incident, Found]:
                reads = worker.files_read.get(task.span_id, [])
                finder = InputFinder(incident.scratch, Start(failed.start_ns), reads, {}, step, own_only)
                finder.add_command(incident.launches[0]) if command else finder.add_task((), {})
                return incident, finder.found()

            failed, export = linked_to_export(failed, task, incident, self._run)
            export = ended_export(export, self._save(task, incident, find, watchdog))
            return [failed, failure_facts(failed, onto=task), export]
        return []

    def collect_relayed(self, worker: JournalState) -> None:
        """Bring in each incident whose last file, the manifest, has been announced."""
        for incident_id in [file.incident_id for file in worker.relayed if file.name == MANIFEST_FILE]:
            relayed = [file for file in worker.relayed if file.incident_id == incident_id]
            worker.relayed = [file for file in worker.relayed if file.incident_id != incident_id]
            if self._store is not None and not (self._run.incidents / incident_id / MANIFEST_FILE).exists():
                with guard("collecting an incident from the job store"):
                    self._collect(relayed, self._store)
                    for file in relayed:
                        self._store.delete(file.file_id)

    def _collect(self, relayed: Sequence[RelayedFile], store: Store) -> None:
        file_ids = {file.name: file.file_id for file in relayed}
        with store.read(file_ids[MANIFEST_FILE]) as manifest:
            incident = parse_manifest(manifest.read(), MANIFEST_FILE)
        inputs = [
            Wanted(replace(entry, stored=None, sha256=None), file_id=file_ids.get(entry.stored or ""))
            for entry in incident.inputs
        ]
        found, bare = Found(inputs, incident.folders, incident.outputs), replace(incident, inputs=())
        with Watchdog() as watchdog:
            self._save(Span("", incident.id, None, "", 0), bare, lambda *_: (bare, found), watchdog)

    def _save(self, task: Span, incident: Incident, find: Find, watchdog: Watchdog) -> Incident:
        saver = IncidentSaver(
            self._run, task, self._policy, self._redactor, self._store.read if self._store else None
        )
        try:
            return saver.save(incident, find, watchdog)
        finally:
            remove_work(self._run, task.span_id)

    def _launch(self, command: Span) -> Launch:
        argv = command.texts(attr.LAUNCH_ARGS) or command.texts(attr.COMMAND_ARGS)
        cwd = command.text(attr.WORKING_DIRECTORY) or "/"
        stdin, stdout = (command.text(name) for name in (attr.STDIN_PATH, attr.STDOUT_PATH))
        return Launch(
            argv,
            cwd,
            environment=self._redactor.environment(os.environ),
            stdin=Stream("file", stdin) if stdin else Stream(),
            stdout=Stream("file", stdout) if stdout else Stream(),
            container=parse_container(argv, cwd)[0],
        )
