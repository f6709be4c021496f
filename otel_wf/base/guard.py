"""The one guard behind "never harm the run": our own failures are contained, logged once and counted."""

import os
import sys
from collections import Counter
from types import TracebackType

from otel_wf.base.errors import StopRun, UserError
from otel_wf.base.text import for_terminal

# Read at import, since a job may clear its environment. The test suite sets it.
_STRICT = os.environ.get("OTEL_WF_STRICT") == "1"
_warned: set[str] = set()
contained: Counter[str] = Counter()


def say(message: str) -> None:
    """Write to stderr without the logging module, whose configuration is the workflow's."""
    try:
        sys.stderr.write("".join(f"otel-wf: {line}\n" for line in for_terminal(message).splitlines()))
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError):
        pass  # The process closed its stderr, and that is its business.


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        say(f"warning: {message}")


class guard:
    """Surrounds our own work, never the user's call. ``activity`` completes "failed while ..."."""

    __slots__ = ("activity",)

    def __init__(self, activity: str) -> None:
        self.activity = activity

    def __enter__(self) -> None:
        return None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception) or isinstance(error, StopRun):
            return False
        if not isinstance(error, UserError) and _raised_by_signal_handler(trace):
            return False
        if _STRICT and not isinstance(error, UserError):
            return False
        contained[self.activity] += 1
        if isinstance(error, UserError):
            warn_once(type(error).__name__, str(error))
        else:
            # Only the type is shown: the message could quote a secret.
            warn_once(
                self.activity,
                f"failed while {self.activity} ({type(error).__name__}). The workflow goes on, but some "
                "telemetry is missing. OTEL_WF_STRICT=1 raises such errors, for a bug report.",
            )
        return True


class ignoring:
    """Suppresses these errors, unless the job's own signal handler raised one, as an alarm's TimeoutError."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        return isinstance(error, self._kinds) and not _raised_by_signal_handler(trace)


def reraise_if_from_job(error: BaseException) -> None:
    """Raise a caught error again if it is the job's, as an alarm's TimeoutError (an OSError) is."""
    if _raised_by_signal_handler(error.__traceback__):
        raise error


def _raised_by_signal_handler(trace: TracebackType | None) -> bool:
    """True if the job's own signal handler, such as an alarm's, raised it inside our code.

    A handler, of whatever kind, is known by its argument: the frame that it interrupted.
    """
    while trace is not None and (inner := trace.tb_next) is not None:
        for value in inner.tb_frame.f_locals.values():
            if any(each is trace.tb_frame for each in (value if type(value) is tuple else (value,))):
                return True
        trace = inner
    return False
