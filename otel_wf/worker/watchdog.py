"""Looks at and copies a job's files in a thread, so that a dead mount or a long copy cannot hold the job."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from otel_wf.base.guard import ignoring
from otel_wf.base.threads import Thread
from otel_wf.worker.usage import system

_STALL_S = 8.0
_LOOK_EVERY_S = 0.05
_LAST_BLOCK_S = 0.4
# By these a user, a scheduler or a job's own alarm asks for an end.
_ENDING = {signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "USR2", "XCPU", "ALRM")}
_INTERRUPTED = "a signal ended the copy"
STALLED = f"a file system gave no answer for {_STALL_S:.0f} s"
_stops = _stopping = 0
_stops_before: ContextVar[int] = ContextVar("otel_wf_stops")  # When this thread began to hold signals.
_step: ContextVar[Callable[[], None]] = ContextVar("otel_wf_step")  # Of the work in this thread.
Result = TypeVar("Result")


class Stopped(Exception):
    """Work on files was given up. The message says why."""


@contextmanager
def copies_stopped() -> Iterator[None]:
    """End all copies of this process that are under way, or begin within the block."""
    global _stops, _stopping
    _stops, _stopping = _stops + 1, _stopping + 1
    try:
        yield
    finally:
        _stopping -= 1


@contextmanager
def signals_held() -> Iterator[None]:
    """Hold the signals that ask for an end, so that the caller can finish its record."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    outer = _stops_before.set(_stops_before.get(_stops))
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)  # It may run a job's handler, which may raise.
        yield
    finally:
        _stops_before.reset(outer)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def step() -> None:
    """Show that watched work goes on. If it has been given up, this raises ``Stopped``."""
    _step.get()()


@signals_held()
def watched(work: Callable[[], Result]) -> Result:
    """Do the work in a thread and wait for it. Raise ``Stopped`` if it stalls or an end is asked for."""
    results: list[Result] = []
    errors: list[Exception] = []
    stepped_s, stopped = time.monotonic(), False

    def own_step() -> None:
        nonlocal stepped_s
        stepped_s = time.monotonic()
        if stopped:
            raise Stopped

    def guarded() -> None:
        _step.set(own_step)
        try:
            with system.excluded_from_usage():
                results.append(work())
        except Exception as error:
            errors.append(error)

    thread = Thread(guarded)
    try:
        while not thread.join(_LOOK_EVERY_S):
            if _stopping or _stops != _stops_before.get() or signal.sigpending() & _ENDING:
                raise Stopped(_INTERRUPTED)
            if time.monotonic() - stepped_s > _STALL_S:
                raise Stopped(STALLED)
    finally:
        stopped = True
        thread.join(_LAST_BLOCK_S)
    if errors:
        raise errors.pop()
    return results[0]


def looked_up(work: Callable[[], Result]) -> Result | None:
    """Do watched work, and give None if a file system refuses or does not answer."""
    with ignoring(Stopped, OSError):
        return watched(work)
    return None
