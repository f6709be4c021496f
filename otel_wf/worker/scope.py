"""What a task's commands need to know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from otel_wf.recording.span import Span
from otel_wf.worker.files import TaskFiles
from otel_wf.worker.usage.cgroup import CgroupMeter
from otel_wf.worker.usage.task_meter import TaskMeter
from otel_wf.worker.worker import Worker

if TYPE_CHECKING:
    from otel_wf.worker.tool import Tool

TRACEPARENT = "TRACEPARENT"


class TaskScope:
    """``scratch`` is a folder that is the task's alone. A task that does not own the process shares it with
    other tasks, and has only its commands' usage. Without ``propagate``, commands get no TRACEPARENT.
    """

    def __init__(
        self,
        worker: Worker,
        span: Span,
        scratch: str | None,
        owns_process: bool,
        propagate: bool,
        measured_pid: int | None,
    ) -> None:
        self.worker = worker
        self.span = span
        self.scratch = scratch
        self.owns_process = owns_process
        self.propagate = propagate
        self.sets_traceparent = False
        self.files = TaskFiles(span, worker)
        self.tool: Tool | None = None  # Set by an engine while it runs a command that it has prepared.
        self.commands_begun = 0
        self.in_fork = False  # Or in another child process, whose commands are the task's too.
        self.has_children = False
        self.was_stopped = False  # By its engine, for no fault of its own, so it needs no incident.
        self.monitor: tuple[str, ...] | None = (
            None  # What the engine runs in a loop in its tools' containers.
        )
        # Whether another task may have written to the same stderr since that time.
        self.has_neighbours: Callable[[int], bool] = lambda since_ns: False
        self.relays_stderr = False  # Its commands get a stderr of their own, in place of the process's.
        self.is_engines_line: Callable[[bytes], bool] = lambda line: False  # In the task's own stream.
        self.own_words: Sequence[str] = ()  # Names of files that no other task has.
        # The IDs and sizes of stored files that the task was given. Asked only if it fails.
        self.unread_inputs: Callable[[], Mapping[str, int | None]] = dict
        first = not (worker.tasks_begun or worker.shares_history)
        # With other tasks, or with the leader if that runs in a scheduler's job.
        is_shared = not (owns_process and worker.assignment.scheduled)
        cgroup = CgroupMeter(worker.cgroup, first_task=first, is_shared=is_shared)
        self.meter = TaskMeter(
            scratch,
            worker.log_path,
            cgroup,
            first_task=first,
            commands_only=not owns_process,
            other_pid=measured_pid,
        )
