"""Saves a running task's incidents, and until then keeps a failed command's inputs from the job's removal."""

import os
import shutil
import stat
import time
from pathlib import Path

from otel_wf.base.guard import ignoring
from otel_wf.base.quiet_files import small_content, status_of
from otel_wf.base.settings import SavePolicy
from otel_wf.base.threads import loaded_on_first_use
from otel_wf.base.units import MIB
from otel_wf.incidents.copying import blocks_of
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, manifest_bytes
from otel_wf.recording import journal
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import with_incident
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.redaction.files import is_credential_file
from otel_wf.shell.named_paths import is_within, named_paths
from otel_wf.worker.failed_command import FailedCommand, Kept
from otel_wf.worker.inputs import Find
from otel_wf.worker.saver import IncidentSaver, check_free_space, ended_export, not_copied, remove_work
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import FileState, start_now
from otel_wf.worker.watchdog import Stopped, signals_held, step, watched
from otel_wf.worker.worker import RelayChannel

_MOST_IN_MEMORY_BYTES = MIB


class TaskIncidents:
    """Saves in the run's folder. A node that cannot see that saves beside the task's, and uploads it."""

    def __init__(self, task: TaskScope) -> None:
        self._task, self._worker = task, (worker := task.worker)
        self.policy = SavePolicy(*worker.assignment.export)
        self._run = self._outbox = RunFolder(Path(worker.assignment.folder))
        if isinstance(worker.channel, RelayChannel) and task.scratch:
            self._outbox = RunFolder(Path(task.scratch).with_name(f"otel-wf-{task.span.span_id}"))
        self.saver = IncidentSaver(self._outbox, task.span, self.policy, worker.redactor, worker.store)

    def linked(self, failed: Span) -> tuple[Span, Span]:
        """Give a failed span with the way to its incident, and the open span of saving that."""
        return with_incident(failed, self._task.span, self._run, time.time_ns())

    def save(self, span: Span, export: Span, incident: Incident, find: Find) -> None:
        worker, outbox = self._worker, self._outbox
        try:
            with signals_held():
                worker.write(*map(journal.Draft, (span, export)), at_once=True)  # A kill may end the copy.
                incident = self.saver.save(incident, find)
                if outbox != self._run and worker.store:
                    incident = self._relayed(worker.store, incident)
                    shutil.rmtree(outbox.incidents / incident.id)
                    shutil.rmtree(outbox.blobs, ignore_errors=True)
        finally:  # If a signal that was held ends the worker, the open span shows that it died in saving.
            worker.write(journal.Final(ended_export(export, incident)))

    def tidy_up(self) -> None:
        remove_work(self._outbox, self._task.span.span_id)
        if self._outbox != self._run:
            shutil.rmtree(self._outbox.path, ignore_errors=True)

    def _relayed(self, store: Store, incident: Incident) -> Incident:
        """Leave the incident in the engine's store, whose disk the run needs too."""
        uploaded: dict[str | None, str] = {None: ""}

        def upload() -> None:
            held_bytes = 0
            for entry in (entry for entry in incident.inputs if entry.stored):
                if store_folder := self._task.files.store_folder:
                    check_free_space(Path(store_folder), entry.size_bytes or 0, held_bytes)
                held_bytes += entry.size_bytes or 0
                with (self._outbox.incidents / incident.id / str(entry.stored)).open("rb") as file:
                    uploaded[entry.stored] = store.upload(blocks_of(file, step))

        try:
            watched(upload)
        except Stopped as reason:
            inputs = tuple(
                each if each.stored in uploaded else each._replace(state="listed", stored=None, sha256=None)
                for each in incident.inputs
            )
            incident = incident._replace(inputs=inputs, notes=(*incident.notes, not_copied(str(reason))))
        files = {**uploaded, MANIFEST_FILE: store.upload([manifest_bytes(incident)])}
        self._worker.write(*(journal.RelayedFile(incident.id, name, files[name]) for name in files if name))
        return incident


class HeldFailure:
    """A failed command that its task may yet raise, with those of its inputs that were set aside."""

    def __init__(self, failed: FailedCommand, stdin_data: bytes | str | None = None) -> None:
        self.failed, self.stdin_data = failed, stdin_data
        self.files: dict[str, Kept] = {}
        self.is_released = self.is_final = False
        self._in_memory_bytes = self._copied_bytes = 0

    def keep_small_files(self) -> None:
        """Read the small files in the task's folder at once. Others are copied just before their removal."""
        for launch in self.failed.launches:
            found = start_now((*launch.argv, launch.stdin.path or ""), launch.cwd, self.failed.inputs.scratch)
            for path, state in sorted(found.files.items(), key=lambda pair: pair[1].size_bytes):
                if self.failed.start.listed(path) is not False:
                    self.files[path] = self._in_memory(path, state)

    def with_stdin(self) -> dict[str, Kept]:
        data, path = self.stdin_data, self.failed.launches[0].stdin.path
        return self.files | ({path: Kept(None, os.fsencode(data))} if path and data is not None else {})

    def concerns(self, path: str, *, raised: bool) -> bool:
        """True if the command names the file, its folder or what it indexes, or is raised and ran there."""
        failed, kept = self.failed, self.files.get(path)
        if kept and (kept.data is not None or kept.copy):
            return False
        is_named = not self._named.isdisjoint((path, os.path.splitext(path)[0], os.path.dirname(path)))
        is_there = raised and failed.inputs.scratch is not None and is_within(path, failed.launch.cwd)
        return (is_named or is_there) and failed.start.listed(path) is not False

    def before_removal(self, path: str, most_bytes: int, incidents: TaskIncidents) -> None:
        """Keep up to ``most_bytes`` of the inputs at ``path``, and no more than may be saved."""
        if (status := status_of(path, follow=False)) is None:
            return
        if stat.S_ISLNK(status.st_mode):  # Only the link goes, and it may lead to a dead mount.
            with ignoring(OSError):
                self.files[path] = Kept(None, copy=os.path.join(os.path.dirname(path), os.readlink(path)))
        state, earlier = FileState.of(status), self.files.get(path)
        if stat.S_ISREG(status.st_mode) and (earlier is None or earlier.state == state):
            self.files[path] = kept = self._in_memory(path, state)
            fits = self._copied_bytes + status.st_size <= min(most_bytes, incidents.policy.limit_bytes)
            is_due = kept.data is None and fits and not is_credential_file(path)
            if is_due and (copied := incidents.saver.set_aside(path)):
                self.files[path] = Kept(state, copy=copied)
                self._copied_bytes += status.st_size

    def release(self) -> None:
        """Let go of all but stdin's data."""
        files, self.files, self.is_released = self.files, {}, True
        for kept in files.values():
            if kept.state and kept.copy:
                Path(kept.copy).unlink(missing_ok=True)

    @loaded_on_first_use
    def _named(self) -> set[str]:
        return {path for launch in self.failed.launches for path in named_paths(launch)}

    def _in_memory(self, path: str, state: FileState) -> Kept:
        if self._in_memory_bytes + state.size_bytes > _MOST_IN_MEMORY_BYTES:
            return Kept(state)
        self._in_memory_bytes += state.size_bytes
        return Kept(state, small_content(path))
