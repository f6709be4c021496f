"""Measures what ``otel-wf exec`` adds to one command."""

import sys
from pathlib import Path

from benchmarks.measure import OFF, as_users_run_it, compare, cpu_s, in_turns


def exec_true(folder: str, rounds: int) -> None:
    workspace, otel_wf = as_users_run_it(folder), Path(sys.executable).with_name("otel-wf")
    sides = {
        "bare": lambda: cpu_s(workspace, sys.executable, "-c", "", env=OFF),
        "exec": lambda: cpu_s(workspace, otel_wf, "exec", "--", "true", env=OFF),
    }
    taken = in_turns(sides, 20 * rounds)
    compare("exec -- true, with a file as its stderr / Python's start", taken["exec"], taken["bare"])
