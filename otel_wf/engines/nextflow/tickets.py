"""How the leader reaches a task on its node: a file for bash to read first, and a ticket for each task.

A monitor takes its ticket by renaming it. So the file server alone decides whether a task was watched,
however late its journal shows.
"""

import contextlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import Value
from otel_wf.redaction.workflow_secrets import reported

_TAKEN = ".taken"
_PATIENCE_S = 10.0


class Ticket(NamedTuple):
    """What the leader tells the monitor of one task."""

    assignment: Assignment
    folder: str
    facts: Mapping[str, Value]  # For the task's span.
    makers: Mapping[str, str]  # The tasks that wrote its inputs, by the names under which those are staged.
    secrets: Sequence[tuple[int, int, str]]  # Where each starts and ends in its script, and its variable.
    leaders_job: Value | None  # The batch job in which Nextflow itself runs.


def secrets_in(script: str) -> list[tuple[int, int, str]]:
    """Say where the parameters' secrets stand in a script, so that no ticket holds one."""
    starts = {secret: script.find(secret) for secret in list(reported)}
    return [(start, start + len(secret), reported[secret]) for secret, start in starts.items() if start >= 0]


def give(path: Path, ticket: Ticket) -> None:
    with open(draft := f"{path}.draft", "w") as file:
        json.dump(ticket, file)
    os.rename(draft, path)


def take(path: str) -> Ticket | None:
    """Wait for a ticket, which comes just after its task is submitted. A requeued job finds it taken."""
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        with contextlib.suppress(FileNotFoundError):
            os.rename(path, path + _TAKEN)
        with contextlib.suppress(FileNotFoundError), open(path + _TAKEN) as file:
            assignment, *others = json.load(file)
            return Ticket(Assignment(*assignment), *others)
        time.sleep(0.02)
        os.utime(os.path.dirname(path))  # NFS would remember for a minute that the name is not there.
    return None


def withdraw(path: Path) -> bool:
    """Remove a ticket, and return True if a monitor had taken it."""
    for ending in ("", _TAKEN):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{path}{ending}")
            return ending == _TAKEN
    return False
