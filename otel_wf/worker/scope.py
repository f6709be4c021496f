"""What a task's commands need to know of it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from otel_wf.conventions import attributes as attr
from otel_wf.recording import journal
from otel_wf.recording.span import Span, Value
from otel_wf.worker.files import TaskFiles
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.cgroup import CgroupMeter
from otel_wf.worker.usage.task_meter import TaskMeter
from otel_wf.worker.worker import Worker

if TYPE_CHECKING:
    from otel_wf.worker.tool import Tool


class TaskScope:
    """``scratch`` is a folder that is the task's alone. A task that does not own the process shares it with
    other tasks, and has only its commands' usage.
    """

    def __init__(
        self, worker: Worker, span: Span, scratch: str | None, owns_process: bool, measured_pid: int | None
    ) -> None:
        self.worker = worker
        self.span = span
        self.scratch = scratch
        self.owns_process = owns_process
        self.files = TaskFiles(span, worker)
        self.tool: Tool | None = None  # Set by an engine while it runs a command that it has prepared.
        self.commands_begun = 0
        self.last_success_ns = 0  # When the latest command to pass began, or the pipe that it is in.
        self.in_fork = False  # Or in another child process, whose commands are the task's too.
        self.has_children = False
        self.was_stopped = False  # By its engine, for no fault of its own, so it needs no incident.
        self.monitor: tuple[str, ...] | None = None  # What the engine loops on in its tools' containers.
        # Whether another task may have written to the same stderr since that time.
        self.has_neighbours: Callable[[int], bool]
        self.relays_stderr = False  # Its commands get a stderr of their own, in place of the process's.
        self.is_engines_line: Callable[[bytes], bool] = lambda line: False  # In the task's own stream.
        self.own_words: Sequence[str] = ()  # Names of files that no other task has.
        # The IDs and sizes of stored files that the task was given. Asked only if it fails.
        self.unread_inputs: Callable[[], Mapping[str, int | None]] = dict
        self.activity: dict[str, Value] = {}  # Whether it works, and if not, what it waits on.
        self.may_idle = span.flag(attr.IS_SERVICE)  # Waiting for others is its work.
        self.on_idle: Callable[[Span], None] = lambda mark: worker.write(journal.Final(mark), at_once=True)
        self.held_up_ns = 0  # By our work on its failures.
        self._thread = threading.get_ident()
        first = not (worker.tasks_begun or worker.shares_history)
        # With other tasks, or with the leader if that runs in a scheduler's job.
        is_shared = not (owns_process and worker.assignment.scheduled)
        cgroup = CgroupMeter(worker.cgroup, first_task=first, is_shared=is_shared)
        if owns_process and not first:
            procfs.reset_high_water(measured_pid or os.getpid())
        self.meter = TaskMeter(scratch, cgroup, commands_only=not owns_process, other_pid=measured_pid)
        self.meter.worker_log = worker.log_path if owns_process else None

    @contextmanager
    def work_on_a_failure(self) -> Iterator[None]:
        """Keep what otel-wf does meanwhile out of the task's usage, and count how long it holds that up."""
        start_ns = time.time_ns()
        with system.excluded_from_usage():
            yield
        self.held_up_ns += time.time_ns() - start_ns if threading.get_ident() == self._thread else 0
