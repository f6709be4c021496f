"""Writing and reading files in ways that are safe on NFS and Lustre: no locks, one writer each."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.guard import reraise_if_from_job


class CannotRecord(UserError):
    """The recording folder is read-only, full or gone."""

    def __init__(self, path: str | Path, error: OSError) -> None:
        super().__init__(
            f"cannot write {path}: {error.strerror}. The workflow goes on, but telemetry is lost until "
            "that is mended. Set OTEL_WF_DIR to a writable folder with free space."
        )


def make_folder(path: Path) -> bool:
    """Make a folder, private unless the one above is shared with a group. False if it was there."""
    if not path.parent.is_dir():
        make_folder(path.parent)
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700)
        if _is_shared(path.parent):
            path.chmod(0o2750)
        return True
    return False


def share_like(descriptor: int, folder: str | Path) -> None:
    """Let the group read a new file, if it may read the file's folder. A strict umask must not undo that."""
    if _is_shared(folder):
        os.fchmod(descriptor, stat.S_IMODE(os.fstat(descriptor).st_mode) | stat.S_IRGRP)


def append(path: str | Path, content: bytes, *, as_lines: bool = True) -> None:
    """Append and close, since a job may close a kept descriptor, and NFS flushes on close."""
    unwritten = content
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            size = os.fstat(descriptor).st_size
            if not size:
                share_like(descriptor, os.path.dirname(path))
            elif as_lines and os.pread(descriptor, 1, size - 1) != b"\n":
                unwritten = b"\n" + content  # Keep a torn line from spoiling this one.
            while unwritten:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
        finally:
            os.close(descriptor)
    except OSError as error:
        reraise_if_from_job(error)
        raise CannotRecord(path, error) from error


def replace_file(path: Path, content: bytes, *, only_if_new: bool = False) -> bool:
    """Write a file so that readers see the old or the new, never a mixture. True if it was written."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            share_like(file.fileno(), path.parent)
            file.write(content)
        if only_if_new:
            with contextlib.suppress(OSError):
                os.link(draft, path)
                return True
            if path.exists():
                return False
        os.replace(draft, path)  # Also on a file system without hard links.
        return True
    except OSError as error:
        raise CannotRecord(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def whole_lines(path: Path, offset: int = 0) -> Iterator[bytes]:
    """Read the lines from ``offset`` on. An unfinished last line is left for the next reading."""
    try:
        with path.open("rb", buffering=2**20) as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n"):
                    yield line
    except FileNotFoundError:
        return  # A journal goes away when it has been folded.


def _is_shared(folder: str | Path) -> bool:
    wanted = stat.S_ISGID | stat.S_IRGRP
    return os.stat(folder).st_mode & wanted == wanted
