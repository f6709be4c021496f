import contextlib
import json
import os
import signal
import socket
import sys
import threading

import psutil
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from otel_wf.cli.main import main
from otel_wf.conventions import attributes as attr
from otel_wf.worker.activity import _what_it_waits_on
from otel_wf.worker.usage import procfs
from otel_wf.worker.usage.process import Memory, Process, Totals
from tests.support.live import SOON, UNTIL_RELEASED, by_name, has_ended, running
from tests.support.receiver import Receiver
from tests.support.workspace import wait_for

TOIL = """
import socket, threading
def released():
    return os.path.exists(os.environ["RELEASE"])

def lock(job):
    subprocess.check_call(["flock", os.environ["RELEASE"] + ".lock", "true"])
def fifo(job):
    subprocess.check_call("mkfifo p; cat p | sort & " + UNTIL + "; echo > p; wait", shell=True)
def polls(job):
    subprocess.check_call(UNTIL, shell=True)
def downloads(job):
    with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as source:
        while source.recv(10) and not released():
            pass
def writes(job):
    while not released():
        print(".", file=sys.stderr, flush=True)
        time.sleep(0.5)
def computes(job):
    subprocess.check_call(["sh", "-c", 'while [ ! -e "$RELEASE" ]; do :; done'])
class Store(Job.Service):
    def start(self, job): return 1
    def check(self): return True
    def stop(self, job): pass

def root(job):
    for function in (lock, fifo, polls, downloads, writes, computes):
        job.addChildJobFn(function, cores=0.1)
    job.addService(Store(cores=0.1))
"""
SNAKEFILE = """
rule all:
    input: expand("chunk.{n}", n=list("abcdefg")), "waited", "sink"
rule chunk:
    output: "chunk.{n}"
    shell: "[ {wildcards.n} != a ] || while [ ! -e release ]; do :; done; touch {output}"
rule wait:
    output: "waited"
    log: "wait.log"
    shell: "echo waiting for the lock > {log}; while [ ! -e release ]; do sleep 1; done; touch {output}"
rule source:
    output: pipe("stream")
    shell: "(while [ ! -e release ]; do sleep 1; done) > {output}"
rule sink:
    input: "stream"
    output: "sink"
    shell: "cat {input} > {output}"
"""
# It follows the clock, so that a busy machine cannot make its growth uneven.
GROWS = """
import os, time
held, began = [], time.monotonic()
while not os.path.exists("release"):
    while len(held) < min(10 * (time.monotonic() - began), 400):
        held.append(b"x" * 2**20)
    time.sleep(0.1)
"""


def status_when(workspace, condition, what):
    """Ask in this process, since a new one for each look would take a core from the run."""

    def look():
        env = {"OTEL_WF_DIR": str(workspace.path / ".otel-wf"), "OTEL_WF_STALL_AFTER": None}
        done = CliRunner(env=env).invoke(main, ["status", "--json"], catch_exceptions=False)
        return done.exit_code == 0 and condition(now := json.loads(done.stdout)[0]) and now

    return wait_for(look, what)


def have_run_a_while(now, count):
    return len(now["running"]) == count and all((row["duration_s"] or 0) > 7 for row in now["running"])


@pytest.fixture
def trickle():
    """A server that sends ten bytes a second."""

    def serve():
        with contextlib.suppress(OSError), server.accept()[0] as client:
            while not stop.wait(0.1) and client.send(b"x", socket.MSG_NOSIGNAL):
                pass

    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


def test_toil_tasks_that_wait_are_idle_and_slow_ones_are_working(workspace, trickle, inbox):
    receiver = Receiver()
    env = {**SOON, "PORT": trickle, "TOIL_OTEL_ENDPOINT": receiver.url, "OTEL_WF_NOTIFY": inbox.url}
    command = workspace.toil_command(f"UNTIL = {UNTIL_RELEASED!r}\n{TOIL}")
    holder = workspace.start("flock", "release.lock", "sh", "-c", UNTIL_RELEASED, env={"RELEASE": "release"})
    with holder, running(workspace, *command, env={**env, "OTEL_METRIC_EXPORT_INTERVAL": 1000}):

        def settled(now):
            others = {
                name: row["activity"] for name, row in by_name(now).items() if row["activity"] != "working"
            }
            if not have_run_a_while(now, 7) or others != dict.fromkeys(("lock", "fifo", "polls"), "idle"):
                return False
            return by_name(now)["computes"]["recent_cores"] > 0.02  # In any one second it may get no core.

        now = by_name(status_when(workspace, settled, "the tasks that wait, and only those, to be idle"))
        assert now["lock"]["activity"] == "idle" and now["lock"]["idle_s"] >= 3
        assert (now["lock"]["waits_on"], now["fifo"]["waits_on"]) == ("a lock (flock)", "a named pipe (cat)")
        assert now["lock"]["recent_cores"] < 0.02
        text = workspace.cli("status").stdout
        assert "waiting on a lock (flock)" in text and "It runs: flock" in text and "Time left: " in text
        patient = workspace.json("status", env={"OTEL_WF_STALL_AFTER": "1h"})[0]
        assert {row["activity"] for row in patient["running"]} == {"working"}
        page = workspace.path / "now.html"
        workspace.cli("report", "-o", page)
        assert "waiting on a named pipe (cat)" in page.read_text()
        wait_for(lambda: "idle lock" in [span.name for span in receiver.spans], "the marker")
        wait_for(lambda: _idle_tasks(receiver) == 3, "the metric")
        wait_for(lambda: "idle for" in inbox.text, "the message")
    markers = {span.name for span in workspace.spans("marker") if attr.QUIET in span.attributes}
    assert markers == {"idle lock", "idle fifo", "idle polls"}
    receiver.close()


def _idle_tasks(receiver):
    sent = [m for r in receiver.metrics[-1:] for m in r.resource_metrics[0].scope_metrics[0].metrics]
    points = [point for metric in sent if metric.name == "wf.task.idle" for point in metric.gauge.data_points]
    return sum(point.as_double or point.as_int for point in points)


def test_snakemake_has_an_idle_rule_a_straggler_and_a_plan(workspace):
    workspace.write("Snakefile", SNAKEFILE)
    with running(workspace, "snakemake", "--cores", "12", env={**SOON, "OTEL_WF_ENDPOINT": "local"}):

        def settled(now):
            found = {name: list(row["concerns"]) for name, row in by_name(now).items()}
            expected = {"wait": ["idle"], "chunk[n=a]": ["straggler"], "source": [], "sink": []}
            return have_run_a_while(now, 4) and found == expected

        now = status_when(workspace, settled, "one idle rule and one straggler")
        chunk = next(step for step in now["steps"] if step["step"] == "chunk")
        assert (chunk["succeeded"], chunk["running"], chunk["planned"]) == (6, 1, 7)
        assert now["time_left"]["high_s"] is None
        assert "waiting for the lock" in workspace.cli("logs", "wait").stdout


def test_a_cwl_tool_is_idle_though_its_runner_polls_it_and_its_time_limit_is_a_hang(workspace):
    workspace.write(
        "tool.cwl",
        """
        cwlVersion: v1.2
        class: CommandLineTool
        requirements: {ToolTimeLimit: {timelimit: 10}, ResourceRequirement: {ramMin: 200, tmpdirMin: 1, outdirMin: 1}}
        baseCommand: [sh, -c, "echo to stdout; echo to stderr >&2; exec tail -f /dev/null"]
        inputs: []
        outputs: []
        """,
    )
    at_once = {"OTEL_WF_STALL_AFTER": "1s"}  # The limit is cwltool's own timer, which no test can hold back.
    workspace.run("toil-cwl-runner", "--retryCount=0", "tool.cwl", env=at_once, status="fail")
    (group,) = workspace.json("why")
    assert (group["cause"], group["reason"]) == ("time_limit", "hang")
    assert "idle for its last" in " ".join(group["evidence"]) and "Raise" not in group["advice"]
    assert {"to stdout", "to stderr"} <= set(workspace.cli("logs", group["tasks"][0]).stdout.splitlines())


def test_exec_turns_idle_then_silent_and_tells_of_it(workspace, inbox):
    env = {**SOON, "OTEL_WF_NOTIFY": inbox.url}
    with running(
        workspace, "otel-wf", "exec", "--run", "r", "--", "sh", "-c", UNTIL_RELEASED, env=env
    ) as process:

        def is_(activity):
            return lambda now: [row["activity"] for row in now["running"]] == [activity]

        status_when(workspace, is_("idle"), "it to be idle")
        wait_for(lambda: "idle for" in inbox.text, "the message")
        assert [span.name for span in workspace.spans("marker")] == ["idle sh"]
        os.kill(process.pid, signal.SIGSTOP)
        try:
            (row,) = status_when(workspace, is_("silent"), "it to be silent")["running"]
        finally:
            os.kill(process.pid, signal.SIGCONT)
        assert row["recent_cores"] is None and "silent for" in row["concerns"]["silent"]
    assert len(inbox.messages) == 1


def test_steady_growth_is_pointed_out_before_the_limit(workspace):
    with running(
        workspace, "otel-wf", "exec", "--memory", "300M", "--", sys.executable, "-c", GROWS, env=SOON
    ):
        now = status_when(
            workspace, lambda now: any("memory_limit" in row["concerns"] for row in now["running"]), "growth"
        )
    (row,) = now["running"]
    assert "reaches its 286 MiB in" in row["concerns"]["memory_limit"] and row["last_memory_bytes"] < 300e6


@pytest.mark.parametrize(
    ("seen_before", "waits_on"), [({1}, None), ({1, 2}, "disk (ls)")], ids=["just_started", "stuck"]
)
def test_a_shell_that_is_starting_a_program_does_not_wait_on_disk(monkeypatch, seen_before, waits_on):
    def in_state_d(pid, name, *children):
        return Process(pid, pid, name, False, False, 0, Memory(), Totals(), children, b"0 (x) D 0")

    monkeypatch.setattr(procfs, "read", lambda path: b"")
    monkeypatch.setattr(procfs, "stream_of", lambda pid, number: "")
    assert _what_it_waits_on([in_state_d(1, "sh", 2), in_state_d(2, "ls")], seen_before)[0] == waits_on


def test_a_bad_stall_setting_gets_a_warning_and_the_default(workspace):
    done = workspace.cli("exec", "--", "true", env={"OTEL_WF_STALL_AFTER": "soon"})
    assert "OTEL_WF_STALL_AFTER: 'soon' is not a duration" in done.stderr


def test_the_live_view_fits_80_columns_and_ends_with_the_run(workspace):
    body = f"""
    def root(job):
        for n in range(30):
            job.addChildJobFn(wait, name="非常に長い名前" * 9 + str(n), cores=0.5).description.jobName += "x" * 90 + str(n % 15)
    def wait(job):
        if not os.path.exists(os.environ["RELEASE"]): subprocess.check_call({UNTIL_RELEASED!r}, shell=True)
    """
    with running(workspace, *workspace.toil_command(body, "--maxCores=1"), env=SOON) as leader:
        status_when(
            workspace,
            lambda now: now["queued"] and any(row["idle_s"] for row in now["running"]),
            "an idle task",
        )
        with workspace.start("otel-wf", "status", "--watch") as watch:
            first = [watch.stdout.readline()]
            workers = psutil.Process(leader.pid).children()
            leader.kill()
            leader.wait()
            lines = first + watch.stdout.readlines()
        leader.returncode = 0
    wait_for(lambda: all(map(has_ended, workers)), "the workers, which still write to the run")
    assert watch.returncode == 0 and max(cell_len(line.rstrip("\n")) for line in lines) <= 80
    for word in ("Needs a look", "STEP", "Queued", "ACTIVITY", "is dead"):
        assert word in "".join(lines)
