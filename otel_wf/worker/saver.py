"""Saves an incident: its manifest, and its inputs within the limits."""

import contextlib
import errno
import hashlib
import io
import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

from otel_wf.base.quiet_files import SMALL_BYTES, open_quietly, small_content, status_of
from otel_wf.base.settings import SavePolicy
from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.exit_status import shell_status
from otel_wf.incidents import manifest
from otel_wf.incidents.copying import blocks_of, disk_bytes, sha256_of, written
from otel_wf.incidents.from_spans import incident_of
from otel_wf.incidents.manifest import Host, Incident, InputFile, Program, write_manifest
from otel_wf.recording.files import CannotRecord, make_folder, share_like
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span
from otel_wf.recording.store import Store
from otel_wf.redaction import Redactor
from otel_wf.redaction.files import holds_secret, is_credential_file, learn_from_file
from otel_wf.shell.launch import Stream
from otel_wf.worker.failed_command import FailedCommand, Kept
from otel_wf.worker.inputs import Find, Wanted
from otel_wf.worker.watchdog import STALLED, Stopped, looked_up, signals_held, step, watched

# Beyond this many failures of one kind, inputs are listed and not copied.
MOST_COPIES_ALIKE = 20
_MOST_LISTED_ALIKE = 200
_CLAIM = "claim-"
_CHECK_EVERY_BLOCKS = 16
_SHARE_OF_FREE_SPACE = 4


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


class _NoRoom(Stopped):
    """A copy would not fit."""


def check_free_space(folder: Path, size_bytes: int, held_bytes: int) -> int:
    """Leave the run's jobs their room, and return what is free. Saved inputs take ``held_bytes`` already."""
    free_bytes = shutil.disk_usage(folder).free
    if (held_bytes + size_bytes) * _SHARE_OF_FREE_SPACE > free_bytes + held_bytes:
        free = format_size(free_bytes)
        raise _NoRoom(f"saved inputs take at most a quarter of the free disk space, now {free}")
    return free_bytes


def _work_folder(run: RunFolder, task_id: str) -> Path:
    """Give the folder for what a task holds only for a while. Whoever closes a killed task removes it."""
    return run.incidents / ".work" / task_id


def remove_work(run: RunFolder, task_id: str) -> None:
    shutil.rmtree(_work_folder(run, task_id), ignore_errors=True)


class _Blobs:
    """A run's store of input files, each kept once under its SHA-256. One shows there only when whole."""

    def __init__(self, run: RunFolder, task: Span, limit_bytes: int) -> None:
        self._folder, self._work = run.blobs, _work_folder(run, task.span_id)
        self._task, self._limit_bytes = task, limit_bytes
        make_folder(self._folder)
        make_folder(self._work)
        self._count()

    def has(self, digest: str) -> bool:
        return (self._folder / digest).exists()

    def add(self, blocks: Iterable[bytes], size_bytes: int) -> str:
        """Store content that takes ``size_bytes`` on disk, and return its hash. Raises ``_NoRoom``."""
        with self._claimed(size_bytes), self._draft() as (draft, name):
            share_like(draft.fileno(), self._folder)
            digest = sha256_of(self._written(blocks, draft))
            draft.flush()
            with contextlib.suppress(FileExistsError):
                if name.parent != self._work:  # Any descriptor makes Python follow the link in /proc.
                    os.link(name, self._folder / digest, src_dir_fd=0)
                elif not self.has(digest):
                    name.replace(self._folder / digest)
        return digest

    def hold(self, path: str, copy: Path) -> bool:
        """Copy a file within the same limits to a path of the caller's, who will remove it."""
        with self._claimed(disk_bytes(os.stat(path))), open_quietly(path) as file, copy.open("xb") as target:
            for _ in self._written(blocks_of(file, step), target):
                pass
        return True

    @contextlib.contextmanager
    def _claimed(self, size_bytes: int) -> Iterator[None]:
        """Claim room with an empty file, so that workers that fail together know of each other's copies."""
        claim = self._work / f"{_CLAIM}{size_bytes}"
        try:
            if size_bytes >= MIB:
                claim.touch(0o600)
                self._count()
                self._held_bytes -= size_bytes
            if self._held_bytes + size_bytes > self._limit_bytes:
                raise _NoRoom("OTEL_WF_EXPORT_RUN_LIMIT was reached")
            left_bytes = check_free_space(self._folder, size_bytes, self._held_bytes) - size_bytes
            asked_bytes = self._task.integer(attr.REQUEST_DISK) or 0
            if size_bytes > MIB and left_bytes < asked_bytes and self._shares_a_disk():
                raise _NoRoom(f"a retry needs the {format_size(asked_bytes)} of disk that the task asked for")
            yield
            self._held_bytes += size_bytes
        finally:
            claim.unlink(missing_ok=True)

    def _shares_a_disk(self) -> bool:
        """True unless the task's own folder is known to be on another file system."""
        scratch = self._task.text(attr.TASK_FOLDER)
        places = filter(None, map(status_of, Path(scratch or self._folder).parents))
        return scratch is None or next(places).st_dev == self._folder.stat().st_dev

    def _written(self, blocks: Iterable[bytes], target: BinaryIO) -> Iterator[bytes]:
        """Copy while watching the free space, which the run uses too, and compression misstates."""
        for number, block in enumerate(written(blocks, target), 1):
            if number % _CHECK_EVERY_BLOCKS == 0:
                check_free_space(self._folder, 0, self._held_bytes + disk_bytes(os.fstat(target.fileno())))
            yield block

    def link(self, digest: str, path: Path) -> None:
        """Make a hard link, so that the incident is whole wherever it is moved."""
        make_folder(path.parent)
        try:
            os.link(self._folder / digest, path)
        except OSError:
            path.symlink_to(os.path.relpath(self._folder / digest, path.parent))

    @contextlib.contextmanager
    def _draft(self) -> Iterator[tuple[BinaryIO, Path]]:
        """Open a file with no name, which leaves nothing after a kill. NFS has none such."""
        name = self._work / os.urandom(8).hex()
        try:
            descriptor = os.open(self._work, os.O_TMPFILE | os.O_WRONLY, 0o400)
        except (OSError, AttributeError):
            descriptor = os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o400)
        try:
            with open(descriptor, "wb") as file:
                yield file, name if name.exists() else Path(f"/proc/self/fd/{descriptor}")
        finally:
            name.unlink(missing_ok=True)

    def _count(self) -> None:
        found = list(filter(None, (status_of(f"{self._folder}/{name}") for name in os.listdir(self._folder))))
        self.sizes = {status.st_size for status in found}
        claims = (int(path.name.removeprefix(_CLAIM)) for path in self._work.parent.glob(f"*/{_CLAIM}*"))
        self._held_bytes = sum(map(disk_bytes, found)) + sum(claims)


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

    @signals_held()
    def save(self, incident: Incident, find: Find) -> Incident:
        folder = self._run.incidents / incident.id
        try:
            make_folder(folder)
            write_manifest(folder, _unfinished(incident._replace(inputs_known=False)))
            incident, wanted = self._find(incident, find)
            inputs = [self._without_copy(each.entry) for each in wanted]
            if self._policy.mode == "copy" and wanted and not self._claim_copy(incident):
                inputs = inputs[:_MOST_LISTED_ALIKE]
                self._reasons[f"{MOST_COPIES_ALIKE} failures like this one have theirs saved"] = None
            elif self._policy.mode == "copy" and wanted:
                write_manifest(folder, _unfinished(incident._replace(inputs=tuple(inputs))))
                try:
                    watched(lambda: self._copy_all(wanted, inputs, incident))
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
        copy = _work_folder(self._run, self._task.span_id) / os.urandom(8).hex()
        if self._policy.mode == "copy" and looked_up(lambda: self._blobs().hold(path, copy)):
            return str(copy)
        with contextlib.suppress(OSError):
            copy.unlink()
        return None

    def _find(self, incident: Incident, find: Find) -> tuple[Incident, Sequence[Wanted]]:
        """Find the inputs. If a file system does not answer, try again with the task's own folder alone."""
        for own_only in (False, True):
            try:
                return watched(partial(find, incident, own_only))
            except Stopped as reason:
                self._reasons[str(reason)], incident = None, incident._replace(inputs_known=False)
                if str(reason) != STALLED:
                    break
        return incident, ()

    def _blobs(self) -> _Blobs:
        return _Blobs(self._run, self._task, self._policy.run_limit_bytes)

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

    def _copy_all(self, wanted: Sequence[Wanted], inputs: list[InputFile], incident: Incident) -> None:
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
            entry = self._store(each, blobs)
            if entry.sha256 is not None:
                entry = entry._replace(stored=_stored_name(entry.path, incident.scratch))
                blobs.link(str(entry.sha256), self._run.incidents / incident.id / str(entry.stored))
            inputs[number] = entry._replace(source=inputs[number].source)

    def _store(self, wanted: Wanted, blobs: _Blobs) -> InputFile:
        entry = wanted.entry
        if is_credential_file(entry.path) or is_credential_file(entry.source or ""):
            return entry._replace(state="withheld")
        try:
            if wanted.data is not None:
                return self._store_content(entry, io.BytesIO(wanted.data), len(wanted.data), blobs)
            if wanted.readable is not None:
                with open_quietly(wanted.readable) as file:
                    status = os.fstat(file.fileno())
                    entry = entry._replace(size_bytes=status.st_size)
                    if status.st_size > SMALL_BYTES and status.st_size in blobs.sizes:
                        self._check_limit(status.st_size)
                        if blobs.has(digest := sha256_of(blocks_of(file, step))):
                            return entry._replace(sha256=digest)
                        file.seek(0)
                    return self._store_content(entry, file, disk_bytes(status), blobs)
            if wanted.file_id is None or self._engines_store is None:
                return entry._replace(state="missing") if wanted.file_id else entry
            with self._engines_store.read(wanted.file_id) as stream:
                return self._store_content(entry, stream, entry.size_bytes or 0, blobs)
        except _NoRoom as reason:
            self._reasons[str(reason)] = None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                return entry._replace(state="missing")
            self._reasons[f"the recording's folder said: {error.strerror}"] = None
        return entry._replace(state="over_limit")

    def _store_content(
        self, entry: InputFile, content: IO[bytes], size_bytes: int, blobs: _Blobs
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
            raise _NoRoom("OTEL_WF_EXPORT_LIMIT was reached")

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
