"""The leader and the commands at 100,000 tasks, against the same at 10,000."""

import sys
from pathlib import Path

from benchmarks.measure import as_users_run_it, compare, cpu_s, in_turns, show
from tests.support.receiver import Receiver
from tests.support.workspace import Workspace

SMALL, LARGE = 10_000, 100_000
PARSE = """
import glob, json
for path in glob.glob(".otel-wf/*/*.jsonl"):
    for line in open(path, "rb"):
        json.loads(line)
"""


def scale(folder: str, rounds: int) -> None:
    runs = {count: as_users_run_it(folder) for count in (SMALL, LARGE)}
    leader = {}
    for count, workspace in runs.items():
        env = {"PYTHONPATH": Path(__file__).parent.parent}
        done = workspace.run(sys.executable, "-m", "benchmarks.generated_run", count, env=env)
        leader[count] = list(map(float, done.stdout.split()))
    (small_s, small_bytes), (large_s, large_bytes) = leader.values()
    show("folding: 100,000 / 10,000", large_s / small_s, f"{large_s:.1f} s against {small_s:.1f} s")
    detail = f"{large_bytes / 2**20:.0f} MiB against {small_bytes / 2**20:.0f} MiB"
    show("our memory in the leader: 100,000 / 10,000", large_bytes / small_bytes, detail)
    files = [path for path in (runs[LARGE].path / ".otel-wf").rglob("*") if path.is_file()]
    show(
        "files left by 100,000 jobs", len(files), f"{sum(path.stat().st_size for path in files) / 1e6:.0f} MB"
    )
    for name, measure in {"sending": _send_s, "tasks": _tasks_s, "report": _report_s}.items():
        taken = in_turns({str(count): lambda w=w, m=measure: m(w) for count, w in runs.items()}, rounds)
        compare(f"{name}: 100,000 / 10,000", taken[str(LARGE)], taken[str(SMALL)])
    show("the report of 100,000 tasks, MB", (runs[LARGE].path / "report.html").stat().st_size / 1e6, "")
    sides = {name: lambda name=name: cpu_s(runs[LARGE], "otel-wf", name) for name in ("why", "status")}
    taken = in_turns({**sides, "parse": lambda: cpu_s(runs[LARGE], sys.executable, "-c", PARSE)}, rounds)
    for name in sides:
        compare(f"{name} at 100,000 / parsing the recording", taken[name], taken["parse"])


def _send_s(workspace: Workspace) -> float:
    receiver = Receiver()  # A new port is a new endpoint, which has had nothing.
    taken_s = cpu_s(workspace, "otel-wf", "send", "--endpoint", receiver.url)
    receiver.close()
    return taken_s


def _tasks_s(workspace: Workspace) -> float:
    return cpu_s(workspace, "otel-wf", "tasks", "--json")


def _report_s(workspace: Workspace) -> float:
    return cpu_s(workspace, "otel-wf", "report", "-o", "report.html")
