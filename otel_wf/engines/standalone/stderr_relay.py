"""Passes a command's stderr on through a pipe or a terminal of our own, so that its end can be kept.

A pipe stands in only for a pipe, and a terminal for a terminal. A file is read back afterwards instead.
"""

import contextlib
import fcntl
import os
import select
import stat
import termios
import threading
from collections.abc import Callable

from otel_wf.base.quiet_files import TAIL_BYTES
from otel_wf.base.threads import Thread

_BLOCK_BYTES = 2**16
_MOST_LEFT_BYTES = (
    2**20
)  # A pipe holds no more, so the rest comes from a process that the command left behind.


class StderrRelay:
    """``streams`` are Popen's arguments. Call ``start`` once the command runs, and ``finish`` at its end."""

    def __init__(self, ours: int, theirs: int) -> None:
        self.tail = b""
        self.on_output: Callable[[bytes], None] = lambda block: None
        # Two ways to one place would mix the order of lines.
        self.streams = dict.fromkeys(("stderr", "stdout") if _is_same(1, 2) else ("stderr",), theirs)
        self._ours, self._theirs = ours, theirs
        self._is_open = True
        self._lock = threading.Lock()

    @staticmethod
    def if_unnoticed() -> "StderrRelay | None":
        with contextlib.suppress(OSError, termios.error):
            if stat.S_ISFIFO(os.fstat(2).st_mode) and os.get_blocking(2):
                return StderrRelay(*os.pipe())
            # A pager or a shell that is typed at looks for its keyboard behind stderr.
            if os.isatty(2) and not (_is_same(0, 2) and _is_same(1, 2)):
                relay = StderrRelay(*os.openpty())
                modes = termios.tcgetattr(2)
                modes[1] &= ~termios.OPOST  # The real terminal does that.
                termios.tcsetattr(relay._theirs, termios.TCSANOW, modes)
                relay.resize()
                return relay
        return None

    def resize(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._ours, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))

    def start(self) -> None:
        os.close(self._theirs)
        Thread(self._work)

    def finish(self) -> bytes:
        with self._lock:
            passed_bytes = 0
            while self._is_open and passed_bytes < _MOST_LEFT_BYTES and _is_ready(self._ours, 0):
                passed_bytes += self._pass_on()
            if self._is_open:  # A process that outlives the command must still be able to write.
                self._is_open = False
                _hand_over(self._ours)
        return self.tail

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
            self.on_output(block)
            while rest:
                rest = rest[os.write(2, rest) :]
        except OSError:  # A terminal's end, or the reader has left, which the command now learns too.
            block = b""
        if not block:
            self._is_open = False
            os.close(self._ours)
        return len(block)


def _hand_over(descriptor: int) -> None:
    """Not through Popen, since this is no command of the task."""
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
