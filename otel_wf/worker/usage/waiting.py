"""What Linux says of processes that seem to do nothing."""

import contextlib
import math
import os
import re
import socket
import struct
from collections.abc import Iterable, Iterator, Sequence

from otel_wf.worker.usage import procfs
from otel_wf.worker.usage.process import Process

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


def what_it_waits_on(processes: Sequence[Process]) -> tuple[str | None, tuple[str, ...]]:
    """Give such words as "a lock (flock)", and that program's arguments. Of two alike, take the later."""
    found, processes = [], processes[-_MOST_PROCESSES:]
    fed = {_stream(each.pid, number) for each in processes for number in (1, 2)}
    for process in processes:
        state = (process.stat or procfs.read(f"/proc/{process.pid}/stat") or b"").rpartition(b") ")[2][:2]
        place = (state + (procfs.read(f"/proc/{process.pid}/wchan") or b"")).decode(errors="replace")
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
    number, _, arguments = (procfs.read(f"/proc/{pid}/syscall") or b"").partition(b" ")
    is_reading = number in _READS.get(os.uname().machine, ()) and arguments.startswith(b"0x0 ")
    return is_reading and not ((stdin := _stream(pid, 0)).startswith("pipe:") and stdin in fed)


def _stream(pid: int, number: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{number}")
    except OSError:
        return ""


def since_network_traffic_s(pids: Iterable[int]) -> float:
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
            with contextlib.suppress(OSError):
                if (target := os.readlink(f"/proc/{pid}/fd/{name}")).startswith("socket:["):
                    yield int(target[8:-1])


def _connections(family: int) -> Iterator[tuple[int, float]]:
    """Each open TCP connection's inode, and the seconds since it last carried data."""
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
