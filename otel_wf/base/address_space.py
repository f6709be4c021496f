"""Keeps our threads out of a job's limit on address space (RLIMIT_AS, ``ulimit -v``).

glibc reserves 64 MiB of malloc arena for each new thread, and as much stack as ``ulimit -s`` says. A thread
can do without an arena only if all of the process's threads share one. That is free on one core, but would
slow a job's own C threads on several. There our thread keeps its arena, and a limit that the job sets is
raised by as much.
"""

import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_ARENA_MAX = -8
_SMALL_STACK_BYTES = 2**20
_takes_none = False
taken_bytes = 0  # By our threads. An ended thread's arena stays reserved.


def take_none() -> None:
    """For all threads that start from now on."""
    global _takes_none
    if not _takes_none:
        import ctypes

        _takes_none = True
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_ARENA_MAX, 1)


@contextmanager
def accounted() -> Iterator[None]:
    """Surrounds the start of one of our threads."""
    global taken_bytes
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        take_none()
    if _takes_none:
        usual_bytes = threading.stack_size(_SMALL_STACK_BYTES)
        try:
            yield
        finally:
            threading.stack_size(usual_bytes)
    else:
        before_bytes = _size_bytes()
        yield
        taken_bytes += max(0, _size_bytes() - before_bytes)


def _size_bytes() -> int:
    with suppress(FileNotFoundError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[0]) * resource.getpagesize()
    return 0
