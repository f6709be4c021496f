"""Measures what recording adds to a Nextflow task, and sets our figures beside those of Nextflow's trace."""

import csv
import statistics
from pathlib import Path

from benchmarks.measure import OFF, as_users_run_it, cpu_s, in_turns, show
from tests.support.nextflow import with_nextflow

TASKS = 60
PIPELINE = """
process COUNT {
    input: val number
    output: path 'count'
    script: "seq $number | wc -l > count"
}
workflow { COUNT(Channel.of(1..%d)) }
"""
SHARE = Path(__file__).parents[1] / "tests/engines/nextflow/pipeline/bin/share.py"
SPIN = "python3 -c 'import time\\nwhile time.process_time() < 2: pass'"
# Each case's script, the column that it tests, and the true figure without the interpreter's own.
CASES = {
    "steady": (
        "python3 -c 'import time; held = bytes(range(256)) * 819200; time.sleep(5)'",
        "memory",
        "200 MiB",
    ),
    "shared": (f"{SHARE} 200 5", "memory", "200 MiB"),
    "failed": (f"{SHARE} 300 2; exit 1", "memory", "300 MiB"),
    "spike": (f"sleep 15; {SHARE} 400 1; sleep 1", "memory", "400 MiB"),
    "cpu": (SPIN, "cpu", "2 s"),
    "failed_cpu": (f"{SPIN}; exit 1", "cpu", "2 s"),
}


def nextflow(folder: str, rounds: int) -> None:
    def side(*before: str, after: tuple[str, ...] = ()) -> float:
        workspace = with_nextflow(as_users_run_it(folder))
        workspace.write("main.nf", PIPELINE % TASKS)
        taken_s = cpu_s(workspace, *before, "nextflow", "run", "main.nf", *after, env=OFF)
        if before and sum(row["cpu_s"] is not None for row in workspace.json("tasks")) != TASKS:
            raise SystemExit("not every task was measured")
        return taken_s

    sides = {
        "plain": side,
        "traced": lambda: side(after=("-with-trace",)),
        "ours": lambda: side("otel-wf", "run"),
    }
    taken = {name: statistics.median(times_s) for name, times_s in in_turns(sides, rounds).items()}
    for other, words in (("traced", "-with-trace"), ("plain", "neither")):
        more_s = (taken["ours"] - taken[other]) / TASKS
        detail = f"{taken['ours']:.3g} s against {taken[other]:.3g} s; {more_s:+.3f} s a task"
        show(f"{TASKS} Nextflow tasks, recorded / {words}", taken["ours"] / taken[other], detail)


def nextflow_accuracy(folder: str, rounds: int) -> None:
    """Print both tools' figures for each case. Each measures a run of its own, so neither sees the other."""
    workspace = with_nextflow(as_users_run_it(folder))
    processes = (f'process {name.upper()} {{\n script: """{case[0]}"""\n}}\n' for name, case in CASES.items())
    workspace.write("main.nf", f"{''.join(processes)}workflow {{ {'(); '.join(CASES).upper()}() }}")
    workspace.write("nextflow.config", "process.errorStrategy = 'ignore'\ntrace.raw = true")
    workspace.run("nextflow", "run", "main.nf", "-with-trace", "trace.txt", env=OFF)
    workspace.cli("run", "nextflow", "run", "main.nf")
    with (workspace.path / "trace.txt").open() as file:
        theirs = {row["name"].lower(): row for row in csv.DictReader(file, delimiter="\t")}
    for row in workspace.json("tasks"):
        traced, (_, column, truth) = theirs[name := row["name"].lower()], CASES[name]
        if column == "memory":
            own = f"{row['peak_memory_bytes'] / 2**20:.0f} MiB"
            other = traced["peak_rss"].isdecimal() and f"{int(traced['peak_rss']) / 2**20:.0f} MiB"
        else:
            own = f"{row['cpu_s']:.2f} s"
            other = traced["%cpu"] != "-" and f"{float(traced['%cpu']) * int(traced['realtime']) / 1e5:.2f} s"
        print(f"{name:<12} true {truth:<9} otel-wf {own:<9} trace {other or 'nothing'}")
