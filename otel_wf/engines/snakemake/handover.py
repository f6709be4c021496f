"""Carries jobs' assignments to the Snakemake process that is started for them."""

import base64
import json
import os
import zlib
from collections.abc import Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple

from otel_wf.base.settings import LOCAL
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import Attributes

_VARIABLE = "OTEL_WF_ASSIGNMENTS"
_MOST_IN_A_GROUP = 500  # The command is one argument of a shell, and Linux limits that to 128 KiB.


class Handover(NamedTuple):
    assignment: Assignment
    request: Attributes  # The main process's. A new one fills in defaults that were never asked for.
    shares_stderr: bool  # With jobs that other processes run meanwhile.


def with_handovers(command: str, python: str, handovers: Mapping[str, Handover]) -> str:
    """Add the assignments to a job's command as plain words, since executors quote it in their own ways."""
    content = json.dumps(dict(islice(handovers.items(), _MOST_IN_A_GROUP))).encode()
    packed = base64.urlsafe_b64encode(zlib.compress(content)).decode()
    start = f"{python} -m snakemake "
    return command.replace(start, f"env OTEL_WF_ENDPOINT={LOCAL} {_VARIABLE}={packed} {start}", 1)


@cache
def given_handovers() -> dict[str, Handover]:
    """Read what the leader handed to this process, by the job's name."""
    if _VARIABLE not in os.environ:
        return {}
    unpacked = json.loads(zlib.decompress(base64.urlsafe_b64decode(os.environ[_VARIABLE])))
    return {
        name: Handover(Assignment(*fields[: len(Assignment._fields)]), *rest)
        for name, (fields, *rest) in unpacked.items()
    }
