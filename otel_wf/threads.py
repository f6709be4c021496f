"""Lets our threads live beside a job's signals and forks."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable


def start_thread(target: Callable[[], None], name: str) -> threading.Thread:
    """A thread that takes no signals: one that a job blocks or waits for must not land here."""
    thread = threading.Thread(target=target, name=f"otel-wf {name}", daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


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
