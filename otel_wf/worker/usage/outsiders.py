"""Finds a task's processes that are not below it: daemons, and containers that a Docker daemon runs."""

import os
import re
import time
from collections.abc import Collection
from typing import Any

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.quiet_files import status_of
from otel_wf.base.threads import no_fork
from otel_wf.worker.usage import procfs


class Outsiders:
    """Searches for one task, whose commands have the ``span_ids``. Each kind of search has a budget."""

    def __init__(self, worker_log: str | None, span_ids: Collection[str], task_age_s: float) -> None:
        self._span_ids = span_ids
        self._worker_log = worker_log
        self._since_s = time.clock_gettime(time.CLOCK_BOOTTIME) - task_age_s - 0.02
        self._checked: set[str] = set()  # PIDs.
        self._claimed: set[str] = set()  # Containers' IDs.
        self._api: Any = None
        self._daemon_budget = CpuBudget(share=0.0005, allowance_s=0.05)
        self._container_budget = CpuBudget(share=0.002, allowance_s=0.5)

    def daemons(self, known: Collection[int]) -> list[int]:
        """Find new processes that inherited its TRACEPARENT, or whose stderr is the worker's own log."""
        if not self._daemon_budget.allows():
            return []
        with self._daemon_budget:
            pids = {name for name in os.listdir("/proc") if name.isdigit()}
            new, self._checked = pids - self._checked, pids
            return [pid for pid in map(int, new) if pid not in known and self._is_ours(pid)]

    def _is_ours(self, pid: int) -> bool:
        if not (status := status_of(f"/proc/{pid}")) or status.st_uid != os.getuid():
            return False
        if procfs.stream_of(pid, 2) != self._worker_log:
            found = re.search(rb"TRACEPARENT=00-\w+-(\w+)", procfs.read(f"/proc/{pid}/environ"))
            if found is None or found[1].decode() not in self._span_ids:
                return False
        process = procfs.read_process(pid)
        return process is not None and process.started >= self._since_s

    def container(self, name: str | None, own_mounts: Collection[str], own_text: str | None) -> int | None:
        """Find a container's first process. ``own_mounts`` are paths that no other task's container has."""
        if not (name or own_mounts or own_text) or not self._container_budget.allows():
            return None
        if own_text:
            with self._container_budget:
                return _first_process_with(os.fsencode(own_text))
        try:
            with no_fork:
                from docker import errors, from_env
        except ImportError:
            return None
        try:
            with self._container_budget:
                self._api = self._api or from_env(timeout=2).api
                return self._search(name, set(own_mounts))
        except (errors.DockerException, OSError):
            return None

    def _search(self, name: str | None, own_mounts: set[str]) -> int | None:
        for container in self._api.containers():
            mounts = {mount.get("Source") for mount in container["Mounts"] or ()}
            fits = f"/{name}" in container["Names"] if name else own_mounts <= mounts
            if fits and container["Id"] not in self._claimed:
                pid: int = self._api.inspect_container(container["Id"])["State"]["Pid"]
                # The daemon may be on another machine, where the number means something else.
                if container["Id"].encode() in procfs.read(f"/proc/{pid}/mountinfo"):
                    self._claimed.add(container["Id"])
                    return pid
        return None


def _first_process_with(text: bytes) -> int | None:
    """Find the first process of a PID namespace by its command, which every user may read."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        has_text = text in procfs.read(f"/proc/{pid}/cmdline")
        if has_text and re.search(rb"\nNSpid:\t.*\t1\n", procfs.read(f"/proc/{pid}/status")):
            return int(pid)
    return None
