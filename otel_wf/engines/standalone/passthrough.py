"""Runs a command so that, to its caller, it seems to have been run directly."""

import atexit
import ctypes
import os
import resource
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import NoReturn

from otel_wf.diagnosis.exit_status import shell_status
from otel_wf.engines.standalone.ignored_signals import ignored_by_caller
from otel_wf.worker.usage import procfs

_FORWARDED = frozenset(
    signal.Signals[f"SIG{name}"]
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "ABRT", "XCPU", "URG", "WINCH")
)
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SI_KERNEL = 0x80
_PR_SET_PDEATHSIG = 1


class Passthrough:
    """Holds signals for the command from the moment that it is made."""

    def __init__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
        # If SIGCHLD were ignored, the command's status would be lost.
        self._on_child = signal.signal(signal.SIGCHLD, lambda *_: None)
        self._prctl = getattr(ctypes.CDLL(None), "prctl", None)
        self._ignored = ignored_by_caller()
        _undo_locale_coercion()

    def run(self, words: Sequence[str], on_interrupt: Callable[[], None] = lambda: None) -> int:
        """Return the status, as Popen gives it. Raises OSError if the command cannot be started."""
        early = signal.sigpending() & _FORWARDED
        process = subprocess.Popen(_as_execvp(words), close_fds=False, preexec_fn=self._set_up_child)
        while not _has_exited(process):
            number, from_terminal = _next_signal()
            if number in _INTERRUPTS and signal.getsignal(number) is not signal.SIG_IGN:
                on_interrupt()
            # A terminal signals its whole foreground group, so the command has had that one.
            if number != signal.SIGCHLD and (not from_terminal or number in early):
                os.kill(process.pid, number)
            early.discard(number)
        return process.wait()

    def _set_up_child(self) -> None:
        if self._prctl is not None:  # SIGKILL cannot be forwarded, so the kernel is asked to.
            self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        signal.signal(signal.SIGCHLD, self._on_child)
        for number in self._ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def exit_like(returncode: int) -> NoReturn:
    """End with this status, or of this signal."""
    atexit._run_exitfuncs()
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the command's.
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-returncode})
        signal.raise_signal(-returncode)
    os._exit(shell_status(returncode))  # Taking the interpreter apart would only cost time.


def _has_exited(process: subprocess.Popen[bytes]) -> bool:
    """True if the process has ended. It is not reaped, since its output must be passed on first."""
    if not hasattr(os, "waitid"):
        return process.poll() is not None
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _next_signal() -> tuple[int, bool]:
    awaited = {*_FORWARDED, signal.SIGCHLD}
    if not hasattr(signal, "sigwaitinfo"):
        return signal.sigwait(awaited), False
    info = signal.sigwaitinfo(awaited)
    return info.si_signo, info.si_code == _SI_KERNEL and info.si_signo in (signal.SIGINT, signal.SIGQUIT)


def _as_execvp(words: Sequence[str]) -> list[str]:
    """Give a script with no ``#!`` to sh, as shells and ``env`` do. Popen would refuse it."""
    path = shutil.which(words[0])
    try:
        with open(path if path and os.path.isfile(path) else "", "rb") as file:
            start = file.read(80)
    except OSError:
        return list(words)
    return list(words) if start.startswith(b"#!") or b"\0" in start else ["/bin/sh", str(path), *words[1:]]


def _undo_locale_coercion() -> None:
    """Undo the LC_CTYPE that Python sets in the C locale, which would change how tools treat bytes."""
    if given := procfs.read("/proc/self/environ"):
        os.environ.pop("LC_CTYPE", None)
        for entry in given.split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                os.environb[b"LC_CTYPE"] = entry.partition(b"=")[2]
