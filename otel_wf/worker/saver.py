"""Saves an incident: its manifest, and its inputs within the limits."""

import contextlib
import errno
import hashlib
import io
import itertools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO

from otel_wf.base.quiet_files import SMALL_BYTES, open_quietly, small_content
from otel_wf.base.settings import SavePolicy
from otel_wf.conventions import attributes as attr
from otel_wf.incidents.copying import NoRoom, Room, blocks_of, disk_bytes, sha256_of
from otel_wf.incidents.manifest import Incident, InputFile, redacted_output, write_manifest
from otel_wf.recording.files import CannotRecord, make_folder
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.redaction import Redactor
from otel_wf.redaction.files import holds_secret, is_credential_file, learn_from_file
from otel_wf.worker.blobs import Blobs
from otel_wf.worker.inputs import Found, Wanted
from otel_wf.worker.watchdog import STALLED, Stopped, Watchdog

# Beyond this many failures of one kind, inputs are listed and not copied.
MOST_COPIES_ALIKE = 20
_MOST_LISTED_ALIKE = 200
_UNFINISHED = "The process was killed while it saved this, so inputs are at most listed."
# Given the function to call at each step, and whether to keep to the task's own folder.
Find = Callable[[Callable[[], None], bool], tuple[Incident, Found]]


def ended_export(export: Span, incident: Incident) -> Span:
    saved = [entry.size_bytes or 0 for entry in incident.inputs if entry.stored]
    sizes = {attr.EXPORT_FILES: len(saved), attr.EXPORT_SIZE: sum(saved)}
    return export.with_attributes(sizes).ended(export.end_ns or time.time_ns())


class IncidentSaver:
    """Saves one incident of ``task``. A manifest is on disk before anything is looked at or copied."""

    def __init__(
        self,
        run: RunFolder,
        task: Span,
        policy: SavePolicy,
        redactor: Redactor,
        store: Store | None,
    ) -> None:
        self._run = run
        self._task = task
        self._policy = policy
        self._redactor = redactor
        self._engines_store = store
        self._left_bytes = policy.limit_bytes
        self._reasons: dict[str, None] = {}  # Why some inputs were not copied.

    def save(self, incident: Incident, find: Find, watchdog: Watchdog) -> Incident:
        folder = self._run.incidents / incident.id
        try:
            make_folder(folder)
            write_manifest(
                folder, replace(incident, inputs_known=False, notes=(*incident.notes, _UNFINISHED))
            )
            incident, wanted = self._find(incident, find, watchdog)
            inputs = [self._without_copy(each.entry) for each in wanted]
            if self._policy.mode == "copy" and wanted and not self._claim_copy(incident):
                inputs = inputs[:_MOST_LISTED_ALIKE]
                self._reasons[f"{MOST_COPIES_ALIKE} failures like this one have theirs saved"] = None
            elif self._policy.mode == "copy" and wanted:
                write_manifest(
                    folder, replace(incident, inputs=tuple(inputs), notes=(*incident.notes, _UNFINISHED))
                )
                try:
                    watchdog.run(lambda step: self._copy_all(wanted, inputs, incident, step))
                except Stopped as reason:
                    self._reasons[str(reason)] = None
        except OSError as error:
            raise CannotRecord(folder, error) from error
        notes = (*incident.notes, *map(not_copied, self._reasons))
        incident = replace(incident, inputs=tuple(inputs), notes=tuple(dict.fromkeys(notes)))
        write_manifest(folder, incident := redacted_output(incident, self._redactor))
        return incident

    def _find(self, incident: Incident, find: Find, watchdog: Watchdog) -> tuple[Incident, Sequence[Wanted]]:
        answers: list[tuple[Incident, Found]] = []
        for own_only in (False, True):
            try:
                watchdog.run(lambda step: answers.append(find(step, own_only)))  # noqa: B023
                break
            except Stopped as reason:
                self._reasons[str(reason)] = None
                if str(reason) != STALLED:
                    break
        incident, found = answers[-1] if answers else (incident, Found(()))
        described = replace(
            incident,
            folders=tuple(found.folders),
            outputs=tuple(found.outputs),
            absent_folders=(*incident.absent_folders, *found.absent_folders),
            partial_folders=(*incident.partial_folders, *found.partial_folders),
            read_only_folders=(*incident.read_only_folders, *found.read_only_folders),
            unsaved_streams=(*incident.unsaved_streams, *found.pipes),
            notes=(*incident.notes, *found.notes),
            inputs_known=not self._reasons and incident.inputs_known,
        )
        return described, found.inputs

    def _claim_copy(self, incident: Incident) -> bool:
        """Workers count through files that only one of them can create."""
        kind = repr((incident.step, incident.exit_status, [program.name for program in incident.suspects]))
        make_folder(claims := self._run.incidents / ".alike")
        for number in range(MOST_COPIES_ALIKE):
            with contextlib.suppress(FileExistsError):
                name = f"{hashlib.sha256(kind.encode()).hexdigest()[:16]}.{number}"
                (claims / name).touch(0o600, exist_ok=False)
                return True
        return False

    def _copy_all(
        self, wanted: Sequence[Wanted], inputs: list[InputFile], incident: Incident, step: Callable[[], None]
    ) -> None:
        """Fills ``inputs`` in as it goes, since it may be stopped."""
        blobs = Blobs(self._run, self._task.span_id, self._policy.run_limit_bytes, room_of(self._task))
        # Small files first, in case one of them holds a secret that another repeats.
        for each in wanted:
            step()
            if each.file_id is None:
                content = small_content(each.readable) if each.readable else each.data
                learn_from_file(self._redactor, each.entry.path, content or b"")
        for number, each in enumerate(wanted):
            step()
            entry = self._store(each, blobs, step)
            if entry.sha256 is not None:
                entry = replace(entry, stored=_stored_name(entry.path, incident.scratch))
                blobs.link(str(entry.sha256), self._run.incidents / incident.id / str(entry.stored))
            inputs[number] = replace(entry, source=inputs[number].source)

    def _store(self, wanted: Wanted, blobs: Blobs, step: Callable[[], None]) -> InputFile:
        entry = wanted.entry
        if is_credential_file(entry.path) or is_credential_file(entry.source or ""):
            return replace(entry, state="withheld")
        try:
            if wanted.data is not None:
                return self._store_content(entry, io.BytesIO(wanted.data), len(wanted.data), blobs, step)
            if wanted.readable is not None:
                with open_quietly(wanted.readable) as file:
                    status = os.fstat(file.fileno())
                    entry = replace(entry, size_bytes=status.st_size)
                    if status.st_size > SMALL_BYTES and blobs.may_have(status.st_size):
                        self._check_limit(status.st_size)
                        if blobs.has(digest := sha256_of(blocks_of(file, step))):
                            return replace(entry, sha256=digest)
                        file.seek(0)
                    return self._store_content(entry, file, disk_bytes(status), blobs, step)
            if wanted.file_id is None or self._engines_store is None:
                return replace(entry, state="missing") if wanted.file_id else entry
            with self._engines_store.read(wanted.file_id) as stream:
                return self._store_content(entry, stream, entry.size_bytes or 0, blobs, step)
        except NoRoom as reason:
            self._reasons[str(reason)] = None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                return replace(entry, state="missing")
            self._reasons[f"the recording's folder said: {error.strerror}"] = None
        return replace(entry, state="over_limit")

    def _store_content(
        self, entry: InputFile, content: IO[bytes], size_bytes: int, blobs: Blobs, step: Callable[[], None]
    ) -> InputFile:
        self._check_limit(entry.size_bytes or 0)
        head = content.read(2 * SMALL_BYTES)
        if len(head) <= SMALL_BYTES:
            entry = replace(entry, size_bytes=len(head))
            if holds_secret(self._redactor, entry.path, head):
                return replace(entry, state="withheld")
        if len(head) > SMALL_BYTES or not blobs.has(digest := sha256_of([head])):
            digest = blobs.add(itertools.chain([head], blocks_of(content, step)), size_bytes)
        self._left_bytes -= entry.size_bytes or 0
        return replace(entry, sha256=digest)

    def _check_limit(self, size_bytes: int) -> None:
        if size_bytes > self._left_bytes:
            raise NoRoom("OTEL_WF_EXPORT_LIMIT was reached")

    def _without_copy(self, entry: InputFile) -> InputFile:
        entry = replace(entry, source=entry.source and self._redactor.text(entry.source))
        return replace(entry, state="listed") if entry.state in ("copied", "restored") else entry


def not_copied(reason: str) -> str:
    return f"Some inputs were not copied: {reason}."


def room_of(task: Span) -> Room:
    return Room(task.text(attr.TASK_FOLDER), task.integer(attr.REQUEST_DISK) or 0)


def _stored_name(path: str, scratch: str | None) -> str:
    if scratch and path.startswith(scratch + "/"):
        return "inputs" + path[len(scratch) :]
    return "elsewhere" + path
