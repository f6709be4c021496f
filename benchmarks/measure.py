"""CPU time of whole process trees, taken in turns so that a busy moment hits every side alike."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from tests.support.workspace import Workspace

OFF = {"TOIL_OTEL_ENDPOINT": None}


def as_users_run_it(folder: str | Path) -> Workspace:
    workspace = Workspace(tempfile.mkdtemp(dir=folder))
    del workspace.env["OTEL_WF_STRICT"]
    return workspace


def cpu_s(workspace: Workspace, *command: object, env: Mapping[str, object] | None = None) -> float:
    """Of the command and all that it waits for."""
    with tempfile.TemporaryFile() as log:
        process = workspace.start(*command, env=env, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return usage.ru_utime + usage.ru_stime


def medians(sides: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    taken: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(list(sides)) if number % 2 else sides:
            taken[name].append(sides[name]())
    return {name: statistics.median(values) for name, values in taken.items()}


def show(what: str, ratio: float, detail: str) -> None:
    print(f"{what:<58}{ratio:8.3f}   {detail}", flush=True)
