"""Gives a command a TRACEPARENT that names its span, unless the job has set one of its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from otel_wf.base.hooks import Call
from otel_wf.worker.command import Command
from otel_wf.worker.scope import TRACEPARENT

_MOST_WAIT_S = 0.1  # After that, a command may get the TRACEPARENT of one that starts beside it.
_spawning: dict[int, threading.Lock] = {}  # By process, since a fork may inherit one that is held.


@contextmanager
def traceparent_for(command: Command, popen_call: Call | None) -> Iterator[None]:
    task, value = command.task, command.span.ref.traceparent
    present = command.environment.get(TRACEPARENT)
    if not task.propagate or (task.owns_process and present and task.span.trace_id not in present):
        yield
    elif popen_call is not None and popen_call.argument("env") is not None:
        popen_call.replace("env", {**command.environment, TRACEPARENT: value})
        yield
    else:
        # A copy of os.environ would lack what C code or putenv has set, so change the variable in place.
        # os.system lasts as long as its command, and so cannot hold the lock.
        lock = _spawning.setdefault(os.getpid(), threading.Lock())
        locked = popen_call is not None and lock.acquire(timeout=_MOST_WAIT_S)
        usual = task.span.ref.traceparent if task.sets_traceparent and present else present
        try:
            _set(value, listed=present is not None)
            yield
        finally:
            _set(usual, listed=present is not None)
            if locked:
                lock.release()


def _set(value: str | None, *, listed: bool) -> None:
    """Adding a name to os.environ could break another thread that is going through it."""
    if value is None:
        os.unsetenv(TRACEPARENT)
    elif listed:
        os.environ[TRACEPARENT] = value
    else:
        os.putenv(TRACEPARENT, value)
