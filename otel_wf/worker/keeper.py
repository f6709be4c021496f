"""Completes incidents as their spans are recorded: killed workers', relayed ones, and their causes."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from otel_wf.base.guard import guard
from otel_wf.base.settings import SavePolicy
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.incidents.from_spans import rebuilt
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, parse_manifest, read_manifest, write_manifest
from otel_wf.recording.files import make_folder
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal import RelayedFile
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.resolve.failures import UnsavedIncident
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.redaction import Redactor
from otel_wf.worker.failed_command import FailedCommand, TaskInputs
from otel_wf.worker.inputs import Find, Wanted, find_for_command, find_for_task
from otel_wf.worker.saver import IncidentSaver, ended_export, remove_work
from otel_wf.worker.start import Start

if TYPE_CHECKING:
    from otel_wf.incidents.lookup import Located


class IncidentKeeper:
    """Completes a run's incidents. ``store`` is the engine's, where there still is one."""

    def __init__(self, run: RunFolder, policy: SavePolicy, store: Store | None = None) -> None:
        self._run = run
        self._policy = policy
        self._store = store

    def with_saved(self, spans: Sequence[Span], unsaved: Sequence[UnsavedIncident]) -> list[Span]:
        """Save those incidents, and return the spans with what each export took."""
        exports = {}
        for each in unsaved:
            with guard("saving a killed worker's incident"):
                if make_folder(self._run.incidents / str(each.export.text(attr.INCIDENT_ID))):
                    exports[each.export.span_id] = ended_export(each.export, self.save(each))
        return [exports.get(span.span_id, span) for span in spans]

    def save(self, unsaved: UnsavedIncident) -> Incident:
        task, command = unsaved.task, unsaved.command
        incident = rebuilt(task, command)
        inputs = TaskInputs(incident.scratch, unsaved.reads)
        if command is None:
            return self._save(task, incident, partial(find_for_task, inputs, {}))
        failed = FailedCommand(command, task, incident.launches, None, Start(command.start_ns), inputs)
        return self._save(task, incident, partial(find_for_command, failed, {}))

    def note_recorded(self, span: Span) -> None:
        """Copy the cause into the manifest, so that an incident is whole wherever it is moved."""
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
            Wanted(entry._replace(stored=None, sha256=None), file_id=file_ids.get(entry.stored or ""))
            for entry in incident.inputs
        ]
        task = Span("", incident.id, None, "", 0)
        self._save(task, incident._replace(inputs=()), lambda bare, *_: (bare, inputs))

    def _save(self, task: Span, incident: Incident, find: Find) -> Incident:
        saver = IncidentSaver(self._run, task, self._policy, Redactor(os.environ), self._store)
        try:
            return saver.save(incident, find)
        finally:
            remove_work(self._run, task.span_id)


@contextmanager
def with_inputs(found: "Located", policy: SavePolicy, beside: Path) -> Iterator[tuple[Incident, Path]]:
    """Give an incident and its inputs' folder. Readers never write, so an unsaved one goes in ``beside``."""
    if found.unsaved is None:
        yield found.incident, found.home
        return
    with tempfile.TemporaryDirectory(prefix=".otel-wf-", dir=beside) as holding:
        run = RunFolder(Path(holding))
        incident = IncidentKeeper(run, policy).save(found.unsaved)
        yield incident, run.incidents / incident.id
