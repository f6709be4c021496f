"""WDL and toil.lib.docker under real rootless Docker, and CWL under real Apptainer."""

import contextlib
import json
import time
from functools import partial

import psutil
import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from otel_wf.recording.usage import Usage
from tests.support.containers import IMAGE
from tests.support.trees import assert_whole
from tests.support.workspace import QUICK, WORKFLOWS, wait_for

HOLD_200_MIB = "dd if=/dev/zero bs=200M count=1 | sleep 150; true"


def run_until_measured(workspace, *command, holds=1, daemon_pid=None, env=None):
    """Run a workflow, and end each of its holds once the worker has reported it. Returns its stdout."""

    def find(name, above_pid, rss_bytes=0):
        for each in psutil.Process(above_pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.name() == name and each.memory_info().rss >= rss_bytes:
                    return each
        return None

    def is_reported(since_s):
        now = {span.type: span for span in workspace.recording().open_spans()}
        held_bytes = Usage.of(now["subprocess"].attributes).peak_memory_bytes or 0
        return held_bytes > 200 * MIB and now["task"].number(attr.LAST_SEEN) > since_s

    with (log := workspace.path / "log").open("w") as file:
        leader = workspace.start(*command, env=env, stderr=file)
    with leader:
        for _ in range(holds):
            dd = wait_for(partial(find, "dd", daemon_pid or leader.pid, 200 * MIB), "dd to fill its buffer")
            sleep = wait_for(partial(find, "sleep", dd.ppid()), "sleep")
            wait_for(partial(is_reported, time.time() + 0.5), "a report of it")
            sleep.terminate()
            wait_for(lambda dd=dd: not dd.is_running(), "dd to end")
        said = leader.stdout.read()
    assert leader.returncode == 0, log.read_text()[-8000:]
    return said


def test_a_wdl_workflow_is_traced_and_measured_under_docker(docker):
    workspace = docker.workspace()
    workspace.write("count.wdl", (WORKFLOWS / "count.wdl").read_text())
    workspace.write("a.txt", "x\n" * 4)
    workspace.write("in.json", '{"count.samples": ["a.txt"]}')
    runner = ("toil-wdl-runner", "count.wdl", "in.json", "--container=docker", *QUICK)
    said = run_until_measured(workspace, *runner, daemon_pid=docker.pid)
    assert json.loads(said) == {"count.counts": [4], "count.parents": ["none"]}
    assert_whole(workspace.recording())
    (task,) = [task for task in workspace.recording().tasks() if not task.internal]
    assert (task.step, task.name, task.usage.input_bytes) == ("lines", "lines.0", 8)
    (command,) = workspace.spans("subprocess")
    assert (command.name, command.text(attr.CONTAINER_IMAGE)) == ("wc | dd | sleep", IMAGE)
    assert (command.integer(attr.EXIT_CODE), command.failed) == (3, False)
    assert "_toil_" not in " ".join(command.texts(attr.COMMAND_ARGS))
    assert Usage.of(command.attributes).peak_memory_bytes == pytest.approx(200 * MIB, abs=10 * MIB)
    assert task.usage.peak_memory_bytes > Usage.of(command.attributes).peak_memory_bytes
    stages = [stage.name for stage in workspace.spans("stage")]
    # A sample may fall on wc, or on the mkdir that Toil adds.
    assert sorted(name for name in stages if name not in ("bash", "wc", "mkdir")) == ["dd", "sleep"]


def test_docker_by_sdk_and_by_command_line_is_measured_through_the_daemon(docker):
    workspace = docker.workspace()
    body = f"""
    from toil.lib.docker import apiDockerCall

    def root(job):
        apiDockerCall(job, "{IMAGE}", ["sh", "-c", "{HOLD_200_MIB}"], user="0:0")
        subprocess.run(["docker", "run", "--rm", "-v", os.getcwd() + ":/data", "{IMAGE}", "sh", "-c", "{HOLD_200_MIB}"])
        job.addChildJobFn(unseen)

    def unseen(job):
        subprocess.run(["docker", "run", "--rm", "{IMAGE}", "true"], check=True)
    """
    run_until_measured(workspace, *workspace.toil_command(body), holds=2, daemon_pid=docker.pid)
    by_sdk, by_line, unseen = workspace.spans("subprocess")
    for command in (by_sdk, by_line):
        assert (command.name, command.text(attr.CONTAINER_IMAGE)) == ("dd | sleep", IMAGE)
        assert command.integer(attr.EXIT_CODE) == 0
        assert Usage.of(command.attributes).peak_memory_bytes == pytest.approx(200 * MIB, abs=10 * MIB)
    for usage in (Usage.of(unseen.attributes), workspace.recording().tasks()[-1].usage):
        assert (usage.cpu_s, usage.peak_memory_bytes) == (None, None) and "not seen" in usage.note


def test_a_container_that_never_started_is_the_runtimes_failure(docker):
    workspace = docker.workspace()
    line = ["docker", "run", "--pull=never", "absent:1", "samtools", "sort"]
    workspace.cli("exec", "--name", "sort", "--", *line, status=125)
    (entry,) = workspace.json("why")
    assert (entry["program"], entry["exit_code"]) == ("docker", 125)


def test_apptainer_is_measured_through_the_process_tree(workspace, apptainer):
    tool = {
        "cwlVersion": "v1.2",
        "class": "CommandLineTool",
        "requirements": {"DockerRequirement": {"dockerPull": IMAGE}},
        "baseCommand": ["bash", "-c", HOLD_200_MIB],
        "inputs": {},
        "outputs": {},
    }
    workspace.write("hold.cwl", json.dumps(tool))
    runner = ("toil-cwl-runner", "--singularity", "--no-prepull", *QUICK, "hold.cwl")
    run_until_measured(workspace, *runner, env=apptainer)
    (command,) = workspace.spans("subprocess")
    assert (command.text(attr.STEP), command.text(attr.CONTAINER_RUNTIME)) == ("hold", "singularity")
    (stage,) = [span for span in workspace.spans("stage") if span.name == "dd"]
    assert Usage.of(stage.attributes).peak_memory_bytes == pytest.approx(200 * MIB, abs=10 * MIB)
    assert Usage.of(command.attributes).peak_memory_bytes > Usage.of(stage.attributes).peak_memory_bytes
