"""Saves an incident: its manifest, and its inputs within the limits."""

from __future__ import annotations

import hashlib
import os
import shlex
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.conventions import spans as kinds
from otel_wf.incidents.blobs import Blobs, NoRoom
from otel_wf.incidents.inputs import Found, Wanted
from otel_wf.incidents.manifest import Host, Incident, InputFile, write_manifest
from otel_wf.recording.files import CannotRecord
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span
from otel_wf.recording.usage import Usage
from otel_wf.redaction import Redactor, is_credential_file
from otel_wf.settings import ExportPolicy

# Beyond this many failures of one kind, inputs are listed and not copied.
MOST_COPIES_ALIKE = 20
_MOST_LISTED_ALIKE = 200
_MOST_BYTES_SEARCHED_FOR_SECRETS = 2**20
_LIMITS = (
    "Some inputs were not copied: OTEL_WF_EXPORT_LIMIT or OTEL_WF_EXPORT_RUN_LIMIT was reached, or only a "
    "tenth of the disk was left."
)
Fetch = Callable[[str, Path], None]


def incident_of(failed: Span, task: Span, host: Host) -> Incident:
    """What the spans say. The caller adds how the command was started."""
    return Incident(
        id=os.urandom(4).hex(),
        run_id=task.text(attr.RUN_ID) or "",
        workflow=task.text(attr.WORKFLOW) or "",
        step=task.text(attr.STEP) or task.name,
        task_name=task.name,
        time_ns=failed.end_ns or time.time_ns(),
        host=host,
        cause=failed.text(attr.CAUSE) or causes.UNKNOWN,
        scratch=task.text(attr.TASK_FOLDER),
        job_id=task.text(attr.JOB_STORE_ID),
        job_store=task.text(attr.JOB_STORE),
        trace_id=failed.trace_id,
        span_id=failed.span_id,
        signal=failed.text(attr.SIGNAL),
        exception=failed.text(attr.EXCEPTION_STACKTRACE),
        usage=Usage.of(failed),
    )


def linked_to_export(
    failed: Span, task: Span, incident: Incident, run: RunFolder, start_ns: int
) -> tuple[Span, Span]:
    """The failed span with its way to the incident, and the export's own span."""
    folder = run.incidents / incident.id
    replay: str | None
    if incident.launches:
        replay = shlex.join(["otel-wf", "replay", str(folder)])
    else:
        replay = (
            shlex.join(["otel-wf", "debug-job", incident.job_store, str(folder)])
            if incident.job_store
            else None
        )
    facts = {attr.INCIDENT_ID: incident.id, attr.INCIDENT_URI: folder.as_uri(), attr.INCIDENT_REPLAY: replay}
    saved = [entry.size_bytes or 0 for entry in incident.inputs if entry.stored]
    sizes = {attr.EXPORT_FILES: len(saved), attr.EXPORT_SIZE: sum(saved)}
    export = task.child(kinds.EXPORT, "export inputs", start_ns, {**facts, **sizes}).ended(time.time_ns())
    return failed.with_attributes(facts).with_link(export.ref, kinds.EXPORTED_BY), export


class Exporter:
    def __init__(self, run: RunFolder, policy: ExportPolicy, redactor: Redactor, fetch: Fetch | None) -> None:
        self._run = run
        self._policy = policy
        self._redactor = redactor
        self._fetch = fetch

    def save(self, incident: Incident, found: Found) -> Incident:
        folder = self._run.incidents / incident.id
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            blobs = Blobs(self._run.blobs, self._policy.run_limit_bytes)
            notes = [*incident.notes, *found.notes]
            copies = self._policy.mode == "copy"
            if copies and found.inputs and not self._claim_copy(incident):
                copies = False
                found = found._replace(inputs=found.inputs[:_MOST_LISTED_ALIKE])
                notes.append(
                    f"Inputs are only listed, and at most {_MOST_LISTED_ALIKE}: "
                    f"{MOST_COPIES_ALIKE} failures like this one have theirs saved."
                )
        except OSError as error:
            raise CannotRecord(folder, error) from error
        inputs, room_bytes = [], self._policy.limit_bytes
        for wanted in found.inputs:
            entry = self._store(wanted, blobs, room_bytes) if copies else _without_copy(wanted.entry)
            if entry.sha256 is not None:
                entry = replace(entry, stored=_stored_name(entry.path, incident.scratch))
                blobs.link(str(entry.sha256), folder / str(entry.stored))
                room_bytes -= entry.size_bytes or 0
            inputs.append(replace(entry, source=entry.source and self._redactor.text(entry.source)))
        if any(entry.state == "over_limit" for entry in inputs):
            notes.append(_LIMITS)
        incident = replace(
            incident,
            inputs=tuple(inputs),
            folders=tuple(found.folders),
            outputs=tuple(found.outputs),
            absent_folders=(*incident.absent_folders, *found.absent_folders),
            partial_folders=(*incident.partial_folders, *found.partial_folders),
            unsaved_streams=(*incident.unsaved_streams, *found.pipes),
            notes=tuple(dict.fromkeys(notes)),
        )
        write_manifest(folder, incident)
        return incident

    def _claim_copy(self, incident: Incident) -> bool:
        """Workers count through files that only one of them can create."""
        kind = repr((incident.step, incident.cause, incident.program and incident.program.name))
        claims = self._run.incidents / ".alike"
        claims.mkdir(exist_ok=True)
        for number in range(MOST_COPIES_ALIKE):
            try:
                (claims / f"{hashlib.sha256(kind.encode()).hexdigest()[:16]}.{number}").touch(exist_ok=False)
            except FileExistsError:
                continue
            return True
        return False

    def _store(self, wanted: Wanted, blobs: Blobs, room_bytes: int) -> InputFile:
        entry = wanted.entry
        if is_credential_file(entry.path) or is_credential_file(os.path.realpath(entry.path)):
            return replace(entry, state="withheld")
        if (entry.size_bytes or 0) > room_bytes:
            return replace(entry, state="over_limit")
        try:
            if wanted.readable is not None:
                return self._store_file(entry, Path(wanted.readable), blobs, room_bytes)
            if wanted.data is None and (wanted.file_id is None or self._fetch is None):
                return replace(entry, state="missing") if wanted.file_id else entry
            with tempfile.TemporaryDirectory(prefix=".", dir=self._run.incidents) as holding:
                path = Path(holding, "file")
                if wanted.data is not None:
                    path.write_bytes(wanted.data)
                elif self._fetch is not None and wanted.file_id is not None:
                    blobs.check_disk(entry.size_bytes or 0)
                    self._fetch(wanted.file_id, path)
                return self._store_file(entry, path, blobs, room_bytes)
        except NoRoom:
            return replace(entry, state="over_limit")
        except OSError:
            return replace(entry, state="missing")

    def _store_file(self, entry: InputFile, path: Path, blobs: Blobs, room_bytes: int) -> InputFile:
        entry = replace(entry, size_bytes=(size_bytes := path.stat().st_size))
        if size_bytes > room_bytes:
            raise NoRoom
        if size_bytes <= _MOST_BYTES_SEARCHED_FOR_SECRETS and self._redactor.holds_secret(path.read_bytes()):
            return replace(entry, state="withheld")
        return replace(entry, sha256=blobs.add_file(path))


def _without_copy(entry: InputFile) -> InputFile:
    return replace(entry, state="listed") if entry.state in ("copied", "restored") else entry


def _stored_name(path: str, scratch: str | None) -> str:
    if scratch and path.startswith(scratch + "/"):
        return "inputs" + path[len(scratch) :]
    return "elsewhere" + path
