"""A run's store of input files, each kept once under its SHA-256. A file shows there only when whole."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from otel_wf.base.quiet_files import status_of
from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import attributes as attr
from otel_wf.incidents.copying import disk_bytes, sha256_of, written
from otel_wf.recording.files import make_folder, share_like
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span

_CLAIM = "claim-"
_CHECK_EVERY_BLOCKS = 16
_SHARE_OF_FREE_SPACE = 4


class NoRoom(Exception):
    """The message says why."""


def check_free_space(folder: Path, size_bytes: int, held_bytes: int) -> int:
    """Leave the run's jobs their room, and return what is free. Saved inputs take ``held_bytes`` already."""
    free_bytes = shutil.disk_usage(folder).free
    if (held_bytes + size_bytes) * _SHARE_OF_FREE_SPACE > free_bytes + held_bytes:
        free = format_size(free_bytes)
        raise NoRoom(f"saved inputs take at most a quarter of the free disk space, now {free}")
    return free_bytes


def work_folder(run: RunFolder, task_id: str) -> Path:
    """Give the folder for what a task holds only for a while. Whoever closes a killed task removes it."""
    return run.incidents / ".work" / task_id


def remove_work(run: RunFolder, task_id: str) -> None:
    shutil.rmtree(work_folder(run, task_id), ignore_errors=True)


class Blobs:
    def __init__(self, run: RunFolder, task: Span, limit_bytes: int) -> None:
        self._folder, self._work = run.blobs, work_folder(run, task.span_id)
        self._task, self._limit_bytes = task, limit_bytes
        make_folder(self._folder)
        make_folder(self._work)
        self._count()

    def has(self, digest: str) -> bool:
        return (self._folder / digest).exists()

    def add(self, blocks: Iterable[bytes], size_bytes: int) -> str:
        """Store content that takes ``size_bytes`` on disk, and return its hash. Raises ``NoRoom``."""
        with self._claimed(size_bytes), self._draft() as (draft, name):
            share_like(draft.fileno(), self._folder)
            digest = sha256_of(self._written(blocks, draft))
            draft.flush()
            with suppress(FileExistsError):
                if name.parent != self._work:  # Any descriptor makes Python follow the link in /proc.
                    os.link(name, self._folder / digest, src_dir_fd=0)
                elif not self.has(digest):
                    name.replace(self._folder / digest)
        return digest

    def hold(self, blocks: Iterable[bytes], size_bytes: int, path: Path) -> None:
        """Copy content within the same limits to a path of the caller's, who will remove it."""
        with self._claimed(size_bytes), path.open("xb") as target:
            for _ in self._written(blocks, target):
                pass

    @contextmanager
    def _claimed(self, size_bytes: int) -> Iterator[None]:
        """Claim room with an empty file, so that workers that fail together know of each other's copies."""
        claim = self._work / f"{_CLAIM}{size_bytes}"
        try:
            if size_bytes >= MIB:
                claim.touch(0o600)
                self._count()
                self._held_bytes -= size_bytes
            if self._held_bytes + size_bytes > self._limit_bytes:
                raise NoRoom("OTEL_WF_EXPORT_RUN_LIMIT was reached")
            left_bytes = check_free_space(self._folder, size_bytes, self._held_bytes) - size_bytes
            asked_bytes = self._task.integer(attr.REQUEST_DISK) or 0
            if size_bytes > MIB and left_bytes < asked_bytes and self._shares_a_disk():
                raise NoRoom(f"a retry needs the {format_size(asked_bytes)} of disk that the task asked for")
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

    @contextmanager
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
