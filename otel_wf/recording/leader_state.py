"""A small file for each start of a leader, rewritten as a sign of life."""

from __future__ import annotations

import json
import os
import socket
import time
from dataclasses import asdict, dataclass, field

import psutil

from otel_wf.conventions import spans as kinds
from otel_wf.recording.files import replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.units import NS_PER_S

BEAT_S = 10
# NFS can hide a change for a minute, and clocks differ.
SILENCE_MEANS_DEAD_S = 300


@dataclass(frozen=True)
class LeaderState:
    trace_id: str
    span_id: str
    started_ns: int
    beat_ns: int
    status: str = kinds.RUNNING
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)

    @property
    def dead(self) -> bool:
        """It stopped without recording an end."""
        return self.status == kinds.RUNNING and not is_alive(self.host, self.pid, self.beat_ns)


def is_alive(host: str | None, pid: int | None, seen_ns: int) -> bool:
    """Whether a process that was seen at ``seen_ns`` still runs, as far as this host can tell."""
    if host != socket.gethostname() or pid is None:
        return time.time_ns() - seen_ns < SILENCE_MEANS_DEAD_S * NS_PER_S
    try:
        process = psutil.Process(pid)
        # A process made since then has only been given the same number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < seen_ns / NS_PER_S + 2
    except psutil.Error:
        return False


def write_leader_state(folder: RunFolder, writer: str, state: LeaderState) -> None:
    replace_file(folder.file("leader", writer, ".json"), json.dumps(asdict(state)).encode())


def read_leader_states(folder: RunFolder) -> dict[str, LeaderState]:
    """By writer ID, oldest first. Damaged ones are left out."""
    states = {}
    for path in folder.files("leader", ".json"):
        try:
            states[path.stem.partition("-")[2]] = LeaderState(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            continue
    return states
