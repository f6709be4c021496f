"""Tells for how long a task has used next to no CPU and moved no bytes, and what it waits on."""

import contextlib
import math
import os
import re
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Sequence

from otel_wf.base.units import KIB, MIB
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Value, known
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.process import Process, Totals

_IDLE_CORES = 0.02  # A JVM at rest takes a tenth of this, and a shell that polls ten times a second half.
_TICKS_S = 0.02  # The kernel counts CPU time in hundredths.
# Runtimes read their own limits now and then, and each `sleep` of a polling loop reads its libraries.
_IDLE_READS_PER_S, _IDLE_READS_OF_NEW_PROGRAMS_PER_S = 256, 64 * KIB
_SHORTEST_S, _ASKS_EVERY_S = 0.9, 60
_MOST_MARKERS = 10

# By the kernel function that it sleeps in. An earlier one is more likely to be what holds up the rest.
_WAITS = (
    (r"^D ", "disk"),
    (r"^[Tt] ", "SIGCONT"),
    (r"locks?_|setlk|flock|semtimedop", "a lock"),
    (r"wait_for_partner|fifo_open", "a named pipe"),
    (r" stdin$", "its stdin"),
    (r"tty_read", "the terminal"),
    (r"sk_wait|sk_stream|tcp_|inet_|skb_wait|unix_|sock_", "a socket"),
    (r"nanosleep", "a timer"),
    (r"poll|select|inotify", "input or a timer"),
    (r"pipe_", "a pipe"),
    (r"futex", "a thread's lock"),
    (r"do_wait|wait4|sigsuspend|sigtimedwait", "a child"),
)
_READS = {"x86_64": (b"0", b"19"), "aarch64": (b"63", b"65"), "ppc64le": (b"3", b"145")}  # read and readv.
_MOST_PROCESSES, _MOST_FILES = 64, 256

# See sock_diag(7) and struct tcp_info.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1
_HEADER = struct.Struct("=IHHII")
_INODE_AT, _ATTRIBUTES_AT = _HEADER.size + 68, _HEADER.size + 72
_MS_SINCE_SENT_AND_RECEIVED = struct.Struct("=44xI4xI")


class ActivityMeter:
    """Keeps a task's ``activity`` up to date, and marks the moment when it has been idle for too long."""

    def __init__(self, task: TaskScope) -> None:
        self.has_written = True  # Since the look before.
        self._task = task
        self._stall_after_s = task.worker.assignment.stall_after_s
        self._last: tuple[float, Totals, set[int]] | None = None
        self._busy_until_s = self._gpu_s = 0.0
        self._held_bytes = self._markers = 0
        self._seen_s = self._asked_s = -math.inf
        self._wait: dict[str, Value | None] = {}  # What it was last seen to wait on.
        self._cpu_s: float | None = None

    def look(self, commands: Sequence[str], cpu_s: float | None) -> None:
        """Take a look, given the names of the running commands and the whole task's CPU time."""
        task, was_idle = self._task, self._is_idle()
        if task.meter.elapsed_s - self._seen_s < _SHORTEST_S:
            return
        gpu_s, self._gpu_s = self._gpu_s, task.meter.gpu.busy_s if task.meter.gpu else 0.0
        # An engine polls the tool that it runs, which is no work of that tool's.
        only_commands = task.tool is not None or not task.owns_process
        busy = task.may_idle or self._gpu_s > gpu_s or (only_commands and not commands)
        self._observe(cpu_s, *task.meter.work(only_commands=only_commands), busy)
        if self._is_idle() and not was_idle and self._markers < _MOST_MARKERS:
            self._markers += 1
            place = {name: task.span.attributes.get(name) for name in (attr.HOST, attr.BATCH_JOB_ID)}
            facts = {**task.activity, **place, attr.PROGRAM: commands[-1] if commands else None}
            marker = task.span.child(kinds.MARKER, f"idle {task.span.text(attr.STEP)}", time.time_ns(), facts)
            task.on_idle(marker.ended(marker.start_ns))

    def _is_idle(self) -> bool:
        return attr.QUIET in self._task.activity and self._seen_s - self._busy_until_s >= self._stall_after_s

    def _observe(self, cpu_s: float | None, totals: Totals, processes: list[Process], busy: bool) -> None:
        """Judge by the totals and the processes of the part of the task that counts as its work."""
        now_s = self._task.meter.elapsed_s
        pids, last, before_cpu_s = {process.pid for process in processes}, self._last, self._cpu_s
        self._last, self._seen_s, self._cpu_s = (now_s, totals, pids), now_s, cpu_s
        interval_s, used = (now_s - last[0], totals.minus(last[1])) if last else (now_s, totals)
        self.has_written = used.written_bytes != 0 or last is None or pids != last[2]
        held_bytes, self._held_bytes = self._held_bytes, sum(each.memory.rss_bytes for each in processes)
        busy |= last is not None and pids == last[2] and self._held_bytes - held_bytes > MIB
        if busy or last is None or _shows_work(used, interval_s, has_new_programs=pids != last[2]):
            self._busy_until_s = now_s
        elif system.HAS_PROCFS and self._is_time_to_ask(now_s):
            self._busy_until_s = max(self._busy_until_s, now_s - _since_network_traffic_s(pids))
            self._asked_s, (waits_on, arguments) = now_s, _what_it_waits_on(processes, last[2])
            shown = self._task.worker.redactor.arguments(arguments)
            self._wait = {attr.WAITS_ON: waits_on, attr.WAITING_ARGS: shown or None}
        quiet_s = now_s - self._busy_until_s
        is_known = not (quiet_s and any(map(math.isnan, used)))
        cores = None if cpu_s is None else round((cpu_s - (before_cpu_s or 0)) / interval_s, 3)
        self._task.activity = known(
            {
                attr.RECENT_CORES: cores,
                attr.STALL_AFTER: self._stall_after_s,
                attr.BUSY_FOR: round(self._busy_until_s, 3) if is_known else None,
                attr.QUIET: round(quiet_s, 3) if is_known else None,
                **(self._wait if quiet_s else {}),
            }
        )

    def _is_time_to_ask(self, now_s: float) -> bool:
        """Sockets and waits are dear, so read them whenever the quiet has doubled, and before any verdict."""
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


def _what_it_waits_on(
    processes: Sequence[Process], seen_before: set[int]
) -> tuple[str | None, tuple[str, ...]]:
    """Give such words as "a lock (flock)", and that program's arguments. Of two alike, take the later."""
    found, processes = [], processes[-_MOST_PROCESSES:]
    fed = {procfs.stream_of(each.pid, number) for each in processes for number in (1, 2)}
    for process in processes:
        state = (process.stat or procfs.read(f"/proc/{process.pid}/stat")).rpartition(b") ")[2][:2]
        if state == b"D " and not seen_before.issuperset((process.pid, *process.children)):
            continue  # A program's start puts it and its parent in that state for a moment.
        place = (state + procfs.read(f"/proc/{process.pid}/wchan")).decode(errors="replace")
        place += " stdin" if _reads_stdin(process.pid, fed) else ""
        rank = next((n for n, (pattern, _) in enumerate(_WAITS) if re.search(pattern, place)), None)
        if rank is not None:
            # A worker polls or sleeps while its command runs, which says nothing of that command.
            is_worker = process.pid == os.getpid()
            found.append((is_worker, rank, -process.started, process.name, process.pid))
    if not found:
        return None, ()
    is_worker, rank, _, name, pid = min(found)
    return (_WAITS[rank][1], ()) if is_worker else (f"{_WAITS[rank][1]} ({name})", procfs.read_arguments(pid))


def _reads_stdin(pid: int, fed: set[str]) -> bool:
    """True if the process is blocked on its stdin, and that is no pipe from another of the task's stages."""
    number, _, arguments = procfs.read(f"/proc/{pid}/syscall").partition(b" ")
    is_reading = number in _READS.get(os.uname().machine, ()) and arguments.startswith(b"0x0 ")
    return is_reading and not ((stdin := procfs.stream_of(pid, 0)).startswith("pipe:") and stdin in fed)


def _since_network_traffic_s(pids: Iterable[int]) -> float:
    """What recv() and send() move is in no counter of a process, so a slow download would look idle."""
    inodes = {inode for pid in pids for inode in _sockets_of(pid)}
    ages_s = [math.inf]
    for family in (socket.AF_INET, socket.AF_INET6) if inodes else ():
        with contextlib.suppress(OSError, struct.error):
            ages_s += (age_s for inode, age_s in _connections(family) if inode in inodes)
    return min(ages_s)


def _sockets_of(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd")[:_MOST_FILES]:
            if (target := procfs.stream_of(pid, name)).startswith("socket:["):
                yield int(target[8:-1])


def _connections(family: int) -> Iterator[tuple[int, float]]:
    """Yield each open TCP connection's inode, and the seconds since it last carried data."""
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << _INFO - 1, 1 << _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        while answer := kernel.recv(2**16):
            while answer:
                length, kind, *_ = _HEADER.unpack_from(answer)
                if kind != _BY_FAMILY:
                    return
                at = _ATTRIBUTES_AT
                while at < length:
                    size, name = struct.unpack_from("=HH", answer, at)
                    if name == _INFO:
                        age_ms = min(_MS_SINCE_SENT_AND_RECEIVED.unpack_from(answer, at + 4))
                        yield struct.unpack_from("=I", answer, _INODE_AT)[0], age_ms / 1000
                    at += max(4, size + 3 & ~3)
                answer = answer[length + 3 & ~3 :]
