"""Saves a running task's incidents: in the run's folder, or through the engine's store."""

import shutil
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from otel_wf.base.settings import SavePolicy
from otel_wf.incidents.copying import blocks_of
from otel_wf.incidents.from_spans import incident_of
from otel_wf.incidents.host import this_host
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, manifest_bytes
from otel_wf.recording import journal
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import with_incident
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.worker.blobs import NoRoom, Room, remove_work
from otel_wf.worker.channel import RelayChannel
from otel_wf.worker.failed_command import FailedCommand, Kept, TaskInputs
from otel_wf.worker.inputs import Find, find_for_command, find_for_task
from otel_wf.worker.saver import IncidentSaver, ended_export, incident_of_command, not_copied
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.watchdog import Step, Stopped, Watchdog


class TaskIncidents:
    def __init__(self, task: TaskScope) -> None:
        self._task, self._worker = task, task.worker

    @property
    def policy(self) -> SavePolicy:
        return SavePolicy(*self._worker.assignment.export)

    @property
    def are_saved(self) -> bool:
        return self.policy.mode != "off"

    def linked(self, failed: Span) -> tuple[Span, Span]:
        """Give a failed span with the way to its incident, and the open span of saving that."""
        return with_incident(failed, self._task.span, self._run, time.time_ns())

    def save_command(
        self, failed: FailedCommand, export: Span, kept: Mapping[str, Kept], exception: str | None
    ) -> None:
        incident = incident_of_command(failed, kept, this_host(), self._worker.redactor)
        self._save(
            failed.span,
            export,
            incident._replace(exception=exception),
            partial(find_for_command, failed, kept),
        )

    def save_task(self, span: Span, export: Span, inputs: TaskInputs) -> None:
        find = partial(find_for_task, inputs, self._task.unread_inputs())
        self._save(span, export, incident_of(span, span, this_host()), find)

    def set_aside(self, path: str) -> str | None:
        return self._saver().set_aside(path)

    def tidy_up(self) -> None:
        remove_work(self._outbox, self._task.span.span_id)
        if self._outbox != self._run:
            shutil.rmtree(self._outbox.path, ignore_errors=True)

    @property
    def _run(self) -> RunFolder:
        return RunFolder(Path(self._worker.assignment.folder))

    @property
    def _outbox(self) -> RunFolder:
        """Choose where inputs are saved: the run's folder, or beside the task's if the node cannot see it."""
        if isinstance(self._worker.channel, RelayChannel) and (scratch := self._task.scratch):
            return RunFolder(Path(scratch).with_name(f"otel-wf-{self._task.span.span_id}"))
        return self._run

    def _saver(self) -> IncidentSaver:
        worker = self._worker
        return IncidentSaver(self._outbox, self._task.span, self.policy, worker.redactor, worker.store)

    def _save(self, span: Span, export: Span, incident: Incident, find: Find) -> None:
        worker, outbox = self._worker, self._outbox
        try:
            with Watchdog() as watchdog:
                worker.write(journal.Draft(span), journal.Draft(export))  # It may be killed during the copy.
                worker.channel.hurry()
                incident = self._saver().save(incident, find, watchdog)
                if outbox != self._run and worker.store:
                    incident = self._relayed(
                        worker.store, incident, home := outbox.incidents / incident.id, watchdog
                    )
                    shutil.rmtree(home)
                    shutil.rmtree(outbox.blobs, ignore_errors=True)
        finally:  # If a signal that was held ends the worker, the open span shows that it died in saving.
            worker.write(journal.Final(ended_export(export, incident)))

    def _relayed(self, store: Store, incident: Incident, home: Path, watchdog: Watchdog) -> Incident:
        """Leave the incident in the engine's store, whose disk the run needs too."""
        uploaded: dict[str | None, str] = {None: ""}

        def upload(step: Step) -> None:
            held_bytes = 0
            for entry in (entry for entry in incident.inputs if entry.stored):
                if store_folder := self._task.files.store_folder:
                    Room().check(Path(store_folder), entry.size_bytes or 0, held_bytes)
                held_bytes += entry.size_bytes or 0
                with (home / str(entry.stored)).open("rb") as file:
                    uploaded[entry.stored] = store.upload(blocks_of(file, step))

        try:
            watchdog.run(upload)
        except (Stopped, NoRoom) as reason:
            inputs = tuple(
                entry
                if entry.stored in uploaded
                else entry._replace(state="listed", stored=None, sha256=None)
                for entry in incident.inputs
            )
            incident = incident._replace(inputs=inputs, notes=(*incident.notes, not_copied(str(reason))))
        files = {**uploaded, MANIFEST_FILE: store.upload([manifest_bytes(incident)])}
        self._worker.write(*(journal.RelayedFile(incident.id, name, files[name]) for name in files if name))
        return incident
