"""Follows a task's processes, and the memory that they hold at one time, with shared pages counted once."""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.units import MIB
from otel_wf.recording.usage import Usage
from otel_wf.worker.usage import system
from otel_wf.worker.usage.process import Image, Memory, Process, Share, Totals, below, total_of

# Below this much doubt about sharing, or this much change, PSS is not worth reading.
_NEGLIGIBLE_BYTES = 4 * MIB
_NEGLIGIBLE_FAULTS = 256

_VFORK_WINDOW_S = 0.05


class ProcessTree:
    """All of a task's processes, also those that have left its tree."""

    def __init__(self, *, with_worker: bool) -> None:
        self.processes: dict[int, Process] = {}
        self.adopted: set[int] = set()  # Processes found outside it, to be followed from the next refresh.
        self._worker = os.getpid() if with_worker else None
        self._outsiders: set[int] = set()  # Tops of trees that nobody in the task will wait for.
        self._departed = Totals()

    def refresh(self, children: Iterable[int] = ()) -> None:
        """Read parents before their children: one that is waited for meanwhile is missed, not doubled."""
        before, self.processes = self.processes, {}
        self._walk([*children, *([self._worker] if self._worker else [])], before)
        outsiders = set()
        adopted, self.adopted = self.adopted, set()
        for pid in (*before, *adopted):
            if pid in self.processes:
                continue
            process = system.read_process(pid, before.get(pid))
            if process and (pid not in before or process.started == before[pid].started):
                outsiders.add(pid)
                self._walk([pid], before)
            elif pid in self._outsiders:
                gone = (each for each in below(pid, before) if system.read_process(each.pid) is None)
                self._departed = self._departed.plus(total_of(gone))
        self._outsiders = outsiders - {child for p in self.processes.values() for child in p.children}

    def unwaited_totals(self) -> Totals:
        """Add up what the worker's own counters do not include yet."""
        return self._departed.plus(total_of(p for p in self.processes.values() if p.pid != self._worker))

    def _walk(self, tops: list[int], before: dict[int, Process]) -> None:
        queue: list[tuple[int, Process | None]] = [(pid, None) for pid in tops]
        for pid, parent in queue:
            if pid not in self.processes and (process := system.read_process(pid, before.get(pid))):
                if parent and process.forked and _may_be_vfork(process, parent, is_new=pid not in before):
                    process = process._replace(memory=Memory(), faults=-1, stat=b"")
                self.processes[pid] = process
                queue += [(child, process) for child in process.children]


class Holding(NamedTuple):
    process: Process
    own_bytes: int  # Its part of all that is not mapped from files.
    file_share_bytes: int

    def own_at(self, rss_bytes: int) -> int:
        """Estimate the process's own part at another RSS, taking all of the difference as private."""
        return self.own_bytes + rss_bytes - self.process.memory.rss_bytes


def _held_bytes(holdings: Collection[Holding]) -> int:
    if not holdings:
        return 0
    # Libraries are shared with processes outside the tree too, which makes their PSS too small.
    files = max(sum(h.file_share_bytes for h in holdings), *(h.process.memory.file_bytes for h in holdings))
    return max(sum(h.own_bytes for h in holdings) + files, *(h.process.memory.rss_bytes for h in holdings))


class Sharing:
    """Divides shared pages among processes. PSS is dear, so between readings it follows RSS."""

    def __init__(self, worker_pid: int) -> None:
        self._worker_pid = worker_pid
        self._budget = CpuBudget(share=0.003, allowance_s=0.5)
        self._known: dict[Image, tuple[Process, Share]] = {}
        self._stale = True

    def holdings(self, processes: Collection[Process]) -> dict[int, Holding]:
        living = [process for process in processes if process.memory.rss_bytes]
        if self._doubt_bytes(living) < _NEGLIGIBLE_BYTES:
            self._known.clear()
            return {p.pid: Holding(p, _unmapped_bytes(p), 0) for p in living}
        self._stale = self._stale or self._changed(living)
        if self._stale and self._budget.allows():
            with self._budget:
                self._refresh(living)
        self._known = {p.image: self._known.get(p.image) or (p, self._least_share(p)) for p in living}
        holdings = {}
        for process in living:
            then, share = self._known[process.image]
            own_bytes = share.other_bytes + _unmapped_bytes(process) - _unmapped_bytes(then)
            holdings[process.pid] = Holding(process, max(own_bytes, 0), share.file_bytes)
        return holdings

    def _doubt_bytes(self, living: list[Process]) -> int:
        if len(living) < 2:
            return 0
        files = [process.memory.file_bytes for process in living]
        maybe_shared = (
            _unmapped_bytes(p) if self._is_fork(p) else p.memory.shared_memory_bytes for p in living
        )
        return sum(maybe_shared) + sum(files) - max(files)

    def _changed(self, living: list[Process]) -> bool:
        if {process.image for process in living} != self._known.keys():
            return True
        return sum(p.faults - self._known[p.image][0].faults for p in living) > _NEGLIGIBLE_FAULTS

    def _refresh(self, living: list[Process]) -> None:
        shares = [system.read_share(process.pid) for process in living]
        known = {}
        for process, share in zip(living, shares, strict=True):
            now = process._replace(memory=system.read_memory(process.pid))
            # If a sharer let go meanwhile, its pages were counted again in those read after it.
            if now.memory.rss_bytes < process.memory.rss_bytes - _NEGLIGIBLE_BYTES:
                return
            known[process.image] = (now, share or self._least_share(now))
        self._known, self._stale = known, False

    def _least_share(self, process: Process) -> Share:
        """Estimate a process's share before its PSS is read, as if it shared all that it can."""
        private_bytes = _unmapped_bytes(process) - process.memory.shared_memory_bytes
        return Share(0 if self._is_fork(process) else private_bytes, 0)

    def _is_fork(self, process: Process) -> bool:
        return process.forked and process.pid != self._worker_pid


class Peak:
    """The peak and mean of one tree of processes."""

    def __init__(self) -> None:
        self.peak_bytes: int | None = None
        self.peak_rss_bytes: int | None = None
        self.last_bytes: int | None = None
        self._last: Mapping[int, Holding] = {}
        self._first_s = self._last_s = 0.0
        self._byte_seconds = 0.0

    def added_to(self, usage: Usage, *, running: bool) -> Usage:
        """Give ``usage`` with these figures of memory."""
        span_s = self._last_s - self._first_s
        return usage._replace(
            peak_memory_bytes=self.peak_bytes,
            mean_memory_bytes=round(self._byte_seconds / span_s) if span_s else None,
            last_memory_bytes=self.last_bytes if running else None,
            peak_rss_bytes=self.peak_rss_bytes,
        )

    def observe(self, holdings: Mapping[int, Holding], now_s: float, *, ignore_earlier: bool = False) -> int:
        """Take in a sample. Returns the most that was held since the one before."""
        if not holdings:
            return 0
        level = _held_bytes(holdings.values())
        if self.last_bytes is None:
            self._first_s = now_s
        else:
            self._byte_seconds += (now_s - self._last_s) * (level + self.last_bytes) / 2
        highest = level if ignore_earlier else max(level, self._spike_bytes(holdings))
        self.raise_to(highest, sum(holding.process.memory.rss_bytes for holding in holdings.values()))
        self._last, self._last_s, self.last_bytes = holdings, now_s, level
        return highest

    def raise_to(self, peak_bytes: int, rss_bytes: int = 0) -> None:
        self.peak_bytes = max(self.peak_bytes or 0, peak_bytes)
        self.peak_rss_bytes = max(self.peak_rss_bytes or 0, rss_bytes, peak_bytes)

    def _spike_bytes(self, holdings: Mapping[int, Holding]) -> int:
        """Size a spike from a high-water mark that rose, and beside it only what was held all along."""
        steady: dict[int, int] = {}
        risen: dict[int, int] = {}
        for pid, holding in holdings.items():
            process, before = holding.process, self._last.get(pid)
            mark_bytes = process.memory.high_water_bytes
            if before is not None and before.process.image == process.image:
                steady[pid] = min(holding.own_bytes, before.own_bytes)
                if mark_bytes > before.process.memory.high_water_bytes:
                    # Shared pages that it has let go since are in the mark, but were only partly its own.
                    risen[pid] = min(holding.own_at(mark_bytes), before.own_at(mark_bytes))
            elif not process.forked:  # A fork's first mark is its parent's memory.
                risen[pid] = holding.own_at(mark_bytes)
        beside = sum(steady.values()) + max(h.process.memory.file_bytes for h in holdings.values())
        return max((beside - steady.get(pid, 0) + own_bytes for pid, own_bytes in risen.items()), default=0)


def _unmapped_bytes(process: Process) -> int:
    return process.memory.rss_bytes - process.memory.file_bytes


def _may_be_vfork(child: Process, parent: Process, *, is_new: bool) -> bool:
    """True if a child may be between vfork and exec, where it reports its parent's memory as its own."""
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - child.started
    may_wait = is_new or not parent.stat or b") D " in parent.stat  # A parent of one thread shows its wait.
    return age_s < _VFORK_WINDOW_S or (may_wait and child.memory.file_bytes == parent.memory.file_bytes)
