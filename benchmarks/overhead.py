"""What otel-wf adds to real Toil and crew runs, to a watched task, and to Python's start."""

import os
import sys
import sysconfig
from pathlib import Path

import otel_wf
from benchmarks.measure import OFF, as_users_run_it, at_once, compare, cpu_s, in_turns, show
from tests.support.bare import bare_node
from tests.support.receiver import Receiver
from tests.support.servers import CACHE
from tests.support.tasks import Ran
from tests.support.workspace import BIN

NO_OPS = """
def root(job):
    for _ in range(39):
        job.addChildJobFn(nothing)

def nothing(job):
    pass
"""
# The usual way: the SDK and its exporter in every worker, one span a job.
WITH_THE_SDK = """
def traced(name):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    provider.get_tracer("flow").start_span(name).end()
    provider.shutdown()

def root(job):
    traced("root")
    for _ in range(39):
        job.addChildJobFn(nothing)

def nothing(job):
    traced("nothing")
"""
COMMANDS = """
def root(job):
    for number in range(1000):
        open(f"file{number}", "w").close()
    for _ in range(1000):
        subprocess.run(["true"], check=True)
"""
WATCHED = """
def task_watched():
    began = time.process_time() - time.thread_time()
    subprocess.run("for i in $(seq 19); do sleep 60 & done; wait", shell=True)
    Path("note").write_text(str(time.process_time() - time.thread_time() - began))
"""


CREW = """
k <- crew::crew_controller_local(workers = 1)
one <- function() { k$push(1); while (is.null(row <- k$pop())) k$wait(); stopifnot(row$status == "success") }
one()
cat(system.time(for (n in 1:300) one())[["elapsed"]] / 300)
k$terminate()
"""


def toil_s(folder: str, body: str, env: dict[str, object]) -> float:
    workspace = as_users_run_it(folder)
    spent = cpu_s(workspace, *workspace.toil_command(body, "--disableChaining=true", "--maxCores=1"), env=env)
    assert (workspace.path / ".otel-wf").exists() != (OFF.items() <= env.items()), "the wrong side recorded"
    return spent


def jobs(folder: str, rounds: int) -> None:
    receiver = Receiver()
    on = {"TOIL_OTEL_ENDPOINT": receiver.url}
    bare = {"PATH": f"{bare_node(Path(folder, 'node'))}:{BIN}:{os.environ['PATH']}"}
    sdk = {**OFF, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}

    def beside_plain(what: str, body: str, env: dict[str, object], node: dict[str, str]) -> None:
        """Two runs at a time, a core each. More would stretch them, and a leader's polling with them."""
        sides = {
            "plain": lambda: toil_s(folder, NO_OPS, {**OFF, **node}),
            "other": lambda: toil_s(folder, body, {**env, **node}),
        }
        taken = at_once(sides, rounds)
        compare(what, taken["other"], taken["plain"])

    beside_plain("40 no-op jobs / plain Toil", NO_OPS, on, {})
    beside_plain("the same on nodes without otel-wf", NO_OPS, on, bare)
    beside_plain("the SDK in every worker / plain Toil", WITH_THE_SDK, sdk, {})
    assert len(receiver.spans) == rounds * (40 + 2 * (2 + 40 * 3)), "a side did not send all its spans"
    receiver.close()


def commands(folder: str, rounds: int) -> None:
    sides = {"plain": lambda: toil_s(folder, COMMANDS, OFF), "ours": lambda: toil_s(folder, COMMANDS, {})}
    taken = in_turns(sides, rounds)
    compare("1,000 commands / plain Toil", taken["ours"], taken["plain"])


def watching(folder: str, rounds: int) -> None:
    """The sampler is the only thread beside the one that waits. It is one task, so one round."""
    sampler_s = float(Ran(as_users_run_it(folder), WATCHED).note("watched"))
    show("watching 20 processes for 60 s, % of a core", 100 * sampler_s / 60, f"{sampler_s * 1000:.0f} ms")


def crew(folder: str, rounds: int) -> None:
    """Time on the clock from a push to its result, one task at a time, so that nothing of ours overlaps."""
    workspace = as_users_run_it(folder)
    r = (CACHE / "r/bin/Rscript", workspace.write("tasks.R", CREW))
    sides = {
        "plain": lambda: float(workspace.run(*r).stdout),
        "ours": lambda: float(workspace.cli("run", "--", *r).stdout),
    }
    taken = in_turns(sides, rounds)
    assert len(workspace.json("tasks")) == 301, "not every task was recorded"
    compare("a crew task that does nothing / plain crew", taken["ours"], taken["plain"])


def start(folder: str, rounds: int) -> None:
    """Every side holds Toil. With the variable unset, our .pth file is all that Python sees of us."""
    workspace = as_users_run_it(folder)
    for name in ("bare", "ours"):
        workspace.run(sys.executable, "-m", "venv", "--without-pip", name)
        (site,) = workspace.path.glob(f"{name}/lib/*/site-packages")
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "otel_wf" not in entry.name or (name, entry.name) == ("ours", "otel_wf.pth"):
                (site / entry.name).symlink_to(entry)
    (site / "otel_wf").symlink_to(Path(otel_wf.__file__).parent)
    workspace.run("ours/bin/python", "-c", "import sys; sys.modules['otel_wf.activation']")
    sides = {
        "bare": lambda: cpu_s(workspace, "bare/bin/python", "-c", "", env=OFF),
        "off": lambda: cpu_s(workspace, "ours/bin/python", "-c", "", env=OFF),
        "on": lambda: cpu_s(workspace, "ours/bin/python", "-c", ""),
    }
    taken = in_turns(sides, 200 * rounds)
    compare("Python's start, switched off / without the package", taken["off"], taken["bare"])
    compare("Python's start, switched on / without the package", taken["on"], taken["bare"])
