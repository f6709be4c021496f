"""The thread that samples a task: dense after each start, sparser later, and never above its budget."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.guard import guard
from otel_wf.base.threads import Thread
from otel_wf.base.units import MIB
from otel_wf.recording.usage import report_interval_s
from otel_wf.worker.usage import system
from otel_wf.worker.usage.task_meter import TaskMeter

_SHORTEST_S = 0.02
_CONTAINER_S = 0.25  # A Docker container's last interval is lost, so keep it short.


def sample_interval_s(age_s: float) -> float:
    """Say how often to sample. ``age_s`` is the time since the task or its latest command began."""
    return min(max(age_s / 5, _SHORTEST_S), 1.0 if age_s < 10 else 2.0 if age_s < 600 else 5.0)


class Sampler:
    def __init__(self, meter: TaskMeter, report: Callable[[], None], *, runs: bool = True) -> None:
        self._meter = meter
        self._report = report
        self._budget = CpuBudget(share=0.005, allowance_s=0.3)
        self._wake = threading.Event()
        self._busy = threading.Lock()
        self._stopped = False
        self._dense_since = self._due = time.monotonic()
        self._thread = Thread(self._run) if runs else None

    def look_soon(self) -> None:
        self._dense_since = now = time.monotonic()
        if self._due - now > 2 * _SHORTEST_S and self._budget.allows():
            self._wake.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        locked = self._busy.acquire(timeout=1)
        try:
            yield
        finally:
            if locked:
                self._busy.release()

    def stop(self) -> None:
        self._stopped = self._meter.disk.stopped = True
        self._wake.set()
        if self._thread is not None:
            self._thread.join(1)

    def _run(self) -> None:
        reported_s, reported_bytes, sampled_s = -1.0, 0, 0.0
        while not self._stopped:
            interval_s = sample_interval_s(time.monotonic() - self._dense_since)
            if self._meter.watches_container:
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
            with self._busy, guard("sampling usage"), system.excluded_from_usage():
                self._meter.search()
                with self._budget:
                    self._meter.sample()
                # Growth is written at once: it is the evidence if the worker is killed for it.
                elapsed_s, peak_bytes = self._meter.elapsed_s, self._meter.peak.peak_bytes or 0
                grew = peak_bytes > reported_bytes * 1.05 + 8 * MIB
                if not self._stopped and (grew or elapsed_s - reported_s >= report_interval_s(elapsed_s)):
                    reported_s, reported_bytes = elapsed_s, peak_bytes
                    self._report()
