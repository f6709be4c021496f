"""Notices what a task reads from and writes to Toil's file store."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from otel_wf.base.guard import guard
from otel_wf.base.hooks import Call, Steps
from otel_wf.worker.files import READ, WRITE
from otel_wf.worker.task import current_task

_thread = threading.local()  # The caching store's methods call each other.


def read_file(call: Call) -> Steps:
    file_id = call.argument("fileStoreID")
    yield from _transfer(call, READ, lambda path: (str(file_id), path, path and os.path.getsize(path)))


def write_file(call: Call) -> Steps:
    path = os.fsdecode(call.argument("localFileName"))
    yield from _transfer(call, WRITE, lambda file: (str(file or path), path, getattr(file, "size", None)))


def read_stream(call: Call) -> Steps:
    file_id = call.argument("fileStoreID")
    yield from _stream(call, READ, lambda _: (str(file_id), call.instance.getGlobalFileSize(file_id)))


def write_stream(call: Call) -> Steps:
    yield from _stream(call, WRITE, lambda opened: (str(opened[1]), opened[1].size))


def _transfer(call: Call, direction: str, describe: Callable[[Any], tuple[str, Any, int | None]]) -> Steps:
    task, start_ns = current_task(), time.time_ns()
    if task is None or getattr(_thread, "busy", False):
        return
    _thread.busy = True
    yield
    _thread.busy = False
    task.files.transferred(direction, *describe(call.result), start_ns, error=call.error)


def _stream(call: Call, direction: str, describe: Callable[[Any], tuple[str, int | None]]) -> Steps:
    task = current_task()
    if task is None or getattr(_thread, "busy", False):
        return

    @contextlib.contextmanager
    def watched(stream: Any) -> Iterator[Any]:
        start_ns = time.time_ns()
        with stream as opened:
            try:
                yield opened
            finally:
                with guard("recording a stream"):
                    file_id, size_bytes = describe(opened)
                    task.files.transferred(direction, file_id, None, size_bytes, start_ns, streamed=True)

    yield
    if call.error is None:
        call.result = watched(call.result)
