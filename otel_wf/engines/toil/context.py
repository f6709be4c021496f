"""Carries a job's assignment to its worker, as a ``--context`` argument.

The environment will not do: some batch systems drop it, and the leader's own overwrites it. The argument is
a pickled ``nullcontext``, so a worker without otel-wf is not disturbed. ``otel_wf.pth`` knows its start.
"""

import base64
import contextlib
import json
import pickle
from collections.abc import Sequence
from functools import cache
from typing import Any

from otel_wf.base.guard import guard
from otel_wf.recording.assignment import Assignment

PREFIX = "Y2NvbnRleHRsaWIKbnVsbGNvbnRleHQKcDAKKFZvdGVsLXdm"
_TAG = "otel-wf "
_IN_A_WORKER = ("seams", "worker_hooks", "file_hooks", "cwl_hooks", "wdl_hooks", "labels", "chaining")

# Under --debugWorker the leader runs the job in its own process, and ignores the argument.
in_process: Assignment | None = None


def with_assignment(command: str, assignment: Assignment | None) -> str:
    """Add an assignment to a worker's command. With none, the argument only activates otel-wf there."""
    bundle_the_worker()

    class Context:
        def __reduce__(self) -> tuple[Any, ...]:
            return contextlib.nullcontext, (_TAG + json.dumps(assignment, separators=(",", ":")),)

    # Protocol 0 has no length in front, so every such argument starts alike.
    return f"{command} --context {base64.b64encode(pickle.dumps(Context(), 0)).decode()}"


@cache
def bundle_the_worker() -> None:
    """Make the one file from which workers import, before the first of them starts."""
    with guard("bundling the worker's modules"):
        from otel_wf.base.bundling import refresh_bundle
        from otel_wf.worker.seams import SEAMS

        own = (f"otel_wf.engines.toil.{name}" for name in _IN_A_WORKER)
        hooks = (seam.hook.partition(":")[0] for seam in SEAMS)
        refresh_bundle("toil", {"otel_wf.base.own_modules", *own, *hooks})


def assignment_in(argv: Sequence[str]) -> Assignment | None:
    for argument in argv:
        if argument.startswith(PREFIX):
            fields = json.loads(pickle.loads(base64.b64decode(argument)).enter_result.removeprefix(_TAG))
            if fields is not None:
                return Assignment(*fields[: len(Assignment._fields)])
    return None
