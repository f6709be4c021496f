"""Starts our threads so that the process's signals behave as without them."""

from __future__ import annotations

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
