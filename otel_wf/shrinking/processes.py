"""Calls functions in processes of their own, which can be ended with all that they started.

pysam is called there too, since the record that crashes an htslib tool may crash it.
"""

import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

import psutil

from otel_wf.base.errors import UserError
from otel_wf.base.text import signal_name

_Result = TypeVar("_Result")


class TooSlow(Exception):
    """The function had not returned when its time was up."""


def in_processes(functions: Sequence[Callable[[], _Result]], end_s: float) -> list[_Result | Exception]:
    """Call all at once, until ``time.monotonic()`` is ``end_s``. An exception takes its result's place."""
    context = multiprocessing.get_context("fork")
    results: list[_Result | Exception] = [TooSlow()] * len(functions)
    processes, waiting = [], dict[Any, int]()
    try:
        for number, function in enumerate(functions):
            receiving, sending = context.Pipe(duplex=False)
            with sending:
                process = context.Process(target=_answer, args=(function, sending))
                process.start()
            processes.append(process)
            waiting[receiving] = number
        while waiting and (left_s := end_s - time.monotonic()) > 0:
            for ready in cast(list[Connection], wait(list(waiting), min(left_s, 3600))):
                number = waiting.pop(ready)
                try:
                    results[number] = ready.recv()
                except EOFError:
                    processes[number].join()
                    how = signal_name(abs(processes[number].exitcode or 0))
                    results[number] = UserError(f"a process of otel-wf died of {how}")
    finally:
        for process in processes:
            _end_tree(process)
    return results


def _answer(function: Callable[[], object], sending: Connection) -> None:
    os.setsid()  # Ctrl-C is for the parent, which knows what to keep.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with open(os.devnull, "r+b") as nothing:
        for descriptor in range(3):
            os.dup2(nothing.fileno(), descriptor)
    try:
        sending.send(function())
    except Exception as error:
        sending.send(error)
    time.sleep(60)  # While it lives, what it started can be found.


def _end_tree(process: Any) -> None:
    if process.is_alive():
        for each in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                each.kill()
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # Those whose parent has gone.
        process.kill()
    process.join()
