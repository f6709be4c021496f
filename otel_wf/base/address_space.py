"""Keeps our threads out of a job's limit on address space (RLIMIT_AS, ``ulimit -v``).

glibc reserves 64 MiB of malloc arena for each new thread, and as much stack as ``ulimit -s`` says. A limit
that the job sets later is raised by as much. A limit that is in force already may be a hard one, so under it
our thread must do without an arena. glibc allows that only if all of the process's threads share one, which
slows threads that allocate at the same time. So it is done under a limit and nowhere else.
"""

import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_ARENA_MAX = -8
_SMALL_STACK_BYTES = 2**20
taken_bytes = 0  # By our threads. An ended thread's arena stays reserved.


@contextmanager
def accounted() -> Iterator[None]:
    """Surround the start of one of our threads, to count the address space that it takes or to spare it."""
    global taken_bytes
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        before_bytes = _size_bytes()
        yield
        taken_bytes += max(0, _size_bytes() - before_bytes)
        return
    _share_malloc_arena()
    usual_bytes = threading.stack_size(_SMALL_STACK_BYTES)
    try:
        yield
    finally:
        threading.stack_size(usual_bytes)


def _share_malloc_arena() -> None:
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def _size_bytes() -> int:
    with suppress(FileNotFoundError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[0]) * resource.getpagesize()
    return 0
