"""What a task tells of itself while it runs, beside its usage: whether it works, and what it has written."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from otel_wf.base.threads import no_fork
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.span import Span, Value
from otel_wf.worker.output import MOST_BYTES, MOST_BYTES_IF_PASSED, TaskOutput
from otel_wf.worker.scope import TaskScope

if TYPE_CHECKING:
    from otel_wf.worker.command import Command
    from otel_wf.worker.usage.activity import ActivityMeter

_FIRST_LOOK_S = 0.9
_MOST_MARKERS = 10


class Progress:
    """The sampler's thread calls ``look``."""

    def __init__(self, task: TaskScope) -> None:
        self.output = TaskOutput(task.worker, task.span.span_id, lambda line: task.is_engines_line(line))
        self.may_idle = task.span.flag(attr.IS_SERVICE)  # Waiting for others is its work.
        self.on_idle: Callable[[Span], None] = self._write_marker
        self._task = task
        self._activity: ActivityMeter | None = None
        self._published: journal.Output | None = None
        self._buffered: Command | None = None  # A tool whose stderr is in a file without a name.
        self._markers = 0
        self._gpu_s = 0.0
        try:
            stderr = os.stat(path := f"/proc/{task.meter.pid}/fd/2")
        except OSError:
            self._stderr_inode = 0
        else:
            self._stderr_inode = stderr.st_ino
            if task.owns_process and os.path.isfile(path):
                self.output.follow(path, None, stderr.st_ino, stderr.st_size)
            else:
                self.output.ignore(stderr.st_ino)

    @property
    def facts(self) -> dict[str, Value]:
        return self._activity.facts if self._activity else {}

    def follow(self, command: Command) -> None:
        for end in (command.stderr, command.stdout):
            # A file that takes stdout holds data, unless it has no name and so is an engine's buffer.
            is_log = end is command.stderr or (command.tool and not os.path.exists(end.path or "/"))
            if end.kind == "file" and end.inode and is_log:
                name = end.path if os.path.exists(end.path or "") else None
                self._buffered = command if end is command.stderr and not name else self._buffered
                for path in filter(None, (f"/proc/self/fd/{end.descriptor}", name)):
                    self.output.follow(path, name, end.inode, end.offset)

    def look(self, commands: Sequence[Command]) -> None:
        """At the task's activity."""
        task, meter = self._task, self._task.meter
        if meter.elapsed_s < _FIRST_LOOK_S:
            return
        if self._activity is None:
            with no_fork:
                from otel_wf.worker.usage.activity import ActivityMeter

            self._activity = ActivityMeter(
                task.worker.assignment.stall_after_s, task.worker.redactor.arguments
            )
        was_idle, gpu_s, self._gpu_s = self._activity.is_idle, self._gpu_s, meter.gpu_s
        # An engine polls the tool that it runs, which is no work of that tool's.
        only_commands = task.tool is not None or not task.owns_process
        busy = self.may_idle or self._gpu_s > gpu_s or (only_commands and not commands)
        work = meter.work(only_commands=only_commands)
        self._activity.observe(meter.elapsed_s, meter.cpu_s, *work, busy=busy)
        if self._activity.is_idle and not was_idle and self._markers < _MOST_MARKERS:
            self._markers += 1
            place = {name: task.span.attributes.get(name) for name in (attr.HOST, attr.BATCH_JOB_ID)}
            latest = {attr.PROGRAM: commands[-1].span.name} if commands else {}
            name, now_ns = f"idle {task.span.text(attr.STEP)}", time.time_ns()
            marker = task.span.child(kinds.MARKER, name, now_ns, {**self.facts, **place, **latest})
            self.on_idle(marker.ended(now_ns))

    def publish_output(self) -> None:
        """A task that has written nothing is left alone, since its file system may be what it waits on."""
        if self._activity is not None and self._activity.has_written:
            self._find_logs()
            self.output.follow_stderr_of(self._task.meter.pids())
            if (kept := self.output.read()) is not None and kept != self._published:
                self._published = kept
                self._task.worker.channel.replace_output(journal.encode(kept))

    def read_last_of_command(self) -> None:
        """Read a tool's logs, which its engine is about to close. It may yet miss one of its outputs."""
        if (command := self._buffered) and command.tool and command.has_exited:
            command.stderr_data, self._buffered = command.stderr_tail(), None
        self._find_logs()
        self.output.read()

    def last_output(self, *, failed: bool) -> list[journal.Output]:
        self._find_logs()
        kept = self.output.read(last=True, most_bytes=MOST_BYTES if failed else MOST_BYTES_IF_PASSED)
        return [kept] if kept else []

    def _find_logs(self) -> None:
        task = self._task
        if (
            not task.scratch
            and self.output.follows(self._stderr_inode)
            and (task.relays_stderr or task.has_neighbours(task.span.start_ns))
        ):
            self.output.ignore(self._stderr_inode)
        for path in filter(None, (task.tool.stderr_path, *task.tool.logs) if task.tool else ()):
            self.output.follow_file(path)

    def _write_marker(self, marker: Span) -> None:
        self._task.worker.write(journal.Final(marker))
        self._task.worker.channel.hurry()
