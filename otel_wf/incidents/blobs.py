"""A run's store of input files, each kept once under its SHA-256."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from otel_wf.incidents.host import sha256_of


class NoRoom(Exception):
    pass


class Blobs:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_bytes
        self._used_bytes: int | None = None
        folder.mkdir(mode=0o700, exist_ok=True)

    def add_file(self, source: str | Path) -> str:
        """Returns the content's hash. Hashing first spares the copy of a file that is here already."""
        size_bytes = os.path.getsize(source)
        if size_bytes < 2**20 or size_bytes in self._sizes():
            digest = sha256_of(source)
            if (self._folder / digest).exists():
                return digest
        with self._reserved(size_bytes) as draft:
            with open(source, "rb") as reader, draft.open("r+b") as writer:
                shutil.copyfileobj(reader, writer, 2**20)
                writer.truncate()
            return self._keep(draft)

    def check_disk(self, size_bytes: int) -> None:
        disk = shutil.disk_usage(self._folder)
        if disk.free - size_bytes < disk.total / 10:
            raise NoRoom

    @contextmanager
    def _reserved(self, size_bytes: int) -> Iterator[Path]:
        """A file of its final size, so that workers that fail together see each other's claims."""
        draft = self._folder / f".{os.urandom(8).hex()}"
        try:
            with draft.open("wb") as file:
                file.truncate(size_bytes)
            self.check_disk(size_bytes)
            if self._used_bytes is None or size_bytes >= 2**20:
                self._used_bytes = sum(self._sizes()) - size_bytes
            if self._used_bytes + size_bytes > self._limit_bytes:
                raise NoRoom
            self._used_bytes += size_bytes
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _keep(self, draft: Path) -> str:
        digest = sha256_of(draft)
        if not (self._folder / digest).exists():
            draft.chmod(0o400)
            draft.replace(self._folder / digest)
        return digest

    def link(self, digest: str, path: Path) -> None:
        """A hard link, so that the incident is whole wherever it is moved."""
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(self._folder / digest, path)
        except OSError:
            path.symlink_to(os.path.relpath(self._folder / digest, path.parent))

    def _sizes(self) -> Iterator[int]:
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry.stat().st_size
