"""Carries jobs' assignments to the Snakemake process that is started for them."""

from __future__ import annotations

import base64
import json
import os
import zlib
from collections.abc import Mapping
from functools import cache
from itertools import islice

from otel_wf.recording.assignment import Assignment
from otel_wf.settings import LOCAL

_VARIABLE = "OTEL_WF_ASSIGNMENTS"
_MOST_IN_A_GROUP = 500  # The command is one argument of a shell, and Linux limits that to 128 KiB.


def with_assignments(command: str, python: str, assignments: Mapping[str, Assignment]) -> str:
    """Executors quote the command in their own ways and put srun before it, so add only plain words."""
    content = json.dumps(dict(islice(assignments.items(), _MOST_IN_A_GROUP))).encode()
    packed = base64.urlsafe_b64encode(zlib.compress(content)).decode()
    start = f"{python} -m snakemake "
    return command.replace(start, f"env OTEL_WF_ENDPOINT={LOCAL} {_VARIABLE}={packed} {start}", 1)


@cache
def given_assignments() -> dict[str, Assignment]:
    """By the job's name."""
    if _VARIABLE not in os.environ:
        return {}
    unpacked = json.loads(zlib.decompress(base64.urlsafe_b64decode(os.environ[_VARIABLE])))
    return {name: Assignment(*fields[: len(Assignment._fields)]) for name, fields in unpacked.items()}
