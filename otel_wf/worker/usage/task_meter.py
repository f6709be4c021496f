"""The usage of one task: its worker, its commands, and whatever they start."""

from __future__ import annotations

import os
import resource
import threading
import time
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from otel_wf.base.threads import no_fork
from otel_wf.base.units import MIB
from otel_wf.recording.usage import CurvePoint, Usage
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.cgroup import CgroupMeter
from otel_wf.worker.usage.disk import DiskMeter
from otel_wf.worker.usage.memory import Peak, Sharing
from otel_wf.worker.usage.process import Process
from otel_wf.worker.usage.totals import UNKNOWN_TOTALS, Totals, max_rss_bytes
from otel_wf.worker.usage.tree import ProcessTree

# A task that starts no command and ends within a second needs none of these.
if TYPE_CHECKING:
    from otel_wf.worker.usage.command_meter import CommandMeter
    from otel_wf.worker.usage.gpu import GpuMeter
    from otel_wf.worker.usage.outsiders import ContainerFinder, DaemonFinder

_SEARCH_EVERY_S = 1.0
_COMMANDS_ONLY = "only its commands are measured, since other tasks share the process"
_CHILDREN_LOST = "CPU and IO: the job ignores SIGCHLD, so the kernel keeps no totals of its commands"
_WITHOUT_PROCFS = "no /proc: shared pages are counted in each process, and IO is unknown"


class TaskMeter:
    """Measures a task. With ``commands_only`` it shares its process, and has only its commands' usage."""

    def __init__(
        self,
        scratch: str | None,
        worker_log: str | None,
        cgroup: CgroupMeter,
        *,
        first_task: bool,
        commands_only: bool,
        other_pid: int | None = None,
    ) -> None:
        self.pid = other_pid or os.getpid()  # The process that does the work.
        self.note: str | None = None
        self._others = [other_pid] if other_pid else []
        self.commands: list[CommandMeter] = []
        self.disk = DiskMeter(scratch)
        self.peak = Peak()
        self.lock = threading.RLock()
        self.span_ids: set[str] = set()  # Of its commands, by which their daemons are known.
        self._worker_log = None if commands_only else worker_log
        self._commands_only = commands_only or bool(other_pid)
        self._overlapped = self._children_lost = False
        self._container_note: str | None = None
        self._container_unseen = False
        self._gpu: GpuMeter | None = None
        self._cgroup = cgroup
        self._tree = ProcessTree(with_worker=not self._commands_only)
        self._sharing = Sharing(self.pid)
        self._points: list[CurvePoint] = []
        self._totals = self._waited_for = Totals()
        self._unsampled_bytes = 0
        if not first_task and not commands_only:
            procfs.reset_high_water(self.pid)
        self._children_rss_bytes = max_rss_bytes(resource.getrusage(resource.RUSAGE_CHILDREN))
        self._started_s = self._searched_s = time.monotonic()
        self._baseline: Totals | None = None
        self.sample()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started_s

    @property
    def cpu_s(self) -> float | None:
        return None if self._unknowable() or self._children_lost else self._totals.as_usage().cpu_s

    @property
    def gpu_s(self) -> float:
        return self._gpu.busy_s if self._gpu else 0.0

    @property
    def watches_container(self) -> bool:
        return any(command.container for command in self.commands)

    @cached_property
    def _daemons(self) -> DaemonFinder:
        with no_fork:
            from otel_wf.worker.usage.outsiders import DaemonFinder

        return DaemonFinder(self._worker_log, self.span_ids, self.elapsed_s)

    @cached_property
    def _containers(self) -> ContainerFinder:
        with no_fork:
            from otel_wf.worker.usage.outsiders import ContainerFinder

        return ContainerFinder()

    def share_process(self) -> None:
        """Another task has begun in this process, so the process's figures are no longer this task's."""
        self._overlapped = not self._commands_only

    def lose_children(self) -> None:
        """Mark the totals as unknown, since with SIGCHLD ignored the kernel throws a child's away."""
        self._children_lost = True

    def search(self) -> None:
        """Do the slow chores in the sampler's thread. The job's threads never wait for them."""
        for command in list(self.commands):
            if command.container and command.pid is None and system.HAS_PROCFS:
                command.pid = self._containers.find(*command.container)
                if command.pid is not None:
                    self._tree.adopt(command.pid)
        if time.monotonic() - self._searched_s >= _SEARCH_EVERY_S:
            self._searched_s = time.monotonic()
            self.find_daemons()
            if self._gpu is None:
                with no_fork:
                    from otel_wf.worker.usage.gpu import GpuMeter

                self._gpu = GpuMeter()
            self._gpu.measure(self._tree.processes, self.elapsed_s)
        self.disk.measure_in_background()

    def find_daemons(self) -> None:
        # A search reads every process, which an engine's many brief tasks in one process should not pay for.
        is_due = not self._commands_only or (self.span_ids and self.elapsed_s >= _SEARCH_EVERY_S)
        if system.HAS_PROCFS and is_due:
            for pid in self._daemons.find(self._tree.processes):
                self._tree.adopt(pid)

    def sample(self, *, last: bool = False) -> None:
        with self.lock:
            now_s, commands = self.elapsed_s, list(self.commands)
            clean = system.totals_are_clean()
            waited_for = self._waited_for if self._commands_only else system.own_totals()
            tops = (c.pid for c in commands if self._commands_only and c.pid and not c.container)
            self._tree.refresh([*self._others, *tops])
            totals = waited_for.plus(self._tree.unwaited_totals())
            holdings = self._sharing.holdings(self._tree.processes.values())
            highest = self.peak.observe(holdings, now_s, ignore_earlier=self._baseline is None)
            self._baseline = self._baseline or totals
            if last or (clean and system.totals_are_clean()):
                self._totals = totals.minus(self._baseline).at_least(self._totals)
            for command in commands:
                if command.pid is None and not command.container:
                    command.pid = self._unclaimed_child()
                if command.pid and (tree := self._tree.below(command.pid)):
                    command.observe(tree, holdings, now_s)
            used = self._totals.as_usage()
            memory_bytes, self._unsampled_bytes = max(highest, self._unsampled_bytes) or None, 0
            disk_bytes = self.disk.take_recent_bytes()
            totals_now = used.cpu_s, used.read_bytes, used.written_bytes
            self._points.append(CurvePoint(round(now_s, 3), memory_bytes, disk_bytes, *totals_now))

    def command_ended(self, command: CommandMeter, max_rss: int | None, worker_bytes: int) -> None:
        """``max_rss`` is the kernel's mark for its largest process; ``worker_bytes`` was held all along."""
        with self.lock:
            if command in self.commands:
                self.commands.remove(command)
            command.exits.collect(release=True)
            if command.container:
                if not self._container_unseen:
                    self._container_note, self._container_unseen = command.usage().note, command.pid is None
                return
            self._waited_for = self._waited_for.plus(command.totals)
            if max_rss:
                beside = 0 if self._commands_only else max(0, worker_bytes - (command.file_bytes or 2 * MIB))
                self.peak.raise_to(max_rss + beside)
                self._unsampled_bytes = max(self._unsampled_bytes, max_rss + beside)

    def finish(self) -> None:
        self.disk.measure_last()
        # Covers children that were not commands, such as those of multiprocessing.
        children_bytes = max_rss_bytes(resource.getrusage(resource.RUSAGE_CHILDREN))
        if not self._commands_only and children_bytes > max(
            self._children_rss_bytes, system.high_water_bytes()
        ):
            self.peak.raise_to(children_bytes)
        self.sample(last=True)

    def take_points(self) -> list[CurvePoint]:
        with self.lock:
            points, self._points = self._points, []
        return [] if self._unknowable() else points

    def pids(self) -> list[int]:
        return list(self._tree.processes)

    def work(self, *, only_commands: bool) -> tuple[Totals, list[Process]]:
        """Give the totals by which to judge whether the task works, and the processes behind them."""
        with self.lock:
            processes = list(self._tree.processes.values())
            if self._unknowable() or any(c.container and c.pid is None for c in self.commands):
                return UNKNOWN_TOTALS, processes
            if not only_commands:
                return self._totals, processes
            others = {os.getpid(), *(p.pid for c in self.commands for p in self._tree.below(c.monitor or 0))}
            processes = [process for process in processes if process.pid not in others]
            return reduce(Totals.plus, (process.totals for process in processes), Totals()), processes

    def usage(self, *, running: bool = False) -> Usage:
        if reason := self._unknowable():
            return Usage(peak_disk_bytes=self.disk.peak_bytes, note=reason)
        notes = (
            self._container_note,
            self.disk.note,
            self._children_lost and _CHILDREN_LOST,
            self._commands_only and not self._others and _COMMANDS_ONLY,
            self.note,
            not system.HAS_PROCFS and _WITHOUT_PROCFS,
        )
        return (Usage() if self._children_lost else self._totals.as_usage())._replace(
            peak_memory_bytes=self.peak.peak_bytes,
            mean_memory_bytes=self.peak.mean_bytes,
            last_memory_bytes=self.peak.last_bytes if running else None,
            peak_rss_bytes=self.peak.peak_rss_bytes,
            cgroup_peak_bytes=self._cgroup.peak_bytes(),
            oom_kills=self._cgroup.oom_kills(),
            peak_disk_bytes=self.disk.peak_bytes,
            gpu_peak_memory_bytes=self._gpu.peak_bytes if self._gpu else None,
            gpu_percent=self._gpu.mean_percent if self._gpu else None,
            note="; ".join(note for note in notes if note) or None,
        )

    def _unknowable(self) -> str | None:
        if self._overlapped:
            return "another task ran in the same process at the same time; see its commands' own usage"
        return self._container_note if self._container_unseen else None

    def _unclaimed_child(self) -> int | None:
        """os.system gives no PID, so its shell is known only where it is the one stranger."""
        worker = self._tree.processes.get(os.getpid())
        strangers = set(worker.children if worker else ()) - {command.pid for command in self.commands}
        fitting = [
            pid for pid in strangers if pid in self._tree.processes and not self._tree.processes[pid].forked
        ]
        return fitting[0] if len(fitting) == 1 else None
