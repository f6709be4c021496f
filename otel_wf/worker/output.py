"""Keeps the end of what a task writes to its logs. It reads those files, and never touches a stream."""

import contextlib
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterable

from otel_wf.base.quiet_files import open_quietly
from otel_wf.base.units import KIB, format_size
from otel_wf.recording.journal import Output
from otel_wf.worker.usage import procfs
from otel_wf.worker.worker import Worker

MOST_BYTES, MOST_BYTES_IF_PASSED = 32 * KIB, 4 * KIB
_LONGEST_LINE = 2000
_MOST_LOGS = 16
_KEY_BEGINS = "-----BEGIN PRIVATE KEY-----\n"


class _Log:
    def __init__(self, name: str | None, offset: int) -> None:
        self.name = name  # None for the task's own stream.
        self.paths: list[str] = []  # Ways to it. One through /proc lasts only as long as its process.
        self.offset = offset
        self.unfinished = b""
        self.is_in_key = self.is_cut = False


class TaskOutput:
    """Keeps a task's last lines. ``is_engines`` tells those that an engine adds to its stream."""

    def __init__(self, worker: Worker, task_id: str, is_engines: Callable[[bytes], bool]) -> None:
        self._worker, self._task_id, self._is_engines = worker, task_id, is_engines
        self._logs: dict[int, _Log] = {}  # By inode.
        self._ignored: set[int] = set()
        self._relayed = _Log(None, 0)
        self._unread, self._unread_lock, self._passed_bytes = b"", threading.Lock(), 0
        self._lines: deque[str] = deque()
        self._count = self._size = 0
        self._last_name: str | None = None
        self._lock = threading.Lock()

    def follow(self, path: str, name: str | None, inode: int, offset: int) -> None:
        if inode not in self._ignored and (inode in self._logs or len(self._logs) < _MOST_LOGS):
            log = self._logs.setdefault(inode, _Log(name, offset))
            log.paths = [path, *(each for each in log.paths[:2] if each != path)]

    def follow_file(self, path: str) -> None:
        """Follow a log that the task makes anew, from its start."""
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                self.follow(path, path, status.st_ino, 0)

    def follows(self, inode: int) -> bool:
        return inode in self._logs

    def ignore(self, inode: int) -> None:
        """Stop following a log, since other tasks write there too."""
        self._ignored.add(inode)
        self._logs.pop(inode, None)

    def follow_stderr_of(self, pids: Iterable[int]) -> None:
        """Follow the files to which a script has sent stderr. One that is appended to counts from now."""
        for pid in pids:
            with contextlib.suppress(OSError, IndexError):
                status = os.stat(path := f"/proc/{pid}/fd/2")
                if stat.S_ISREG(status.st_mode) and status.st_ino not in self._logs:
                    flags = int((procfs.read(f"/proc/{pid}/fdinfo/2") or b"").split()[3], 8)
                    name = os.readlink(path)
                    self.follow(name, name, status.st_ino, status.st_size if flags & os.O_APPEND else 0)
                    self.follow(path, name, status.st_ino, 0)

    def add(self, content: bytes) -> None:
        """Take what has passed through a pipe of ours. This is quick, and safe in any thread."""
        with self._unread_lock:
            self._unread = (self._unread + content)[-MOST_BYTES:]
            self._passed_bytes += len(content)

    def read(self, *, last: bool = False, most_bytes: int = MOST_BYTES) -> Output | None:
        """Read the logs on, and return all the lines that are kept, if there are any."""
        if not self._lock.acquire(timeout=1):
            return None  # The sampler hangs on a log's file system.
        try:
            with self._unread_lock:
                passed, passed_bytes = self._unread[-most_bytes:], self._passed_bytes
                self._unread, self._passed_bytes = b"", 0
            self._take(self._relayed, passed, passed_bytes - len(passed), last)
            for inode, log in list(self._logs.items()):
                self._take(log, *_new_part(log, inode, most_bytes), last)
            while self._size > most_bytes:
                self._size -= len(self._lines.popleft()) + 1
            unfinished = [self._so_far(log) for log in (self._relayed, *self._logs.values())]
            kept = Output(self._task_id, self._count - len(self._lines), [*self._lines], max(unfinished))
            return kept if kept.lines or kept.unfinished else None
        finally:
            self._lock.release()

    def _take(self, log: _Log, content: bytes, skipped_bytes: int, last: bool) -> None:
        if b"\0" in content:
            return  # Data, and no log.
        log.is_cut |= skipped_bytes > 0
        lines = ((b"" if skipped_bytes else log.unfinished) + content).splitlines(keepends=True)
        if log.is_cut and lines:  # Half of a secret would not be recognised.
            log.is_cut = not lines.pop(0).endswith((b"\n", b"\r"))
        log.unfinished = lines.pop() if lines and not last and lines[-1][-1] not in b"\r\n" else b""
        if len(log.unfinished) > MOST_BYTES:
            lines.append(log.unfinished + b"\n")
            log.unfinished, log.is_cut = b"", True
        own = b"".join(line for line in lines if log.name or not self._is_engines(line))
        shown = self._redacted(log, own.decode(errors="backslashreplace")) if own.strip() else []
        if skipped_bytes:
            shown.insert(0, f"[… {format_size(skipped_bytes)} left out]")
        if shown and log.name != self._last_name:
            shown.insert(0, f"==> {self._worker.redactor.text(log.name or 'its own stream')} <==")
            self._last_name = log.name
        self._lines += shown
        self._count, self._size = self._count + len(shown), self._size + sum(len(line) + 1 for line in shown)

    def _redacted(self, log: _Log, text: str) -> list[str]:
        """Redact new lines. A key is known only by its first line, which may have come earlier."""
        start = _KEY_BEGINS if log.is_in_key else ""
        after = (start + text).rpartition("PRIVATE KEY")
        log.is_in_key = "-----BEGIN" in after[0][-40:].rpartition("\n")[2] and "-----END" not in after[2]
        lines = self._worker.redactor.text(start + text).removeprefix(start).split("\n")
        # A progress bar draws each state over the one before.
        latest = (line.rstrip("\r").rpartition("\r")[2] for line in (lines if lines[-1] else lines[:-1]))
        return [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…" for line in latest]

    def _so_far(self, log: _Log) -> str:
        """Give a line that has no end yet, without its last word, which may be half of a secret."""
        words = log.unfinished.rpartition(b" ")[0][:_LONGEST_LINE].decode(errors="backslashreplace")
        return self._worker.redactor.text(words) if words and not log.is_in_key else ""


def _new_part(log: _Log, inode: int, most_bytes: int) -> tuple[bytes, int]:
    """Read what is new in a log, and say how many bytes before that were skipped."""
    for path in log.paths:
        with contextlib.suppress(OSError):
            if (status := os.stat(path)).st_ino != inode:
                continue
            if status.st_size == log.offset:
                break
            before = log.offset if status.st_size > log.offset else 0  # Otherwise it was emptied.
            with open_quietly(path) as file:
                start = file.seek(max(before, status.st_size - most_bytes))
                content = file.read(most_bytes)
            log.offset = start + len(content)
            return content, start - before
    return b"", 0
