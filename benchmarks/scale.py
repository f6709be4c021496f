"""The recording and its readers at 10,000 to 1,000,000 tasks, and against the last release."""

import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.measure import Cost, as_users_run_it, at_once, compare, cost, meanwhile, show
from otel_wf.recording import stored
from otel_wf.recording.folder import create_run, find_run
from otel_wf.recording.span import Span, Value
from otel_wf.recording.step_digest import StepDigest
from otel_wf.recording.writer import RecordingWriter
from tests.support.workspace import Workspace

RELEASED = "8ed01a6"
ROOT = Path(__file__).parent.parent
CLI = (sys.executable, "-m", "otel_wf")
LARGEST_TEN = ("tasks", "--sort", "-memory", "--limit", "10")
SUM_BY_STEP = ("sql", "select step, sum(cpu_s) from tasks group by step")
TWENTY_JOBS = """
def root(job):
    for number in range(19):
        job.addChildJobFn(count, number)

def count(job, number):
    subprocess.run(f"seq {number}00000 | gzip | wc -c", shell=True, check=True)
"""


def released(folder: str, rounds: int) -> None:
    old, new = sides = _old_and_new(folder)
    _both(sides, lambda side: side.toil(TWENTY_JOBS, env={"OTEL_WF_DIR": side.path / "real"}))
    _show_bytes("20 real jobs", new.path / "real", old.path / "real")
    _both(sides, lambda side: side.run(sys.executable, "-m", "benchmarks.generated_run", 100_000))
    _show_bytes("100,000 generated jobs", new.path / ".otel-wf", old.path / ".otel-wf")
    _show_costs(f"send, at 100,000 / {RELEASED}", *_beside(new, old, ("send", "--endpoint")))


def importing(folder: str, rounds: int) -> None:
    sides, dice = _old_and_new(folder), random.Random(1)
    for name, (header, row) in {"table": _TABLE, "Nextflow trace": _TRACE}.items():
        with (path := Path(folder, "rows.tsv")).open("w") as file:
            file.writelines([header + "\n", *(row(number, dice) + "\n" for number in range(500_000))])
        old, new = meanwhile(*(partial(_cli, side, ("import", path)) for side in sides))
        _show_costs(f"import of a {name} / {RELEASED}", new, old)


def scale(folder: str, rounds: int) -> None:
    old, new = _old_and_new(folder)
    (small := as_users_run_it(folder)).env["PYTHONPATH"] = old.env["PYTHONPATH"]  # So both sides can read it.
    small.run(sys.executable, "-m", "benchmarks.generated_run", 10_000)
    small.env["PYTHONPATH"] = new.env["PYTHONPATH"]
    _repeat(small, new, 100)
    old.env["OTEL_WF_DIR"] = str(new.path / ".otel-wf")
    for name in ("status", "why"):
        sides = {side.path.name: lambda w=side, c=name: _cli(w, (c,)).cpu_s for side in (new, small)}
        compare(f"{name}: 1,000,000 / 10,000", *at_once(sides, rounds).values())
    readers = {
        "tasks, the largest ten": LARGEST_TEN,
        "sql, a sum by step": SUM_BY_STEP,
        "cost": ("cost",),
        "compare": ("compare", small.recording().folder.path, "generated"),
        "tasks": ("tasks",),
        "tasks --json": ("tasks", "--json"),
        "tasks --parquet": ("tasks", "--parquet", "tasks.parquet"),
        "advise": ("advise",),
        "backtest": ("backtest",),
        "report": ("report", "-o", "report.html"),
    }
    before = {}
    for name, words in readers.items():
        without, before[name] = _beside(new, old, words)
        _show_costs(f"{name}, no table / {RELEASED}", without, before[name])
    keeping = cost(new, sys.executable, "-m", "otel_wf.analysis.table_keeper", new.recording().folder.path)
    _show_costs(f"keeping the table / cost on {RELEASED}", keeping, before["cost"])
    for name, words in readers.items():
        _show_costs(f"{name}, kept table / {RELEASED}", _cli(new, words), before[name])


def _beside(new: Workspace, old: Workspace, words: tuple[object, ...]) -> list[Cost]:
    """The release has no `sql`, so its quickest pass over all tasks stands in."""
    sides = (new, words), (old, LARGEST_TEN if words == SUM_BY_STEP else words)
    return _both(sides, lambda side: _cli(*side))


def _old_and_new(folder: str) -> tuple[Workspace, Workspace]:
    old, new = as_users_run_it(folder), as_users_run_it(folder)
    (source := old.path / "source").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASED, "otel_wf", "benchmarks"], cwd=ROOT)
    subprocess.run(["tar", "x"], cwd=source, input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
    old.env["PYTHONPATH"], new.env["PYTHONPATH"] = str(source), str(ROOT)
    return old, new


def _both(sides, work):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, sides))


def _cli(workspace: Workspace, words: tuple[object, ...]) -> Cost:
    if words[0] != "send":
        return cost(workspace, *CLI, *words)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as sink:  # A new port has had nothing.
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        return cost(workspace, *CLI, *words, f"http://127.0.0.1:{sink.server_port}")


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments: object) -> None:
        pass


def _repeat(source: Workspace, target: Workspace, times: int) -> None:
    """The source's jobs over and over, each time with other IDs and names, and later."""
    original = find_run(source.path / ".otel-wf", None)
    writer = RecordingWriter(create_run(target.path / ".otel-wf", original.info()))
    spans, curves = list(stored.recorded_spans(original)), stored.curves(original, None, stored.ignore_damage)
    for turn in range(times):
        writer.add_spans(
            _again(span, turn) for span in spans if not turn or span.type not in ("run", "marker")
        )
        writer.add_curves({f"{turn:02x}{key[2:]}": points for key, points in curves.items()})
    for path in original.files("leader", ".json"):
        shutil.copy(path, writer.folder.path)
    (digest := StepDigest()).catch_up(writer.folder)
    digest.save(writer.folder)


def _again(span: Span, turn: int) -> Span:
    def new(old: str) -> str:
        return f"{turn:02x}{old[2:]}"

    own = span.attributes
    changed: dict[str, Value] = {
        k: new(own[k]) for k in ("wf.task.id", "wf.job.span_id", "wf.job.id") if k in own
    }
    changed.update({k: f"{own[k]}{turn}" for k in ("wf.task.name", "wf.batch.job.id") if k in own})
    links, later_ns = tuple(link._replace(span_id=new(link.span_id)) for link in span.links), turn * 10**12
    moved = span._replace(start_ns=span.start_ns + later_ns, end_ns=span.end_ns + later_ns, links=links)
    return moved._replace(
        span_id=new(span.span_id),
        parent_id=span.parent_id and new(span.parent_id),
        attributes={**own, **changed},
    )


def _show_bytes(what: str, new: Path, old: Path) -> None:
    ours, theirs = (sum(p.stat().st_size for p in top.rglob("*") if p.is_file()) for top in (new, old))
    show(f"bytes of {what} / {RELEASED}", ours / theirs, f"{ours:,} against {theirs:,}")


def _show_costs(what: str, one: Cost, other: Cost) -> None:
    show(f"{what}, CPU", one.cpu_s / other.cpu_s, f"{one.cpu_s:.1f} s against {other.cpu_s:.1f} s")
    show(f"{what}, memory", one.peak_mib / other.peak_mib, f"{one.peak_mib} MiB against {other.peak_mib} MiB")


_TABLE = (
    "step\tname\tstatus\tstart_time\tduration_s\tcpu_s\tpeak_memory_bytes\tinput_bytes\trequested_memory_bytes",
    lambda n, dice: (
        f"step{n % 20}\tsample{n}\t{'succeeded' if n % 1000 else 'failed'}\t{1_700_000_000 + n}\t"
        f"{dice.uniform(1, 9000):.2f}\t{dice.uniform(1, 30000):.2f}\t"
        f"{dice.randrange(2**33)}\t{dice.randrange(2**35)}\t{2**34}"
    ),
)
_TRACE = (
    "task_id\thash\tnative_id\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss\tpeak_vmem\trchar\twchar",
    lambda n, dice: (
        f"{n + 1}\t{n % 256:02x}/{n:06x}\t{4000000 + n}\tSAREK:STEP{n % 20} (sample{n})\t"
        + ("COMPLETED\t0" if n % 1000 else "FAILED\t137")
        + f"\t2025-01-{1 + n // 86400:02} {n // 3600 % 24:02}:{n // 60 % 60:02}:{n % 60:02}.{n % 1000:03}\t"
        + "".join(f"{dice.randrange(low, low + 29)}m {dice.randrange(60)}s\t" for low in (30, 1))
        + f"{dice.uniform(1, 800):.1f}%\t"
        + "\t".join(f"{dice.uniform(1, 999):.1f} {dice.choice(['MB', 'GB'])}" for _ in range(4))
    ),
)
