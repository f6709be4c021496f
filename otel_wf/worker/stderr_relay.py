"""Gives a command a stderr of its own and passes that on, so that its end can be kept."""

import fcntl
import os
import select
import termios
import threading
import time
from collections.abc import Callable

from otel_wf.base.quiet_files import TAIL_BYTES
from otel_wf.base.threads import Thread

_BLOCK_BYTES = 2**16
# A pipe holds no more, so the rest comes from a process that the command left behind.
_MOST_LEFT_BYTES = 2**20
_LAST_WORDS_S = 0.1  # The tee in `2> >(tee log >&2)` ends a moment after its shell.


class StderrRelay:
    """Passes a command's stderr on, and keeps its end. Give Popen ``descriptor``, then call ``start``.

    A terminal is replaced by another, so that the command still draws its progress. All else gets a pipe.
    """

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._ours, self.descriptor = _terminal_like(2) if os.isatty(2) else os.pipe()
        self.tail = b""
        self._on_output = on_output
        self._is_open = True
        self._lock = threading.Lock()

    def start(self) -> None:
        os.close(self.descriptor)
        Thread(self._work)

    def finish(self) -> None:
        """Pass on all that the command wrote, so that it comes before whatever its caller says next."""
        with self._lock:
            passed_bytes, deadline_s = 0, time.monotonic() + _LAST_WORDS_S
            while self._is_open and passed_bytes < _MOST_LEFT_BYTES:
                if not _is_ready(self._ours, select.POLLIN, max(0, deadline_s - time.monotonic())):
                    break
                passed_bytes += self._pass_on()
            if self._is_open:  # A process that outlives the command must still be able to write.
                self._is_open = False
                _hand_over(self._ours)

    def _work(self) -> None:
        while self._is_open:
            _is_ready(self._ours, select.POLLIN, None)
            with self._lock:
                if self._is_open and _is_ready(self._ours, select.POLLIN, 0):
                    self._pass_on()
        with self._lock:
            os.close(self._ours)

    def _pass_on(self) -> int:
        try:
            block = os.read(self._ours, _BLOCK_BYTES)
            self.tail = (self.tail + block)[-TAIL_BYTES:]
            self._on_output(block)
            _write(block)
        except OSError:  # A terminal's writers have left, or our reader has, as the command now learns.
            block = b""
        self._is_open = bool(block)
        return len(block)


def _write(block: bytes) -> None:
    """Write to our stderr. A full disk or a closed terminal loses the text, but must not end the command."""
    while block:
        try:
            block = block[os.write(2, block) :]
        except BlockingIOError:
            _is_ready(2, select.POLLOUT, None)
        except BrokenPipeError:
            raise
        except OSError:
            return


def _terminal_like(real: int) -> tuple[int, int]:
    """Open a terminal of the same size that leaves line ends to the real one."""
    size, modes = fcntl.ioctl(real, termios.TIOCGWINSZ, bytes(8)), termios.tcgetattr(real)
    modes[1] &= ~termios.OPOST
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, size)
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


def _hand_over(descriptor: int) -> None:
    """Leave a ``cat`` to drain the stream. Popen would record it as one of the task's commands."""
    moves = [(os.POSIX_SPAWN_DUP2, descriptor, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    script = "exec 3<&0; cat <&3 2>/dev/null &"
    shell = os.posix_spawn("/bin/sh", ["sh", "-c", script], os.environ, file_actions=moves, setsigmask=())
    os.waitpid(shell, 0)


def _is_ready(descriptor: int, event: int, timeout_s: float | None) -> bool:
    poll = select.poll()
    poll.register(descriptor, event)
    return bool(poll.poll(timeout_s and timeout_s * 1000))
