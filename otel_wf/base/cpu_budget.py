"""Keeps a recurring chore to a share of one core."""

import time
from types import TracebackType


class CpuBudget:
    """Limits a chore's CPU: ``with budget:`` charges a block. ``allowance_s`` is free at the start."""

    def __init__(self, share: float, allowance_s: float) -> None:
        self._share = share
        self._allowance_s = allowance_s
        self._credit_s = allowance_s
        self._credited_at = time.monotonic()
        self._entered_s: list[float] = []

    def wait_s(self) -> float:
        """Say how long the chore must wait before it may run again."""
        now = time.monotonic()
        self._credit_s = min(self._allowance_s, self._credit_s + (now - self._credited_at) * self._share)
        self._credited_at = now
        return max(0.0, -self._credit_s / self._share)

    def allows(self) -> bool:
        return self.wait_s() == 0

    def __enter__(self) -> None:
        self._entered_s.append(time.thread_time())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._credit_s -= time.thread_time() - self._entered_s.pop()
