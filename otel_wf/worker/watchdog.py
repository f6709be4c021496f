"""Looks at and copies a job's files in a thread, so that a dead mount or a long copy cannot hold the job."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from otel_wf.base.threads import Thread
from otel_wf.worker.usage import system

STALL_S = 8.0
_LOOK_EVERY_S = 0.05
_LAST_BLOCK_S = 0.4
# By these a user, a scheduler or a job's own alarm asks for an end.
_ENDING = {signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "USR2", "XCPU", "ALRM")}
INTERRUPTED = "a signal ended the copy"
STALLED = f"a file system gave no answer for {STALL_S:.0f} s"
_stops = _stopping = 0
Step = Callable[[], None]  # Work calls it now and then, to show that it goes on and to be stopped.
Result = TypeVar("Result")


class Stopped(Exception):
    """The message says why."""


@contextmanager
def copies_stopped() -> Iterator[None]:
    """End all copies of this process that are under way, or begin within the block."""
    global _stops, _stopping
    _stops, _stopping = _stops + 1, _stopping + 1
    try:
        yield
    finally:
        _stopping -= 1


class Watchdog:
    """While entered, holds the signals that ask for an end, so that the caller can finish its record."""

    def __enter__(self) -> "Watchdog":
        self._stops = _stops
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        return self

    def __exit__(self, *exception: object) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def run(self, work: Callable[[Step], Result]) -> Result:
        """Do the work in a thread and wait for it. Raise ``Stopped`` if it stalls or an end is asked for."""
        results: list[Result] = []
        errors: list[Exception] = []
        stepped_s, stopped = time.monotonic(), False

        def step() -> None:
            nonlocal stepped_s
            stepped_s = time.monotonic()
            if stopped:
                raise Stopped

        def guarded() -> None:
            try:
                with system.excluded_from_usage():
                    results.append(work(step))
            except Exception as error:
                errors.append(error)

        thread = Thread(guarded)
        try:
            while not thread.join(_LOOK_EVERY_S):
                if _stopping or _stops != self._stops or signal.sigpending() & _ENDING:
                    raise Stopped(INTERRUPTED)
                if time.monotonic() - stepped_s > STALL_S:
                    raise Stopped(STALLED)
        finally:
            stopped = True
            thread.join(_LAST_BLOCK_S)
        if errors:
            raise errors.pop()
        return results[0]


def looked_up(work: Callable[[Step], Result]) -> Result | None:
    """Do the work under a watchdog, and give None if a file system refuses or does not answer."""
    with Watchdog() as watchdog:
        try:
            return watchdog.run(work)
        except (Stopped, OSError):
            return None
