"""Where a command's standard streams lead, and the end of its stderr. Its descriptors are never touched."""

import fcntl
import os
import stat
import weakref
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any, NamedTuple

from otel_wf.base.guard import ignoring
from otel_wf.base.quiet_files import TAIL_BYTES, status_of
from otel_wf.base.threads import no_fork
from otel_wf.shell.launch import Stream, StreamKind
from otel_wf.worker.usage import procfs

_NAMED: dict[int, StreamKind] = {PIPE: "pipe", DEVNULL: "null", STDOUT: "stdout"}


class StreamEnd(NamedTuple):
    """One stream as it was when the command started."""

    kind: StreamKind
    descriptor: int | None = None
    inode: int | None = None
    path: str | None = None
    offset: int = 0
    append: bool = False

    def readable_path(self) -> str | None:
        """Give a way to the same file now. The job's descriptor still leads to a file that has no name."""
        ways = (self.path, f"/proc/self/fd/{self.descriptor}") if self.path else ()
        return next((way for way in ways if (status := status_of(way)) and status.st_ino == self.inode), None)

    @property
    def is_our_stderr(self) -> bool:
        """True if it is this process's stderr, or its stdout where that is the same file."""
        with ignoring(OSError):
            return self.descriptor in (1, 2) and os.path.sameopenfile(self.descriptor, 2)
        return False

    def for_launch(self) -> Stream:
        return (
            Stream("file", self.path, self.offset, self.append) if self.kind == "file" else Stream(self.kind)
        )


def describe(target: Any, standard: int) -> StreamEnd:
    """Say where a stream leads. ``target`` is Popen's argument for the descriptor ``standard``."""
    if isinstance(target, int) and target in _NAMED:
        return StreamEnd(_NAMED[target])
    with ignoring(OSError, ValueError, AttributeError):
        descriptor = standard if target is None else target if isinstance(target, int) else target.fileno()
        status = os.fstat(descriptor)
        if stat.S_ISFIFO(status.st_mode) or (target is None and stat.S_ISSOCK(status.st_mode)):
            return StreamEnd("inherit" if target is None else "pipe", descriptor, status.st_ino)
        if not stat.S_ISREG(status.st_mode):
            return StreamEnd("inherit" if target is None or os.isatty(descriptor) else "null", descriptor)
        append = bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)
        offset = status.st_size if append else os.lseek(descriptor, 0, os.SEEK_CUR)
        kind: StreamKind = "inherit" if descriptor in (1, 2) and standard != 0 else "file"
        return StreamEnd(kind, descriptor, status.st_ino, _path_of(descriptor, target), offset, append)
    return StreamEnd("inherit")  # Popen will object, if there is anything to object to.


class PipeTail:
    """Keeps the end of what the job reads from a pipe, and can peek at what it has not read."""

    def __init__(self, pipe: Any) -> None:
        self.seen = b""
        buffered = getattr(pipe, "buffer", pipe)
        raw = getattr(buffered, "raw", buffered)
        # Weak, or the read end would stay open and turn a writer's SIGPIPE into a hang.
        self._raw = reference = weakref.ref(raw)
        read_into, read_all = type(raw).readinto, type(raw).readall

        def readinto(buffer: Any) -> Any:
            count = read_into(reference(), buffer)
            if count:
                self.add(memoryview(buffer).cast("B")[:count][-TAIL_BYTES:].tobytes())
            return count

        def readall() -> Any:
            data = read_all(reference())
            self.add(data or b"")
            return data

        raw.readinto, raw.readall = readinto, readall

    def add(self, data: bytes) -> None:
        self.seen = (self.seen + data[-TAIL_BYTES:])[-TAIL_BYTES:]

    def tail(self) -> bytes:
        raw = self._raw()
        return (self.seen + (b"" if raw is None or raw.closed else _peek(raw.fileno())))[-TAIL_BYTES:]


def _path_of(descriptor: int, target: Any) -> str | None:
    if path := procfs.stream_of("self", descriptor):
        return path.removesuffix(" (deleted)")
    return os.path.abspath(name) if isinstance(name := getattr(target, "name", None), str) else None


def _peek(descriptor: int) -> bytes:
    """tee(2) copies a pipe's content without consuming it."""
    with no_fork:
        import ctypes

    tee = getattr(ctypes.CDLL(None), "tee", None)
    if tee is None:
        return b""
    read_end, write_end = os.pipe()
    try:
        count = tee(descriptor, write_end, ctypes.c_size_t(65536), os.SPLICE_F_NONBLOCK)
        return os.read(read_end, count) if count > 0 else b""
    finally:
        os.close(read_end)
        os.close(write_end)
