"""A small file for each start of a leader, rewritten as a sign of life."""

import contextlib
import json
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import stored
from otel_wf.recording.assignment import pid_namespace
from otel_wf.recording.files import CannotRecord, make_folder, replace_file
from otel_wf.recording.folder import RunFolder, state_directory
from otel_wf.recording.selection import Selection

BEAT_S = 10
# NFS can hide a change for a minute, and clocks differ.
SILENCE_MEANS_DEAD_S = 300


class LeaderState(NamedTuple):
    trace_id: str
    span_id: str
    started_ns: int
    beat_ns: int
    status: str = kinds.RUNNING
    host: str = ""
    pid: int = 0
    pid_namespace: str = ""  # Format 1 left it out.
    recorded_bytes: int = 0  # Of its spans files, when it ended.
    lost_spans: int = 0  # It could not write these.
    is_rebuilt: bool = False  # Its file is damaged, so this is what the recording says of it.

    @property
    def is_alive(self) -> bool:
        return is_alive(self.host, self.pid, self.pid_namespace, self.beat_ns)

    @property
    def dead(self) -> bool:
        """True if the leader stopped without recording an end."""
        return self.status == kinds.RUNNING and not self.is_alive


def is_alive(host: str, pid: int | None, namespace: str, seen_ns: int) -> bool:
    """True if a process seen at ``seen_ns`` still runs, judged by its PID or else by its silence."""
    if host == socket.gethostname() and pid is not None and namespace in ("", pid_namespace()):
        try:
            os.kill(pid, 0)
            process = psutil.Process(pid)
            # A process made since then has only been given the same number.
            return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < seen_ns / NS_PER_S + 2
        except ProcessLookupError:
            return False
        except (PermissionError, psutil.Error):
            pass  # It is another user's, and /proc may hide it.
    return time.time_ns() - seen_ns < SILENCE_MEANS_DEAD_S * NS_PER_S


def write_leader_state(folder: RunFolder, writer: str, state: LeaderState) -> None:
    replace_file(folder.file("leader", writer, ".json"), json.dumps(state._asdict()).encode())


def write_last_state(folder: RunFolder, writer: str, state: LeaderState) -> None:
    """Record a leader's end, elsewhere if the folder is full or read-only, or it would seem dead."""
    try:
        write_leader_state(folder, writer, state)
    except CannotRecord:
        content = json.dumps(state._asdict()).encode()
        with contextlib.suppress(OSError), folder.file("leader", writer, ".json").open("r+b") as file:
            file.write(content.ljust(os.fstat(file.fileno()).st_size))  # This needs no new block or name.
        with contextlib.suppress(OSError, CannotRecord):
            make_folder(_spare_file(writer).parent)
            replace_file(_spare_file(writer), content)
        raise


def read_leader_states(folder: RunFolder) -> dict[str, LeaderState]:
    """Return each start's state by its writer ID, oldest first."""
    states = {}
    for path in folder.files("leader", ".json"):
        writer = path.stem.partition("-")[2]
        for place in (path, _spare_file(writer)):
            with contextlib.suppress(OSError, ValueError, TypeError):
                states[writer] = LeaderState(**json.loads(place.read_bytes()))
        if writer not in states:
            states[writer] = _rebuilt(folder, writer, path)
    return states


def spans_files_of(folder: RunFolder, writer: str) -> list[Path]:
    return [path for path in stored.span_files(folder) if writer in path.name]


def _rebuilt(folder: RunFolder, writer: str, path: Path) -> LeaderState:
    """Rebuild a damaged state from the run's span, or else take the file's time as a last sign of life."""
    notable = (each for each in spans_files_of(folder, writer) if not stored.is_routine(each))
    for run in (span for each in notable for span in stored.spans_in(each, Selection([kinds.RUN]))):
        status, host = kinds.FAILED if run.failed else kinds.SUCCEEDED, run.text(attr.HOST) or ""
        return LeaderState(*run.ref, run.start_ns, run.end_ns or 0, status, host, is_rebuilt=True)
    started_ns = int(writer.partition("-")[0], 16)
    return LeaderState("", "", started_ns, path.stat().st_mtime_ns, is_rebuilt=True)


def _spare_file(writer: str) -> Path:
    return state_directory() / f"leader-{writer}.json"
