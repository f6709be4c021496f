"""Tasks, status and the report on real Toil runs: live, finished, and with a dead leader."""

import contextlib
import os
import signal
import socket

import psutil
import pytest

from otel_wf.base.units import MIB
from tests.support.live import has_ended
from tests.support.report_page import close_task, open_task, rows_of, text_of, traces_of
from tests.support.workspace import wait_for

pytest.importorskip("toil")

HOLD = """
import os, sys, time
held = b"x" * 150 * 2**20
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
"""
FLOW = """
def hold(job):
    subprocess.run([sys.executable, {folder!r} + "/hold.py", {folder!r} + "/go"], check=True)

def crash(job):
    subprocess.run(["sh", "-c", "echo going down >&2; kill -SEGV $$"], check=True)

def root(job):
    job.addChildJobFn(hold, memory="400M", cores=0.1)
    job.addChildJobFn(crash, cores=0.1)
"""


@contextlib.contextmanager
def held_run(workspace):
    """A leader whose job `crash` has failed, and whose job `hold` runs until the block ends."""

    def both_seen():
        if not list(workspace.path.glob(".otel-wf/*/run.json")):
            return False
        tasks = {task.step: task for task in workspace.recording().tasks()}
        held_bytes = "hold" in tasks and tasks["hold"].usage.last_memory_bytes
        return (held_bytes or 0) > 150 * MIB and "crash" in tasks and tasks["crash"].cause

    workspace.write("hold.py", HOLD)
    command = workspace.toil_command(FLOW.format(folder=str(workspace.path)))
    log = workspace.path / "leader.log"
    with log.open("w") as output, workspace.start(*command, stdout=output, stderr=output) as leader:
        try:
            wait_for(lambda: leader.poll() is not None or both_seen(), "the jobs to be recorded", 300)
            assert leader.poll() is None, log.read_text()[-4000:]
            yield leader
        finally:
            workspace.write("go", "")


def test_a_run_while_it_goes_on_and_after_it_has_ended(workspace, open_report):
    with held_run(workspace) as leader:
        (now,) = workspace.json("status")
        workspace.cli("report", "-o", "live.html")
        assert [row["step"] for row in workspace.json("tasks", "--status=running")] == ["hold"]
    assert (now["status"], now["leader"]["pid"], now["leader"]["dead"]) == ("running", leader.pid, False)
    assert now["counts"] == {"succeeded": 1, "failed": 1, "running": 1, "queued": 0}
    (running,) = now["running"]
    assert running["host"] == socket.gethostname() and "hold.py" in running["command"]
    assert running["last_memory_bytes"] > 150 * MIB and running["last_seen_time"] > running["start_time"]
    page = open_report(workspace.path / "live.html")
    assert text_of(page, "#outcome") == "Running"
    assert "1 succeeded 1 failed 1 running" in text_of(page, "#total-tasks")

    rows = workspace.json("tasks", "--sort=-memory")
    assert (rows[0]["step"], rows[0]["status"], rows[0]["usage_partial"]) == ("hold", "succeeded", False)
    assert "2 succeeded, 1 failed, 0 running, 0 queued" in workspace.cli("status").stdout
    workspace.cli("report", "-o", "ended.html")
    page = open_report(workspace.path / "ended.html")
    assert text_of(page, "#outcome") == "Failed"
    assert "SIGSEGV" in text_of(page, "#failures")
    page.click("#critical-path summary")
    assert [row[0] for row in rows_of(page, "#critical-path tbody")] == ["root", "hold"]
    open_task(page, "hold")
    peak_mib = max(traces_of(page, "dialog .js-plotly-plot")["memory"]["y"])
    assert peak_mib == pytest.approx(rows[0]["peak_memory_bytes"] / MIB, rel=0.05)
    close_task(page)
    open_task(page, "crash")
    assert rows_of(page, "#task-commands tbody")[0][1] == "SIGSEGV"


def test_a_killed_leader_is_reported_dead(workspace, open_report):
    with held_run(workspace) as leader:
        orphans = psutil.Process(leader.pid).children(recursive=True)
        os.kill(leader.pid, signal.SIGKILL)
        leader.wait()
        status, tasks = workspace.cli("status").stdout, workspace.cli("tasks")
        workspace.cli("report", "-o", "report.html")
    # The workspace compares what the readers say, so the journals must be at rest.
    wait_for(lambda: all(map(has_ended, orphans)), "the dead leader's workers to end")
    assert f"The leader is dead: process {leader.pid}" in status and "hold.py" in status
    assert "The leader is dead" in tasks.stderr and "crash" in tasks.stdout
    page = open_report(workspace.path / "report.html")
    assert text_of(page, "#outcome") == "Leader died"
    assert "SIGSEGV" in text_of(page, "#failures")
