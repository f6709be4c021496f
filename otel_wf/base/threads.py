"""Lets our threads live beside a job's signals and forks."""

import _signal  # type: ignore[import-not-found]  # signal would try to make an enum of each number.
import _thread
import os
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from otel_wf.base import address_space

Value = TypeVar("Value")
_locks: "dict[tuple[int, str], threading.RLock]" = {}


def lock_for(purpose: str) -> "threading.RLock":
    """Give this process's lock for a purpose. A fork gets its own, since it may inherit one that is held."""
    return _locks.setdefault((os.getpid(), purpose), threading.RLock())


class Thread:
    """Starts when it is made. It takes no signals: one that a job blocks or waits for must not land here.

    The threading module does not know of it, so a job that joins or counts all its threads is not affected.
    """

    def __init__(self, target: Callable[[], None]) -> None:
        self._ended, started = threading.Event(), threading.Event()

        def run() -> None:
            started.set()
            try:
                target()
            finally:
                self._ended.set()

        with address_space.accounted():
            mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
            try:  # The call that blocks them may yet run a job's handler, which may raise.
                _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
                _thread.start_new_thread(run, ())
            finally:
                _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
            started.wait()

    def join(self, timeout_s: float | None = None) -> bool:
        """Wait for it, and return True if it has ended."""
        return self._ended.wait(timeout_s)


class _NoFork:
    """Surrounds our lazy imports. A fork in the middle of one would inherit a module lock, and hang on it."""

    _MOST_WAIT_S = 5

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._forkers: set[int] = set()
        os.register_at_fork(before=self._hold, after_in_parent=self._let_go, after_in_child=self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _hold(self) -> None:
        if self._lock.acquire(timeout=self._MOST_WAIT_S):
            self._forkers.add(threading.get_ident())

    def _let_go(self) -> None:
        if threading.get_ident() in self._forkers:
            self._forkers.remove(threading.get_ident())
            self._lock.release()

    def _renew(self) -> None:
        self._lock, self._forkers = threading.RLock(), set()


no_fork = _NoFork()


class loaded_on_first_use(cached_property[Value]):
    """A cached property that imports. No fork comes in between, which would inherit its locks while held."""

    def __get__(self, instance: Any, owner: Any = None) -> Value:  # type: ignore[override]
        with no_fork:
            value: Value = super().__get__(instance, owner)
        return value
