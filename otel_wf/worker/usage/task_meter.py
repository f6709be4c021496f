"""Samples the usage of one task: its worker, its commands, and whatever they start."""

from __future__ import annotations

import os
import resource
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.guard import guard
from otel_wf.base.threads import Thread, loaded_on_first_use, no_fork
from otel_wf.base.units import MIB
from otel_wf.recording.usage import CurvePoint, Usage, report_interval_s
from otel_wf.worker.usage import system
from otel_wf.worker.usage.cgroup import CgroupMeter
from otel_wf.worker.usage.disk import DiskMeter
from otel_wf.worker.usage.process import UNKNOWN_TOTALS, Process, Totals, below, max_rss_bytes, total_of
from otel_wf.worker.usage.tree import Peak, ProcessTree, Sharing

# A task that starts no command and ends within a second needs none of these.
if TYPE_CHECKING:
    from otel_wf.worker.usage.command_meter import CommandMeter
    from otel_wf.worker.usage.gpu import GpuMeter
    from otel_wf.worker.usage.outsiders import Outsiders

_SHORTEST_S = 0.02
_CONTAINER_S = 0.25  # A Docker container's last interval is lost, so keep it short.
_SEARCH_EVERY_S = 1.0
_OVERLAPPED = "another task ran in the same process at the same time; see its commands' own usage"
_COMMANDS_ONLY = "only its commands are measured, since other tasks share the process"
_CHILDREN_LOST = "CPU and IO: the job ignores SIGCHLD, so the kernel keeps no totals of its commands"
_WITHOUT_PROCFS = "no /proc: shared pages are counted in each process, and IO is unknown"


class TaskMeter:
    """Measures a task. With ``commands_only`` it shares its process, and has only its commands' usage."""

    def __init__(
        self, scratch: str | None, cgroup: CgroupMeter, *, commands_only: bool, other_pid: int | None
    ) -> None:
        self.pid = other_pid or os.getpid()  # The process that does the work.
        self.note: str | None = None
        self.others = [other_pid] if other_pid else []  # That one, if this process only records it.
        self.commands: list[CommandMeter] = []
        self.disk = DiskMeter(scratch)
        self.peak = Peak()
        self._lock = threading.RLock()
        self.span_ids: set[str] = set()  # Of its commands, by which their daemons are known.
        self.worker_log: str | None = None  # Or by this file as their stderr.
        self.children_lost = False  # With SIGCHLD ignored, the kernel throws a child's totals away.
        self._commands_only = commands_only or bool(other_pid)
        self._unknowable: str | None = None  # Why none of its figures can be known.
        self._container_note: str | None = None
        self.gpu: GpuMeter | None = None
        self._cgroup = cgroup
        self.tree = ProcessTree(with_worker=not self._commands_only)
        self._sharing = Sharing(self.pid)
        self._points: list[CurvePoint] = []
        self._totals = self._waited_for = Totals()
        self._unsampled_bytes = 0
        self._children_rss_bytes = max_rss_bytes(resource.getrusage(resource.RUSAGE_CHILDREN))
        self._started_s = self._searched_s = time.monotonic()
        self._baseline: Totals | None = None
        self.sample()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started_s

    @loaded_on_first_use
    def _outsiders(self) -> Outsiders:
        from otel_wf.worker.usage.outsiders import Outsiders

        return Outsiders(self.worker_log, self.span_ids, self.elapsed_s)

    def share_process(self) -> None:
        """Note that another task has begun in this process, whose figures are thus no longer this task's."""
        self._unknowable = self._unknowable if self._commands_only else _OVERLAPPED

    def search(self) -> None:
        """Do the slow chores in the sampler's thread. The job's threads never wait for them."""
        for command in list(self.commands):
            if command.container and command.pid is None and system.HAS_PROCFS:
                command.pid = self._outsiders.container(*command.container)
                if command.pid is not None:
                    self.tree.adopted.add(command.pid)
        if time.monotonic() - self._searched_s >= _SEARCH_EVERY_S:
            self._searched_s = time.monotonic()
            self.find_daemons()
            if self.gpu is None:
                with no_fork:
                    from otel_wf.worker.usage.gpu import GpuMeter

                self.gpu = GpuMeter()
            self.gpu.measure(self.tree.processes, self.elapsed_s)
        self.disk.measure_in_background()

    def find_daemons(self) -> None:
        # A search reads every process, which an engine's many brief tasks in one process should not pay for.
        is_due = not self._commands_only or (self.span_ids and self.elapsed_s >= _SEARCH_EVERY_S)
        if system.HAS_PROCFS and is_due:
            self.tree.adopted.update(self._outsiders.daemons(self.tree.processes))

    def sample(self, *, last: bool = False) -> None:
        with self._lock:
            now_s, commands = self.elapsed_s, list(self.commands)
            clean = system.totals_are_clean()
            waited_for = self._waited_for if self._commands_only else system.own_totals()
            tops = (c.pid for c in commands if self._commands_only and c.pid and not c.container)
            self.tree.refresh([*self.others, *tops])
            totals = waited_for.plus(self.tree.unwaited_totals())
            holdings = self._sharing.holdings(self.tree.processes.values())
            highest = self.peak.observe(holdings, now_s, ignore_earlier=self._baseline is None)
            self._baseline = self._baseline or totals
            if last or (clean and system.totals_are_clean()):
                self._totals = totals.minus(self._baseline).at_least(self._totals)
            for command in commands:
                if command.pid is None and not command.container:
                    command.pid = self._unclaimed_child()
                if tree := below(command.pid, self.tree.processes):
                    command.observe(tree, holdings, now_s)
            used = self._totals.as_usage()
            memory_bytes, self._unsampled_bytes = max(highest, self._unsampled_bytes) or None, 0
            disk_bytes, self.disk.recent_bytes = self.disk.recent_bytes, None
            totals_now = used.cpu_s, used.read_bytes, used.written_bytes
            self._points.append(CurvePoint(round(now_s, 3), memory_bytes, disk_bytes, *totals_now))

    def command_ended(self, command: CommandMeter, max_rss: int | None, worker_bytes: int) -> None:
        """``max_rss`` is the kernel's mark for its largest process; ``worker_bytes`` was held all along."""
        with self._lock:
            if command in self.commands:
                self.commands.remove(command)
            command.exits.collect(release=True)
            if command.container:
                self._container_note = note = command.usage().note
                self._unknowable = self._unknowable or (None if command.pid else note)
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
        floor_bytes = max(self._children_rss_bytes, system.high_water_bytes())
        if not self._commands_only and children_bytes > floor_bytes:
            self.peak.raise_to(children_bytes)
        self.sample(last=True)

    def take_points(self) -> list[CurvePoint]:
        with self._lock:
            points, self._points = self._points, []
        return [] if self._unknowable else points

    def work(self, *, only_commands: bool) -> tuple[Totals, list[Process]]:
        """Give the totals by which to judge whether the task works, and the processes behind them."""
        with self._lock:
            processes = list(self.tree.processes.values())
            if self._unknowable or any(c.container and c.pid is None for c in self.commands):
                return UNKNOWN_TOTALS, processes
            if not only_commands:
                return self._totals, processes
            loops = {each.pid for c in self.commands for each in below(c.monitor, self.tree.processes)}
            processes = [each for each in processes if each.pid != os.getpid() and each.pid not in loops]
            return total_of(processes), processes

    def usage(self, *, running: bool = False) -> Usage:
        if self._unknowable:
            return Usage(peak_disk_bytes=self.disk.peak_bytes, note=self._unknowable)
        notes = (
            self._container_note,
            self.disk.note,
            self.children_lost and _CHILDREN_LOST,
            self._commands_only and not self.others and _COMMANDS_ONLY,
            self.note,
            not system.HAS_PROCFS and _WITHOUT_PROCFS,
        )
        used = Usage() if self.children_lost else self._totals.as_usage()
        return self.peak.added_to(used, running=running)._replace(
            cgroup_peak_bytes=self._cgroup.peak_bytes(),
            oom_kills=self._cgroup.oom_kills(),
            peak_disk_bytes=self.disk.peak_bytes,
            gpu_peak_memory_bytes=self.gpu.peak_bytes if self.gpu else None,
            gpu_percent=self.gpu.mean_percent if self.gpu else None,
            note="; ".join(note for note in notes if note) or None,
        )

    def _unclaimed_child(self) -> int | None:
        """Find the shell of ``os.system``, which gives no PID. It is known only as the one stranger."""
        processes = self.tree.processes
        children = processes[os.getpid()].children if os.getpid() in processes else ()
        strangers = set(children) - {command.pid for command in self.commands}
        fitting = [pid for pid in strangers if pid in processes and not processes[pid].forked]
        return fitting[0] if len(fitting) == 1 else None


def sample_interval_s(age_s: float) -> float:
    """Say how often to sample. ``age_s`` is the time since the task or its latest command began."""
    return min(max(age_s / 5, _SHORTEST_S), 1.0 if age_s < 10 else 2.0 if age_s < 600 else 5.0)


class Sampler:
    """The thread that samples a task: dense after each start, sparser later, and never above its budget."""

    def __init__(self, meter: TaskMeter, report: Callable[[], None]) -> None:
        self._meter = meter
        self._report = report
        self._budget = CpuBudget(share=0.005, allowance_s=0.3)
        self._wake = threading.Event()
        self.busy = threading.Lock()  # Held during a sample.
        self._stopped = False
        self._dense_since = self._due = time.monotonic()
        self._thread = Thread(self._run)

    def look_soon(self) -> None:
        self._dense_since = now = time.monotonic()
        if self._due - now > 2 * _SHORTEST_S and self._budget.allows():
            self._wake.set()

    def stop(self) -> None:
        self._stopped = self._meter.disk.stopped = True
        self._wake.set()
        self._thread.join(1)

    def _run(self) -> None:
        reported_s, reported_bytes, sampled_s = -1.0, 0, 0.0
        while not self._stopped:
            interval_s = sample_interval_s(time.monotonic() - self._dense_since)
            if any(command.container for command in self._meter.commands):
                interval_s = min(interval_s, _CONTAINER_S)
            interval_s = max(interval_s, self._budget.wait_s())
            self._due = time.monotonic() + interval_s
            if self._wake.wait(interval_s):
                self._wake.clear()
                continue
            now_s = time.monotonic()
            # In a run of brief commands there is nothing to see, and the task's own pace will do.
            is_brief = len(self._meter.commands) <= 1 and now_s - self._dense_since < _SHORTEST_S / 2
            if is_brief and now_s - sampled_s < sample_interval_s(self._meter.elapsed_s):
                continue
            sampled_s = now_s
            with self.busy, guard("sampling usage"), system.excluded_from_usage():
                self._meter.search()
                with self._budget:
                    self._meter.sample()
                # Growth is written at once: it is the evidence if the worker is killed for it.
                elapsed_s, peak_bytes = self._meter.elapsed_s, self._meter.peak.peak_bytes or 0
                grew = peak_bytes > reported_bytes * 1.05 + 8 * MIB
                if not self._stopped and (grew or elapsed_s - reported_s >= report_interval_s(elapsed_s)):
                    reported_s, reported_bytes = elapsed_s, peak_bytes
                    self._report()
