"""GPU use of a task's own processes, through NVML (the ``gpu`` extra)."""

from collections.abc import Collection
from typing import Any

from otel_wf.base.threads import no_fork


class GpuMeter:
    def __init__(self) -> None:
        self.peak_bytes: int | None = None
        self.busy_s = 0.0  # In seconds of one whole GPU.
        self._nvml: Any = None
        self._devices = self._open()
        self._seen_until = [0] * len(self._devices)
        self._seconds = 0.0
        self._has_utilization = False

    @property
    def mean_percent(self) -> float | None:
        return round(100 * self.busy_s / self._seconds, 1) if self._has_utilization else None

    def measure(self, pids: Collection[int], elapsed_s: float) -> None:
        """Sample the GPUs. Figures stay unknown until a process shows on one; a container may hide it."""
        sizes: list[int] = []
        percent = 0.0
        for index, device in enumerate(self._devices):
            running = self._ask("nvmlDeviceGetComputeRunningProcesses", device)
            sizes += [p.usedGpuMemory for p in running if p.pid in pids and p.usedGpuMemory is not None]
            by_pid: dict[int, list[int]] = {}
            for sample in self._ask("nvmlDeviceGetProcessUtilization", device, self._seen_until[index]):
                self._seen_until[index] = max(self._seen_until[index], sample.timeStamp)
                if sample.pid in pids:
                    by_pid.setdefault(sample.pid, []).append(sample.smUtil)
                    self._has_utilization = True
            percent += sum(sum(values) / len(values) for values in by_pid.values())
        if sizes:
            self.peak_bytes = max(self.peak_bytes or 0, sum(sizes))
        self.busy_s += percent / 100 * (elapsed_s - self._seconds)
        self._seconds = elapsed_s

    def _open(self) -> list[Any]:
        try:
            with no_fork:
                import pynvml
        except ImportError:
            return []
        self._nvml = pynvml
        self._ask("nvmlInit")  # On a node with no driver this fails, and so does each later question.
        count = self._ask("nvmlDeviceGetCount") or 0
        # The count includes devices that the job's cgroup denies it.
        cards = filter(None, (self._ask("nvmlDeviceGetHandleByIndex", index) for index in range(count)))
        return [device for card in cards for device in self._instances(card) or [card]]

    def _instances(self, card: Any) -> list[Any]:
        """List a card's MIG instances, which alone tell a process's memory. None tells utilization."""
        indices = range(self._ask("nvmlDeviceGetMaxMigDeviceCount", card) or 0)
        return [each for i in indices if (each := self._ask("nvmlDeviceGetMigDeviceHandleByIndex", card, i))]

    def _ask(self, function: str, *arguments: Any) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError:
            return []  # Also how NVML says that there are no new samples.
