"""CPU time of whole process trees, taken side by side so that a busy moment hits every side alike."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support.workspace import Workspace

OFF = {"TOIL_OTEL_ENDPOINT": None}
Sides = Mapping[str, Callable[[], float]]
Timings = dict[str, list[float]]


def as_users_run_it(folder: str | Path) -> Workspace:
    workspace = Workspace(tempfile.mkdtemp(dir=folder))
    del workspace.env["OTEL_WF_STRICT"]
    return workspace


class Cost(NamedTuple):
    cpu_s: float
    peak_mib: int


def cpu_s(workspace: Workspace, *command: object, env: Mapping[str, object] | None = None) -> float:
    return cost(workspace, *command, env=env).cpu_s


def cost(workspace: Workspace, *command: object, env: Mapping[str, object] | None = None) -> Cost:
    """Of the command and all that it waits for."""
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile() as peak:
        # Through time, since a child's peak starts from that of its parent.
        process = workspace.start(
            "/usr/bin/time", "-f%M", "-o", peak.name, *command, env=env, stdout=subprocess.DEVNULL, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, int(peak.read()) // 1024)


def in_turns(sides: Sides, rounds: int) -> Timings:
    taken: Timings = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(list(sides)) if number % 2 else sides:
            taken[name].append(sides[name]())
    return taken


def at_once(sides: Sides, rounds: int) -> Timings:
    """For small differences between long runs: a shared machine's speed drifts by more in one turn."""
    with ThreadPoolExecutor(len(sides)) as pool:
        taken = [list(pool.map(lambda side: side(), sides.values())) for _ in range(rounds)]
    return {name: [row[index] for row in taken] for index, name in enumerate(sides)}


def meanwhile(long: Callable[[], Cost], brief: Callable[[], Cost]) -> tuple[Cost, Cost]:
    """The brief side runs over and over while the long one does, so that both meet the same drift."""
    with ThreadPoolExecutor(1) as pool:
        running, repeats = pool.submit(long), [brief()]
        while not running.done():
            repeats.append(brief())
    mean_s = statistics.fmean(each.cpu_s for each in repeats)
    return running.result(), Cost(mean_s, max(each.peak_mib for each in repeats))


def compare(what: str, times_s: list[float], against_s: list[float]) -> None:
    """Shows the median of the rounds' ratios."""
    ratios = sorted(one / other for one, other in zip(times_s, against_s, strict=True))
    low, high = ratios[len(ratios) // 4], ratios[-1 - len(ratios) // 4]
    sides = f"{statistics.median(times_s):.3g} s against {statistics.median(against_s):.3g} s"
    show(what, statistics.median(ratios), f"{sides}; quartiles {low:.3f} to {high:.3f}")


def show(what: str, ratio: float, detail: str) -> None:
    print(f"{what:<58}{ratio:8.3f}   {detail}", flush=True)
