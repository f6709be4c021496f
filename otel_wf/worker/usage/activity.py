"""For how long a task has used next to no CPU and moved no bytes."""

import math
from collections.abc import Callable, Sequence

from otel_wf.base.units import KIB, MIB
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value, known
from otel_wf.worker.usage import system
from otel_wf.worker.usage.process import Process
from otel_wf.worker.usage.totals import Totals
from otel_wf.worker.usage.waiting import since_network_traffic_s, what_it_waits_on

_IDLE_CORES = 0.02  # A JVM at rest takes a tenth of this, and a shell that polls ten times a second half.
_TICKS_S = 0.02  # The kernel counts CPU time in hundredths.
# Runtimes read their own limits now and then, and each `sleep` of a polling loop reads its libraries.
_IDLE_READS_PER_S, _IDLE_READS_OF_NEW_PROGRAMS_PER_S = 256, 64 * KIB
_SHORTEST_S, _ASKS_EVERY_S = 0.9, 60


class ActivityMeter:
    def __init__(self, stall_after_s: float, redacted: Callable[[Sequence[str]], Sequence[str]]) -> None:
        self.facts: dict[str, Value] = {}
        self.has_written = True  # Since the look before.
        self._stall_after_s = stall_after_s
        self._last: tuple[float, Totals, set[int]] | None = None
        self._busy_until_s = 0.0
        self._held_bytes = 0
        self._seen_s = self._asked_s = -math.inf
        self._waits_on: str | None = None
        self._waiting_args: Sequence[str] = ()
        self._redacted = redacted
        self._cpu_s: float | None = None

    @property
    def is_idle(self) -> bool:
        return attr.QUIET in self.facts and self._seen_s - self._busy_until_s >= self._stall_after_s

    def observe(
        self, now_s: float, cpu_s: float | None, totals: Totals, processes: Sequence[Process], *, busy: bool
    ) -> None:
        """``cpu_s`` is the whole task's, and the next two are of the part that counts as its work."""
        if now_s - self._seen_s < _SHORTEST_S:
            return
        pids, last, before_cpu_s = {process.pid for process in processes}, self._last, self._cpu_s
        self._last, self._seen_s, self._cpu_s = (now_s, totals, pids), now_s, cpu_s
        interval_s, used = (now_s - last[0], totals.minus(last[1])) if last else (now_s, totals)
        self.has_written = used.written_bytes != 0 or last is None or pids != last[2]
        held_bytes, self._held_bytes = self._held_bytes, sum(each.memory.rss_bytes for each in processes)
        busy |= last is not None and pids == last[2] and self._held_bytes - held_bytes > MIB
        if busy or last is None or _shows_work(used, interval_s, has_new_programs=pids != last[2]):
            self._busy_until_s = now_s
        elif system.HAS_PROCFS and self._is_time_to_ask(now_s):
            self._busy_until_s = max(self._busy_until_s, now_s - since_network_traffic_s(pids))
            self._waits_on, arguments = what_it_waits_on(processes)
            self._asked_s, self._waiting_args = now_s, self._redacted(arguments)
        quiet_s = now_s - self._busy_until_s
        is_known = not (quiet_s and any(map(math.isnan, used)))
        cores = None if cpu_s is None else round((cpu_s - (before_cpu_s or 0)) / interval_s, 3)
        self.facts = known(
            {
                attr.RECENT_CORES: cores,
                attr.STALL_AFTER: self._stall_after_s,
                attr.BUSY_FOR: round(self._busy_until_s, 3) if is_known else None,
                attr.QUIET: round(quiet_s, 3) if is_known else None,
                attr.WAITS_ON: self._waits_on if quiet_s else None,
                attr.WAITING_ARGS: tuple(self._waiting_args) if quiet_s and self._waiting_args else None,
            }
        )

    def _is_time_to_ask(self, now_s: float) -> bool:
        """Sockets and waits are dear to read. So: whenever the quiet has doubled, and before any verdict."""
        quiet_s = now_s - self._busy_until_s
        return now_s - self._asked_s >= min(quiet_s / 2, _ASKS_EVERY_S) or quiet_s >= self._stall_after_s


def _shows_work(used: Totals, interval_s: float, *, has_new_programs: bool) -> bool:
    """A total falls when one command gives way to the next, which is work too."""
    reads_per_s = _IDLE_READS_OF_NEW_PROGRAMS_PER_S if has_new_programs else _IDLE_READS_PER_S
    return (
        abs(used.user_s + used.system_s) > _IDLE_CORES * interval_s + _TICKS_S
        or abs(used.read_bytes) > reads_per_s * interval_s
        or abs(used.written_bytes) > 0
        or abs(used.storage_read_bytes) > reads_per_s * interval_s
    )
