"""Ends a run with the program that ran it, which can still fail after the last job, as in saving outputs."""

from __future__ import annotations

import atexit
import dis
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from otel_wf.base.guard import guard
from otel_wf.base.threads import Thread

# A program that is still going this long after it has left the engine has turned to other work.
PATIENCE_S = 10.0
_waiting: list[RunnerExit] = []


class RunnerExit:
    """Calls ``conclude`` once: with the error that ends this program, or with None.

    Python tells no exit handler its status, so the program's outermost frame is traced for how it ends.
    """

    def __init__(self, conclude: Callable[[BaseException | None], None]) -> None:
        self._conclude = conclude
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._concluded = threading.Event()
        self._raised: BaseException | None = None
        self._fatal: BaseException | None = None
        _waiting.append(self)
        atexit.register(self.conclude)

    def watch(self) -> None:
        """The program has left the engine."""
        if threading.current_thread() is not threading.main_thread() or sys.gettrace() is not None:
            return self.conclude()  # A debugger keeps its trace function.
        frame = sys._getframe()
        while frame.f_back is not None:
            frame = frame.f_back
        frame.f_trace, frame.f_trace_lines = self._trace_outermost, False
        sys.settrace(self._trace_nothing_else)
        Thread(lambda: None if self._concluded.wait(PATIENCE_S) else self.conclude())
        return None

    def conclude(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock, guard("ending the run"):
            if not self._concluded.is_set():
                self._concluded.set()
                _waiting.remove(self)
                self._conclude(self._fatal)
        if sys.gettrace() == self._trace_nothing_else:
            sys.settrace(None)

    def _trace_nothing_else(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._concluded.is_set() or os.getpid() != self._pid:
            sys.settrace(None)

    def _trace_outermost(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            self._raised = argument[1]
        elif event == "return" and not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN"):
            is_clean = isinstance(self._raised, SystemExit) and not self._raised.code
            self._fatal = None if is_clean else self._raised
        return self._trace_outermost


def conclude_all() -> None:
    """Before the program starts another run, or stops recording."""
    for waiting in list(_waiting):
        waiting.conclude()
