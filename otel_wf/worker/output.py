"""Keeps the end of what a task writes to its logs. It reads those files, and never touches a stream."""

from __future__ import annotations

import os
import stat
import threading
from collections import deque
from typing import TYPE_CHECKING

from otel_wf.base.guard import ignoring
from otel_wf.base.quiet_files import open_quietly, status_of
from otel_wf.base.units import KIB, format_size
from otel_wf.recording import journal
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.usage import procfs

if TYPE_CHECKING:
    from otel_wf.worker.command import Command

_MOST_BYTES, _MOST_BYTES_IF_PASSED = 32 * KIB, 4 * KIB
_LONGEST_LINE = 2000
_MOST_LOGS = 16
_KEY_BEGINS = "-----BEGIN PRIVATE KEY-----\n"


class _Log:
    def __init__(self, name: str | None, offset: int, *paths: str) -> None:
        self.name = name  # None for the task's own stream.
        self.paths = paths  # Ways to it. One through /proc lasts only as long as its process.
        self.offset = offset
        self.unfinished = b""
        self.is_in_key = self.is_cut = False


class TaskOutput:
    def __init__(self, task: TaskScope) -> None:
        self._task = task
        self._logs: dict[int, _Log] = {}  # By inode.
        self._relayed = _Log(None, 0)
        self._unread, self._unread_lock, self._passed_bytes = b"", threading.Lock(), 0
        self._lines: deque[str] = deque()
        self._count = self._size = 0
        self._last_name: str | None = None
        self._lock = threading.Lock()
        self._published: journal.Output | None = None
        self._buffered: Command | None = None  # A tool whose stderr is in a file without a name.
        own = status_of(path := f"/proc/{task.meter.pid}/fd/2")
        self._own_inode = own.st_ino if own else 0  # It is followed from now on, or never.
        if own and task.owns_process and stat.S_ISREG(own.st_mode):
            self._logs[own.st_ino] = _Log(None, own.st_size, path)

    def follow(self, command: Command) -> None:
        for end in (command.stderr, command.stdout):
            # A file that takes stdout holds data, unless it has no name and so is an engine's buffer.
            is_log = end is command.stderr or (command.tool and not os.path.exists(end.path or "/"))
            if end.kind == "file" and end.inode and is_log:
                name = end.path if os.path.exists(end.path or "") else None
                self._buffered = command if end is command.stderr and not name else self._buffered
                for path in filter(None, (f"/proc/self/fd/{end.descriptor}", name)):
                    self._follow(path, name, end.inode, end.offset)

    def add(self, content: bytes) -> None:
        """Take what has passed through a pipe of ours. This is quick, and safe in any thread."""
        with self._unread_lock:
            self._unread = (self._unread + content)[-_MOST_BYTES:]
            self._passed_bytes += len(content)

    def publish(self) -> None:
        """Let readers see a running task's lines, also those that its scripts have sent to files."""
        self._find_logs()
        for pid in list(self._task.meter.tree.processes):
            with ignoring(OSError, IndexError):
                status = os.stat(path := f"/proc/{pid}/fd/2")
                if stat.S_ISREG(status.st_mode) and status.st_ino not in self._logs:
                    is_appended = int(procfs.read(f"/proc/{pid}/fdinfo/2").split()[3], 8) & os.O_APPEND
                    name = os.readlink(path)
                    self._follow(name, name, status.st_ino, status.st_size if is_appended else 0)
                    self._follow(path, name, status.st_ino, 0)
        if (kept := self._read()) is not None and kept != self._published:
            self._published = kept
            self._task.worker.channel.replace_output(journal.encode(kept))

    def read_last_of_tool(self) -> None:
        """Read a tool's logs, which its engine is about to close. It may yet miss one of its outputs."""
        if (command := self._buffered) and command.tool and command.has_exited:
            command.stderr_data, self._buffered = command.stderr_tail(), None
        self._find_logs()
        self._read()

    def last(self, *, failed: bool) -> journal.Output | None:
        self._find_logs()
        return self._read(last=True, most_bytes=_MOST_BYTES if failed else _MOST_BYTES_IF_PASSED)

    def _find_logs(self) -> None:
        task = self._task
        is_exposed = not task.scratch and self._own_inode in self._logs
        if is_exposed and (task.relays_stderr or task.has_neighbours(task.span.start_ns)):
            self._logs.pop(self._own_inode, None)  # Other tasks write there too.
        for path in filter(None, (task.tool.stderr_path, *task.tool.logs) if task.tool else ()):
            if (status := status_of(path)) and stat.S_ISREG(status.st_mode):
                self._follow(path, path, status.st_ino, 0)  # The task makes these anew.

    def _follow(self, path: str, name: str | None, inode: int, offset: int) -> None:
        if inode in self._logs or (inode != self._own_inode and len(self._logs) < _MOST_LOGS):
            log = self._logs.setdefault(inode, _Log(name, offset))
            log.paths = (path, *(each for each in log.paths[:2] if each != path))

    def _read(self, *, last: bool = False, most_bytes: int = _MOST_BYTES) -> journal.Output | None:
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
            first_line = self._count - len(self._lines)
            kept = journal.Output(self._task.span.span_id, first_line, [*self._lines], max(unfinished))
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
        if len(log.unfinished) > _MOST_BYTES:
            lines.append(log.unfinished + b"\n")
            log.unfinished, log.is_cut = b"", True
        own = b"".join(line for line in lines if log.name or not self._task.is_engines_line(line))
        shown = self._redacted(log, own.decode(errors="backslashreplace")) if own.strip() else []
        if skipped_bytes:
            shown.insert(0, f"[… {format_size(skipped_bytes)} left out]")
        if shown and log.name != self._last_name:
            shown.insert(0, f"==> {self._task.worker.redactor.text(log.name or 'its own stream')} <==")
            self._last_name = log.name
        self._lines += shown
        self._count, self._size = self._count + len(shown), self._size + sum(len(line) + 1 for line in shown)

    def _redacted(self, log: _Log, text: str) -> list[str]:
        """Redact new lines. A key is known only by its first line, which may have come earlier."""
        start = _KEY_BEGINS if log.is_in_key else ""
        after = (start + text).rpartition("PRIVATE KEY")
        log.is_in_key = "-----BEGIN" in after[0][-40:].rpartition("\n")[2] and "-----END" not in after[2]
        lines = self._task.worker.redactor.text(start + text).removeprefix(start).split("\n")
        # A progress bar draws each state over the one before.
        latest = (line.rstrip("\r").rpartition("\r")[2] for line in (lines if lines[-1] else lines[:-1]))
        return [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…" for line in latest]

    def _so_far(self, log: _Log) -> str:
        """Give a line that has no end yet, without its last word, which may be half of a secret."""
        words = log.unfinished.rpartition(b" ")[0][:_LONGEST_LINE].decode(errors="backslashreplace")
        return self._task.worker.redactor.text(words) if words and not log.is_in_key else ""


def _new_part(log: _Log, inode: int, most_bytes: int) -> tuple[bytes, int]:
    """Read what is new in a log, and say how many bytes before that were skipped."""
    for path in log.paths:
        with ignoring(OSError):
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
