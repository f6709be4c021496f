"""The one place where an exit status and a signal are turned into each other."""

import signal

from otel_wf.base.text import signal_name
from otel_wf.conventions.causes import CRASH_SIGNALS

TIMED_OUT, NOT_RUNNABLE, NOT_FOUND = 124, 126, 127
_SIGNAL_BASE = 128
# A tool's status of 128+N is more likely its own choice than any other signal.
_LIKELY = (*CRASH_SIGNALS, "SIGKILL", "SIGTERM", "SIGPIPE", "SIGXCPU", "SIGXFSZ")


def shell_status(returncode: int) -> int:
    """Turn Popen's status, which is -N for signal N, into a shell's."""
    return _SIGNAL_BASE - returncode if returncode < 0 else returncode


def signal_in(returncode: int | None) -> str | None:
    """Name the signal in a scheduler's or a shell's status, where 128+N means signal N."""
    number = shell_status(returncode or 0) - _SIGNAL_BASE
    return signal_name(number) if 0 < number < (signal.NSIG if (returncode or 0) < 0 else 32) else None


def relayed_signal(exit_code: int | None) -> str | None:
    """Name the signal that an exit status may be passing on from another program."""
    return name if (name := signal_in(exit_code)) in _LIKELY else None
