"""Learns how a shell's children end. Before 6.15, Linux tells that only to their parent."""

import fcntl
import os
import re
import resource
import struct
from collections.abc import Container
from typing import NamedTuple

from otel_wf.base.guard import ignoring
from otel_wf.worker.usage import procfs

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
_QUESTION = _INFO.pack(_PIDFD_INFO_EXIT, 0)
_MOST_WATCHED, _MOST_ENDS = 16, 256
_LEAST_LIMIT = 256  # Below this, or with half of its descriptors in use, the job may need every one.
_NO_FAILURE = r"(?:\w*grep|rg|ag|\w*diff|\w*cmp|test|\[|expr|tar) 1|(?:gzip|gunzip|zcat|pigz|xz|xzcat) 2"
_RELEASE = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
SUPPORTED = hasattr(os, "pidfd_open") and _RELEASE >= (6, 15)


class StageExit(NamedTuple):
    arguments: tuple[str, ...]
    is_piped: bool  # To or from another stage.
    returncode: int = 0

    @property
    def says_no(self) -> bool:
        """True for a status by which a program answers a question, or only warns."""
        return any(
            re.fullmatch(_NO_FAILURE, f"{os.path.basename(w)} {self.returncode}") for w in self.arguments[:2]
        )


class StageExits:
    """Holds a pidfd for each watched process, for as long as that runs."""

    def __init__(self) -> None:
        self.ended: list[StageExit] = []
        self._watched: dict[int, tuple[int, int, StageExit]] = {}  # By PID: the descriptor and its inode.

    def watch(self, pid: int, top_pid: int, arguments: tuple[str, ...]) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if pid in self._watched:  # It has become another program.
            descriptor, inode, stage = self._watched[pid]
            self._watched[pid] = descriptor, inode, stage._replace(arguments=arguments)
        elif SUPPORTED and len(self._watched) < _MOST_WATCHED and limit >= _LEAST_LIMIT:
            with ignoring(OSError):
                descriptor = os.pidfd_open(pid)
                if descriptor > limit // 2:
                    return os.close(descriptor)
                stage = StageExit(arguments, bool(_pipes(pid) - _pipes(top_pid)))
                self._watched[pid] = descriptor, os.fstat(descriptor).st_ino, stage
        return None

    def is_watching(self, pid: int) -> bool:
        return pid in self._watched

    def collect(self, *, running: Container[int] = (), release: bool = False) -> None:
        for pid, (descriptor, inode, stage) in list(self._watched.items()):
            if pid in running:
                continue
            mask = status = 0
            with ignoring(OSError):
                if os.fstat(descriptor).st_ino != inode:
                    del self._watched[pid]  # The job has closed it, and the number is the job's again.
                    continue
                mask, status = _INFO.unpack(fcntl.ioctl(descriptor, _PIDFD_GET_INFO, _QUESTION))
            if mask & _PIDFD_INFO_EXIT:
                self.ended.append(stage._replace(returncode=os.waitstatus_to_exitcode(status)))
            if len(self.ended) > _MOST_ENDS:
                self.ended.remove(max(self.ended, key=lambda each: each.returncode == 0))
            if mask & _PIDFD_INFO_EXIT or release:
                del self._watched[pid]
                with ignoring(OSError):
                    os.close(descriptor)


def _pipes(pid: int) -> set[str]:
    return {end for number in (0, 1) if (end := procfs.stream_of(pid, number)).startswith("pipe:")}
