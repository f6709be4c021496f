"""Follows all of a task's processes, also those that leave its tree."""

import os
import time
from collections.abc import Iterable

from otel_wf.worker.usage import system
from otel_wf.worker.usage.process import Memory, Process, Totals, below, total_of

_VFORK_WINDOW_S = 0.05


class ProcessTree:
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
                if parent and process.forked and _may_be_vfork(process, parent):
                    process = process._replace(memory=Memory(), faults=-1, stat=b"")
                self.processes[pid] = process
                queue += [(child, process) for child in process.children]


def _may_be_vfork(child: Process, parent: Process) -> bool:
    """Between vfork and exec a child reports its parent's memory as its own, PSS included."""
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - child.started
    return age_s < _VFORK_WINDOW_S or child.memory.file_bytes == parent.memory.file_bytes
