"""The peak and the OOM kills of the job's own memory cgroup."""

import os
import re
from collections.abc import Mapping

from otel_wf.worker.usage import procfs

_JOB_ID_VARIABLES = ("SLURM_JOB_SLUID", "SLURM_JOB_ID", "LSB_JOBID", "PBS_JOBID", "JOB_ID")
_ONE_JOB_A_CONTAINER = ("KUBERNETES_SERVICE_HOST", "AWS_BATCH_JOB_ID")


def job_cgroup(membership: str, environ: Mapping[str, str], root: str = "/sys/fs/cgroup") -> str | None:
    """Find a cgroup that holds this job and no other. ``membership`` is /proc/self/cgroup."""
    lines = [line.split(":", 2) for line in membership.splitlines()]
    paths = {controller: path for _, controllers, path in lines for controller in controllers.split(",")}
    base, path = (f"{root}/memory", paths["memory"]) if "memory" in paths else (root, paths.get("", ""))
    for job_id in filter(None, map(environ.get, _JOB_ID_VARIABLES)):
        if match := re.match(rf".*?[/._]{re.escape(job_id)}(?:\.[^/]*)?(?=/|$)", path):
            return base + match[0]
    if any(name in environ for name in _ONE_JOB_A_CONTAINER):
        return base + path if os.path.isdir(base + path) else base
    return None


def own_cgroup(environ: Mapping[str, str]) -> str | None:
    return job_cgroup(procfs.read("/proc/self/cgroup").decode(), environ)


class CgroupMeter:
    def __init__(self, folder: str | None, *, first_task: bool, is_shared: bool = False) -> None:
        """Watch a cgroup. A shared one's peak is no task's, but its kills still tell why one was killed."""
        self._folder, self._is_shared = folder, is_shared
        # The kernel's peak covers the whole job, so a later task can claim it only if it rose.
        self._earlier_peak_bytes = 0 if first_task else self._peak() or 0
        self._earlier_kills = self._kills()

    def peak_bytes(self) -> int | None:
        peak = self._peak()
        return peak if peak and not self._is_shared and peak > self._earlier_peak_bytes else None

    def oom_kills(self) -> int | None:
        kills = self._kills()
        return None if kills is None else kills - (self._earlier_kills or 0)

    def _peak(self) -> int | None:
        return self._number(rb"(\d+)", "memory.peak", "memory.max_usage_in_bytes")

    def _kills(self) -> int | None:
        return self._number(rb"\boom_kill (\d+)", "memory.events", "memory.oom_control")

    def _number(self, pattern: bytes, *names: str) -> int | None:
        for name in names if self._folder else ():
            if match := re.search(pattern, procfs.read(f"{self._folder}/{name}")):
                return int(match[1])
        return None
