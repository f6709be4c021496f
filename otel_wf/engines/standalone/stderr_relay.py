"""Passes a command's stderr on through a pipe of our own, so that its end can be kept.

That stands in only for a pipe. A file is read back afterwards, and a terminal is left to the command, since
a pager looks for its keyboard there.
"""

import contextlib
import os
import select
import stat
import threading
from collections.abc import Callable

from otel_wf.base.quiet_files import TAIL_BYTES
from otel_wf.base.threads import Thread

_BLOCK_BYTES = 2**16
# A pipe holds no more, so the rest comes from a process that the command left behind.
_MOST_LEFT_BYTES = 2**20


class StderrRelay:
    """Passes a command's stderr on, and keeps its end. Give Popen ``streams``, then call ``start``."""

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._ours, self._theirs = os.pipe()
        self.tail = b""
        self._on_output = on_output
        # Two ways to one place would mix the order of lines.
        self.streams = dict.fromkeys(("stderr", "stdout") if _is_same(1, 2) else ("stderr",), self._theirs)
        self._is_open = True
        self._lock = threading.Lock()

    @staticmethod
    def is_unnoticed() -> bool:
        with contextlib.suppress(OSError):
            return stat.S_ISFIFO(os.fstat(2).st_mode) and os.get_blocking(2)
        return False

    def start(self) -> None:
        os.close(self._theirs)
        Thread(self._work)

    def finish(self) -> None:
        with self._lock:
            passed_bytes = 0
            while self._is_open and passed_bytes < _MOST_LEFT_BYTES and _is_ready(self._ours, 0):
                passed_bytes += self._pass_on()
            if self._is_open:  # A process that outlives the command must still be able to write.
                self._is_open = False
                _hand_over(self._ours)

    def _work(self) -> None:
        while self._is_open:
            _is_ready(self._ours, None)
            with self._lock:
                if self._is_open and _is_ready(self._ours, 0):
                    self._pass_on()

    def _pass_on(self) -> int:
        try:
            block = rest = os.read(self._ours, _BLOCK_BYTES)
            self.tail = (self.tail + block)[-TAIL_BYTES:]
            self._on_output(block)
            while rest:
                rest = rest[os.write(2, rest) :]
        except OSError:  # The reader has left, which the command now learns too.
            block = b""
        if not block:
            self._is_open = False
            os.close(self._ours)
        return len(block)


def _hand_over(descriptor: int) -> None:
    """Leave a ``cat`` to drain the pipe. Popen would record it as one of the task's commands."""
    moves = [(os.POSIX_SPAWN_DUP2, descriptor, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    script = "exec 3<&0; cat <&3 2>/dev/null &"
    os.waitpid(
        os.posix_spawn("/bin/sh", ["sh", "-c", script], os.environ, file_actions=moves, setsigmask=()), 0
    )


def _is_ready(descriptor: int, timeout_s: float | None) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(timeout_s))


def _is_same(first: int, second: int) -> bool:
    try:
        return os.path.sameopenfile(first, second)
    except OSError:
        return False
