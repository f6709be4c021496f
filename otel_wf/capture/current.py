"""Which task the calling code belongs to."""

from __future__ import annotations

import os
import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING

from otel_wf.capture.seams import PATCHES

if TYPE_CHECKING:
    from otel_wf.capture.task import Task

running: list[Task] = []
_lock = threading.RLock()
_here: ContextVar[Task | None] = ContextVar("otel_wf_task", default=None)


def enter(task: Task) -> None:
    """The standard library is patched only while a task runs."""
    with _lock:
        PATCHES.apply()
        running.append(task)
        for each in running if len(running) > 1 else ():
            each.meter.share_process()
    _here.set(task)


def leave(task: Task) -> None:
    with _lock:
        running.remove(task)
        if not running:
            PATCHES.undo()
    if _here.get() is task:
        _here.set(None)


def task() -> Task | None:
    """A thread that a job starts inherits no context, so it belongs to the task that has the process."""
    here = _here.get()
    if here in running:
        return here
    owners = [task for task in running if task.owns_process]
    return owners[0] if len(owners) == 1 else None


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for task in running:
        task.continue_in_fork()


os.register_at_fork(after_in_child=_after_fork)
