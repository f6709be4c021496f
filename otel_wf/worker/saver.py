"""Saves an incident: its manifest, and its inputs within the limits."""

import contextlib
import errno
import hashlib
import io
import itertools
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO

from otel_wf.base.quiet_files import SMALL_BYTES, open_quietly, small_content
from otel_wf.base.settings import SavePolicy
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.exit_status import shell_status
from otel_wf.incidents import manifest
from otel_wf.incidents.copying import blocks_of, disk_bytes, sha256_of
from otel_wf.incidents.from_spans import incident_of
from otel_wf.incidents.manifest import Host, Incident, InputFile, Program, write_manifest
from otel_wf.recording.files import CannotRecord, make_folder
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.redaction import Redactor
from otel_wf.redaction.files import holds_secret, is_credential_file, learn_from_file
from otel_wf.shell.launch import Stream
from otel_wf.worker.blobs import Blobs, NoRoom, work_folder
from otel_wf.worker.failed_command import FailedCommand, Kept
from otel_wf.worker.inputs import Find, Wanted
from otel_wf.worker.watchdog import STALLED, Step, Stopped, Watchdog, looked_up

# Beyond this many failures of one kind, inputs are listed and not copied.
MOST_COPIES_ALIKE = 20
_MOST_LISTED_ALIKE = 200


def incident_of_command(
    failed: FailedCommand, kept: Mapping[str, Kept], host: Host, redactor: Redactor
) -> Incident:
    """Make as much of an incident as needs no look at a file. The span must name the incident already."""
    first, *later = (manifest.redacted_launch(launch, redactor) for launch in failed.launches)
    if first.stdin.kind == "data" and first.stdin.path not in kept:
        first = first._replace(stdin=Stream("pipe"))
    # An engine gives its tools a pipe only to close it, and what its worker inherits is no input of the job.
    inherits_a_pipe = first.stdin.kind == "inherit" and failed.stdin.inode and not failed.inputs.scratch
    is_stdin_lost = inherits_a_pipe or (first.stdin.kind == "pipe" and not failed.tool)
    error, programs = failed.start_error, [Program(name) for name in failed.culprit.names]
    incident = incident_of(failed.span, failed.task, host).with_programs(programs)
    return incident._replace(
        launches=(first, *later),
        exit_status=None if failed.returncode is None else shell_status(failed.returncode),
        stderr_tail=failed.stderr.text,
        stderr_path=(failed.tool and failed.tool.stderr_path) or failed.stderr.path,
        absent_folders=(failed.launch.cwd,) if error and error.is_about_its_folder else (),
        unsaved_streams=("stdin",) if is_stdin_lost else (),
        start_error=redactor.text(error.message) if error else None,
    )


def ended_export(export: Span, incident: Incident) -> Span:
    saved = [entry.size_bytes or 0 for entry in incident.inputs if entry.stored]
    sizes = {attr.EXPORT_FILES: len(saved), attr.EXPORT_SIZE: sum(saved)}
    return export.with_attributes(sizes).ended(export.end_ns or time.time_ns())


class IncidentSaver:
    """Saves one incident of ``task``. A manifest is on disk before anything is looked at or copied."""

    def __init__(
        self, run: RunFolder, task: Span, policy: SavePolicy, redactor: Redactor, store: Store | None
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
            write_manifest(folder, _unfinished(incident._replace(inputs_known=False)))
            incident, wanted = self._find(incident, find, watchdog)
            inputs = [self._without_copy(each.entry) for each in wanted]
            if self._policy.mode == "copy" and wanted and not self._claim_copy(incident):
                inputs = inputs[:_MOST_LISTED_ALIKE]
                self._reasons[f"{MOST_COPIES_ALIKE} failures like this one have theirs saved"] = None
            elif self._policy.mode == "copy" and wanted:
                write_manifest(folder, _unfinished(incident._replace(inputs=tuple(inputs))))
                try:
                    watchdog.run(lambda step: self._copy_all(wanted, inputs, incident, step))
                except Stopped as reason:
                    self._reasons[str(reason)] = None
        except OSError as error:
            raise CannotRecord(folder, error) from error
        notes = (*incident.notes, *map(not_copied, self._reasons))
        incident = incident._replace(inputs=tuple(inputs), notes=tuple(dict.fromkeys(notes)))
        write_manifest(folder, incident := manifest.redacted_output(incident, self._redactor))
        return incident

    def set_aside(self, path: str) -> str | None:
        """Copy a file that is about to be removed, and give the copy's path if that worked."""
        copy = work_folder(self._run, self._task.span_id) / os.urandom(8).hex()

        def work(step: Step) -> str | None:
            with contextlib.suppress(NoRoom), open_quietly(path) as source:
                self._blobs().hold(blocks_of(source, step), disk_bytes(os.fstat(source.fileno())), copy)
                return str(copy)
            return None

        if not (copied := looked_up(work) if self._policy.mode == "copy" else None):
            with contextlib.suppress(OSError):
                copy.unlink()
        return copied

    def _find(self, incident: Incident, find: Find, watchdog: Watchdog) -> tuple[Incident, Sequence[Wanted]]:
        """Find the inputs. If a file system does not answer, try again with the task's own folder alone."""
        for own_only in (False, True):
            try:
                return watchdog.run(partial(find, incident, own_only))
            except Stopped as reason:
                self._reasons[str(reason)], incident = None, incident._replace(inputs_known=False)
                if str(reason) != STALLED:
                    break
        return incident, ()

    def _blobs(self) -> Blobs:
        return Blobs(self._run, self._task, self._policy.run_limit_bytes)

    def _claim_copy(self, incident: Incident) -> bool:
        """Claim one of the copies that are allowed. Workers count through files that only one can create."""
        kind = repr((incident.step, incident.exit_status, [program.name for program in incident.suspects]))
        make_folder(claims := self._run.incidents / ".alike")
        for number in range(MOST_COPIES_ALIKE):
            with contextlib.suppress(FileExistsError):
                name = f"{hashlib.sha256(kind.encode()).hexdigest()[:16]}.{number}"
                (claims / name).touch(0o600, exist_ok=False)
                return True
        return False

    def _copy_all(
        self, wanted: Sequence[Wanted], inputs: list[InputFile], incident: Incident, step: Step
    ) -> None:
        """Fill ``inputs`` in as it goes, since it may be stopped."""
        blobs = self._blobs()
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
                entry = entry._replace(stored=_stored_name(entry.path, incident.scratch))
                blobs.link(str(entry.sha256), self._run.incidents / incident.id / str(entry.stored))
            inputs[number] = entry._replace(source=inputs[number].source)

    def _store(self, wanted: Wanted, blobs: Blobs, step: Step) -> InputFile:
        entry = wanted.entry
        if is_credential_file(entry.path) or is_credential_file(entry.source or ""):
            return entry._replace(state="withheld")
        try:
            if wanted.data is not None:
                return self._store_content(entry, io.BytesIO(wanted.data), len(wanted.data), blobs, step)
            if wanted.readable is not None:
                with open_quietly(wanted.readable) as file:
                    status = os.fstat(file.fileno())
                    entry = entry._replace(size_bytes=status.st_size)
                    if status.st_size > SMALL_BYTES and status.st_size in blobs.sizes:
                        self._check_limit(status.st_size)
                        if blobs.has(digest := sha256_of(blocks_of(file, step))):
                            return entry._replace(sha256=digest)
                        file.seek(0)
                    return self._store_content(entry, file, disk_bytes(status), blobs, step)
            if wanted.file_id is None or self._engines_store is None:
                return entry._replace(state="missing") if wanted.file_id else entry
            with self._engines_store.read(wanted.file_id) as stream:
                return self._store_content(entry, stream, entry.size_bytes or 0, blobs, step)
        except NoRoom as reason:
            self._reasons[str(reason)] = None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                return entry._replace(state="missing")
            self._reasons[f"the recording's folder said: {error.strerror}"] = None
        return entry._replace(state="over_limit")

    def _store_content(
        self, entry: InputFile, content: IO[bytes], size_bytes: int, blobs: Blobs, step: Step
    ) -> InputFile:
        self._check_limit(entry.size_bytes or 0)
        head = content.read(2 * SMALL_BYTES)
        if len(head) <= SMALL_BYTES:
            entry = entry._replace(size_bytes=len(head))
            if holds_secret(self._redactor, entry.path, head):
                return entry._replace(state="withheld")
        if len(head) > SMALL_BYTES or not blobs.has(digest := sha256_of([head])):
            digest = blobs.add(itertools.chain([head], blocks_of(content, step)), size_bytes)
        self._left_bytes -= entry.size_bytes or 0
        return entry._replace(sha256=digest)

    def _check_limit(self, size_bytes: int) -> None:
        if size_bytes > self._left_bytes:
            raise NoRoom("OTEL_WF_EXPORT_LIMIT was reached")

    def _without_copy(self, entry: InputFile) -> InputFile:
        entry = entry._replace(source=entry.source and self._redactor.text(entry.source))
        return entry._replace(state="listed") if entry.state in ("copied", "restored") else entry


def _unfinished(incident: Incident) -> Incident:
    note = "The process was killed while it saved this, so inputs are at most listed."
    return incident._replace(notes=(*incident.notes, note))


def not_copied(reason: str) -> str:
    return f"Some inputs were not copied: {reason}."


def _stored_name(path: str, scratch: str | None) -> str:
    if scratch and path.startswith(scratch + "/"):
        return "inputs" + path[len(scratch) :]
    return "elsewhere" + path
