"""Lets one process at a time send a backlog, with no lock: each makes a file, and looks for the others'."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from otel_wf.delivery.refusal import Refused
from otel_wf.recording.assignment import pid_namespace
from otel_wf.recording.files import CannotRecord, replace_file
from otel_wf.recording.leader_state import is_alive


class Claimed(Refused):
    """Another process is sending. The pause is random, since two that claim at once both give way."""

    def __init__(self, host: str, pid: int) -> None:
        pause_s = 0.2 + os.urandom(1)[0] / 256
        super().__init__(f"process {pid} on {host} is sending this run there", "passing", pause_s)


@contextmanager
def claimed(mark: Path) -> Iterator[Callable[[], None]]:
    """Claim a backlog, or raise ``Claimed``. Call the yielded function as a sign of life."""
    ours = mark.with_name(f"claim-{mark.stem}-{os.urandom(4).hex()}")

    def renew() -> None:
        with suppress(CannotRecord):  # Who may only read a recording can still send it.
            holder = socket.gethostname(), os.getpid(), pid_namespace(), time.time_ns()
            replace_file(ours, json.dumps(holder).encode())

    renew()
    try:
        for other in set(mark.parent.glob(f"claim-{mark.stem}-*")) - {ours}:
            with suppress(OSError, ValueError):
                host, pid, namespace, seen_ns = json.loads(other.read_bytes())
                if is_alive(host, pid, namespace, seen_ns):
                    raise Claimed(host, pid)
                other.unlink()
        yield renew
    finally:
        with suppress(OSError):
            ours.unlink()
