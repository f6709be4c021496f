"""However a run or a worker ends, its tree is whole and each span is delivered once."""

import contextlib
import signal

import psutil
import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from tests.support import held
from tests.support.trees import assert_whole, linked
from tests.support.workspace import wait_for

pytestmark = pytest.mark.core

WAITS = """
def root(job):
    return job.addChildJobFn(align, memory="210M").rv()

def align(job):
    subprocess.run(["true"])
    if not os.path.exists(os.environ["GO"]):
        subprocess.run(["sleep", "600"])
    return "aligned"
"""


def start_waiting_run(workspace, *options, **how):
    workspace.env["GO"] = str(workspace.path / "go")
    with (workspace.path / "log").open("w") as log:
        # A test runner started in the background passes on an ignored SIGINT.
        command = ["env", "--default-signal=INT", *workspace.toil_command(WAITS, *options)]
        leader = workspace.start(*command, stdout=log, stderr=log, **how)

    def sleeping():
        return list(workspace.path.glob(".otel-wf/*/run.json")) and [
            span for span in workspace.spans("subprocess") if span.name == "sleep"
        ]

    wait_for(sleeping, "the job's command")
    return leader


def kill_all(leader):
    family = [psutil.Process(leader.pid), *psutil.Process(leader.pid).children(recursive=True)]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    leader.wait()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), "the workers' end")


def assert_delivered_once(workspace, receiver):
    workspace.cli("send", "--endpoint", receiver.url)
    assert_whole(workspace.recording())
    assert receiver.span_ids == sorted(span.span_id for span in workspace.spans())


@pytest.mark.parametrize("how", ["toil kill", "Ctrl-C"])
def test_a_stopped_run_closes_all_that_was_open(workspace, how):
    leader = start_waiting_run(workspace)
    if how == "Ctrl-C":
        leader.send_signal(signal.SIGINT)
    else:
        workspace.run("toil", "kill", workspace.path / "store")
    assert leader.wait() != 0
    assert_whole(workspace.recording())
    failed = {span.type: span.text(attr.CAUSE) for span in workspace.spans() if span.failed}
    assert failed == dict.fromkeys(("run", "job", "task", "subprocess"), "cancelled")
    assert "\notel-wf: next:" in (workspace.path / "log").read_text()


def test_after_a_killed_leader_send_closes_and_delivers(workspace, receiver):
    kill_all(start_waiting_run(workspace))
    assert workspace.json("runs")[0]["leader_dead"]
    assert_delivered_once(workspace, receiver)
    assert_delivered_once(workspace, receiver)
    assert [(row["name"], row["status"]) for row in workspace.json("tasks")] == [
        ("root", "succeeded"),
        ("align", "failed"),
    ]


def test_a_restart_after_a_killed_leader_joins_the_run(workspace, receiver):
    kill_all(start_waiting_run(workspace))
    (workspace.path / "go").touch()
    done = workspace.toil(WAITS, "--restart", env={"TOIL_OTEL_ENDPOINT": receiver.url})
    assert done.stdout.strip() == "aligned"
    assert_delivered_once(workspace, receiver)
    first, second = workspace.spans("run")
    assert first.failed and not second.failed and linked(second, "restart_of") == {first.span_id}
    cut_short, again = (span for span in workspace.spans("job") if span.name == "job align")
    assert linked(again, "retry_of") == {cut_short.span_id} and again.integer(attr.JOB_ATTEMPT) == 2
    assert [run["status"] for run in workspace.json("runs")] == ["succeeded"]


def test_the_leader_closes_a_killed_workers_task_and_command_and_saves_its_inputs(workspace):
    body = """
    def root(job):
        with job.fileStore.writeGlobalFileStream(basename="reads.fq") as (stream, reads):
            stream.write(b"ACGT")
        job.addChildJobFn(assemble, reads, memory="210M")

    def assemble(job, reads):
        job.fileStore.readGlobalFile(reads, "reads.fq")
        code = "import os, runpy; kept = runpy.run_path(os.environ['HELD'], run_name='__main__'); os.remove('reads.fq'); os.killpg(0, 9)"
        subprocess.run([sys.executable, "-c", code, "300", "reads.fq", os.environ["RUNS"]])
    """
    done = workspace.toil(
        body, env={"HELD": held.__file__, "RUNS": workspace.path / ".otel-wf"}, status="fail"
    )
    assert_whole(workspace.recording())
    (command,) = workspace.spans("subprocess")
    assert command.failed and command.text(attr.CLOSED_BY) == "leader"
    row, (entry,) = workspace.json("tasks")[-1], workspace.json("why")
    assert row["usage_partial"] and 300 * MIB < row["peak_memory_bytes"] < 400 * MIB
    assert (entry["step"], entry["cause"], entry["signal"]) == ("assemble", "out_of_memory", "SIGKILL")
    assert (
        workspace.recording().folder.incidents / entry["incident"] / "inputs/reads.fq"
    ).read_text() == "ACGT"
    assert f"otel-wf replay {entry['incident']}" in done.stderr


def test_workers_killed_at_random_leave_the_result_and_a_whole_tree(workspace, receiver):
    body = """
    def root(job):
        return [job.addChildJobFn(square, number).rv() for number in range(3)]

    def square(job, number):
        return int(subprocess.check_output(f"sleep 0.1; echo {number * number}", shell=True))
    """
    options = ("--badWorker=0.5", "--badWorkerFailInterval=0.15", "--retryCount=40")
    if "--retryBackoffSeconds" in workspace.toil(body, "--help").stdout:  # Since Toil 9.
        options += ("--retryBackoffSeconds=0.01", "--retryBackoffFactor=1")
    assert (
        workspace.toil(body, *options, env={"TOIL_OTEL_ENDPOINT": receiver.url}).stdout.strip() == "[0, 1, 4]"
    )
    assert_delivered_once(workspace, receiver)


def test_two_runs_in_one_folder_stay_apart(workspace):
    command = workspace.toil_command("def root(job): return os.getpid()")
    leaders = [workspace.start(*command[:2], workspace.path / store, *command[3:]) for store in "ab"]
    pids = sorted(int(leader.communicate()[0]) for leader in leaders)
    recordings = [workspace.recording(run["id"]) for run in workspace.json("runs")]
    for recording in recordings:
        assert_whole(recording)
    assert sorted(span.integer(attr.PID) for r in recordings for span in r.spans("task")) == pids
