"""Reads processes from Linux's /proc, at a tenth of psutil's cost."""

import os
import re
from functools import cache

from otel_wf.base.guard import ignoring
from otel_wf.worker.usage.process import NO_IO, UNKNOWN_IO, Io, Memory, Process, Share, Totals

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_FORKED_BUT_NOT_EXECUTED = 0x40  # PF_FORKNOEXEC
_MAPPING = rb"(?s)\nRss: +(\d+) kB\nPss: +(\d+).*?\nAnonymous: +(\d+)"

bytes_read = 0  # By this module, which must not count as the task's IO.


def available() -> bool:
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def read(path: str, block_bytes: int = 65536) -> bytes:
    """Read a file of the kernel's, which counts as empty if its process has gone."""
    global bytes_read
    content = b""
    with ignoring(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            parts = [os.read(descriptor, block_bytes)]
            while len(parts[-1]) > 2000:  # A short read is the end, which saves a system call.
                parts.append(os.read(descriptor, block_bytes))
        finally:
            os.close(descriptor)
        content = b"".join(parts)
    bytes_read += len(content)
    return content


def stream_of(pid: int | str, descriptor: int | str) -> str:
    """Say where a process's descriptor leads, as "pipe:[42]" or a path. It is empty if that is not known."""
    with ignoring(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def read_process(pid: int, before: Process | None = None) -> Process | None:
    if not (stat := read(f"/proc/{pid}/stat")):
        return None
    if before is not None and stat == before.stat:
        return before  # It has used no CPU and touched no page, so it has started no child either.
    head, _, rest = stat.rpartition(b") ")
    fields = rest.split()
    started, threads = int(fields[19]) / _TICKS_PER_S, int(fields[17])
    if before is not None and before.started != started:
        before = None
    faults = int(fields[7]) + int(fields[9])
    exited = fields[0] in b"ZX" and threads == 1
    # Memory cannot have grown without a page fault, and this is the dearest file to read.
    rss_bytes = int(fields[21]) * _PAGE_BYTES
    still = before and before.faults == faults and before.memory.rss_bytes <= rss_bytes + 2**20
    memory = Memory() if exited else before.memory if before and still else read_memory(pid)
    io = read_io(pid)
    if io is None:  # Only root may read an exited process, or another user's.
        io = (before.totals.io if before else NO_IO) if exited or not memory.rss_bytes else UNKNOWN_IO
    user_s, system_s = (int(fields[11]) + int(fields[13])), (int(fields[12]) + int(fields[14]))
    return Process(
        pid,
        started,
        os.fsdecode(head.partition(b"(")[2]),
        exited,
        bool(int(fields[6]) & _FORKED_BUT_NOT_EXECUTED),
        faults,
        memory,
        Totals(user_s / _TICKS_PER_S, system_s / _TICKS_PER_S, *io),
        _children(pid, threads),
        stat if threads == 1 else b"",
    )


def read_memory(pid: int) -> Memory:
    status = read(f"/proc/{pid}/status")
    return Memory(*(_kib(status, name) for name in (b"\nVmRSS:", b"\nRssFile:", b"\nRssShmem:", b"\nVmHWM:")))


def read_io(pid: int | str) -> Io | None:
    fields = read(f"/proc/{pid}/io").split()
    return (int(fields[1]), int(fields[3]), int(fields[9]), int(fields[11])) if len(fields) >= 12 else None


def read_share(pid: int) -> Share | None:
    """Read a process's proportional set size, which costs about 6 ms for each GiB that it holds."""
    if _has_pss_of_files():
        rollup = read(f"/proc/{pid}/smaps_rollup")
        total_bytes, file_bytes = _kib(rollup, b"\nPss:"), _kib(rollup, b"\nPss_File:")
    else:
        total_bytes = file_bytes = 0
        for fields in re.findall(_MAPPING, read(f"/proc/{pid}/smaps")):
            rss, pss, anonymous = map(int, fields)
            total_bytes += 1024 * pss
            file_bytes += 1024 * pss * (rss - anonymous) // (rss or 1)
    return Share(total_bytes - file_bytes, file_bytes) if total_bytes else None


@cache
def _has_pss_of_files() -> bool:
    """False before Linux 5.3, where only a process's mappings tell which pages come from files."""
    return b"\nPss_File:" in (read("/proc/self/smaps_rollup"))


def read_arguments(pid: int) -> tuple[str, ...]:
    return tuple(os.fsdecode(part) for part in read(f"/proc/{pid}/cmdline").split(b"\0")[:-1])


@cache
def cpu_model() -> str | None:
    """Read the first CPU's model only, since a large node takes long to list them all."""
    line = read("/proc/cpuinfo", 512).partition(b"\nmodel name")[2].partition(b"\n")[0]
    return line.partition(b":")[2].strip().decode(errors="replace") or None


def reset_high_water(pid: int) -> None:
    """Reset a process's high-water mark. If that is refused, only a rise above the old mark is noticed."""
    with ignoring(OSError), open(f"/proc/{pid}/clear_refs", "w") as file:
        file.write("5")


def _children(pid: int, threads: int) -> tuple[int, ...]:
    with ignoring(OSError):
        tasks = os.listdir(f"/proc/{pid}/task") if threads > 1 else [str(pid)]
        return tuple(
            int(child) for task in tasks for child in read(f"/proc/{pid}/task/{task}/children").split()
        )
    return ()


def _kib(text: bytes, name: bytes) -> int:
    start = text.find(name)
    return 0 if start < 0 else 1024 * int(text[start + len(name) : text.index(b"kB", start)])
