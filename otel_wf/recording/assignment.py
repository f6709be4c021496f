"""What a worker needs to know to record its job. It holds no secret, since it goes on the submit line."""

import os
from typing import NamedTuple

from otel_wf.conventions.environment import DEFAULT_STALL_AFTER_S

JOURNAL_SUFFIX = ".journal"
OUTPUT_SUFFIX = ".output"  # Beside a journal, and replaced rather than added to, so that it stays small.


class Assignment(NamedTuple):
    folder: str
    marker: str
    run_id: str
    workflow: str
    trace_id: str
    span_id: str  # The parent of its tasks.
    attempt: int
    scheduled: bool  # False on the leader's own host, where the scheduler's variables are the leader's.
    export: tuple[str, int, int]  # The fields of a SavePolicy.
    stall_after_s: float = DEFAULT_STALL_AFTER_S
    reserved_bytes: int | None = None  # Where that is less than the job declared.

    def new_journal_name(self) -> str:
        """Make a name of its own for each worker, since a requeued job runs the same command again."""
        return f"{self.span_id}.{os.urandom(4).hex()}{JOURNAL_SUFFIX}"

    def sees_folder(self) -> bool:
        """True if the run's marker is there. The same path on a private disk is another folder."""
        try:
            with open(os.path.join(self.folder, "run.json"), "rb") as file:
                found = self.marker.encode() in file.read()
        except OSError:
            return False
        return found and os.access(os.path.join(self.folder, "journals"), os.W_OK)


def pid_namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
