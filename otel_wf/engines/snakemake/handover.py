"""Starts a job's Snakemake with its assignments, and with the leader's otel-wf from the run's folder."""

import base64
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from otel_wf.base.settings import LOCAL
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import Attributes

SECRETS_VARIABLE, _VARIABLE = "OTEL_WF_ENVVARS", "OTEL_WF_ASSIGNMENTS"
_MOST_IN_A_GROUP = 500  # The command is one argument of a shell, and Linux limits that to 128 KiB.
# Executors put the command in double quotes, so this has no character that means something in those.
_UNPACK = "import base64,sys,zlib;exec(zlib.decompress(base64.urlsafe_b64decode(sys.argv.pop(1))))"
_AS_WITH_M = """
import os, runpy
sys.path[0] = sys.path[0] or os.getcwd()
runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
"""


class Handover(NamedTuple):
    assignment: Assignment
    request: Attributes  # The main process's. A new one fills in defaults that were never asked for.
    shares_stderr: bool  # With jobs that other processes run meanwhile.


def with_own_start(
    command: str, python: str, handovers: Mapping[str, Handover], secrets: Sequence[str], loader: str | None
) -> str:
    """Change how a job's command starts. It gains only plain words, since executors quote in their own ways.

    ``secrets`` are the variables of --envvars, of which Snakemake gives a job only the values.
    """
    assignments = _packed(json.dumps(dict(islice(handovers.items(), _MOST_IN_A_GROUP))))
    variables = f"OTEL_WF_ENDPOINT={LOCAL} {_VARIABLE}={assignments}"
    variables += f" {SECRETS_VARIABLE}={','.join(secrets)}" if secrets else ""
    program = f"-c '{_UNPACK}' {_packed(loader + _AS_WITH_M)}" if loader else "-m snakemake"
    return command.replace(f"{python} -m snakemake ", f"env {variables} {python} {program} ", 1)


@cache
def given_handovers() -> dict[str, Handover]:
    """Read what the leader handed to this process, by the job's name."""
    if _VARIABLE not in os.environ:
        return {}
    unpacked = json.loads(zlib.decompress(base64.urlsafe_b64decode(os.environ[_VARIABLE])))
    return {name: Handover(Assignment(*fields), *rest) for name, (fields, *rest) in unpacked.items()}


def _packed(text: str) -> str:
    return base64.urlsafe_b64encode(zlib.compress(text.encode())).decode()
