"""A node that shares little, a cluster without accounting, and the probe that finds such things out."""

import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.live import running
from tests.support.slurm import SLURM, accounting
from tests.support.workspace import wait_for

FLOW = """
def crashes(job, file_id):
    path = job.fileStore.readGlobalFile(file_id)
    subprocess.run(["sh", "-c", 'grep -q ACGT "$1" && kill -SEGV $$', "sh", path], check=True)

def eats(job):
    while not os.path.exists(os.environ["RELEASE"]):
        time.sleep(0.1)
    food = b"x" * 500_000_000
    time.sleep(300)

def root(job):
    with job.fileStore.writeGlobalFileStream() as (stream, file_id):
        stream.write(b"ACGT")
    job.addChildJobFn(crashes, file_id)
    job.addChildJobFn(eats)
"""


@pytest.fixture(scope="module")
def apart(slurm):
    """node4 sees neither the run's folder nor a variable of the leader's, and keeps its logs to itself."""
    workspace = slurm.workspace()
    runs = slurm.unshared_folder()
    workspace.env.update(OTEL_WF_DIR=str(runs), TOIL_CHECK_ENV="True")
    options = (*SLURM, "--slurmPartition=isolated", "--slurmArgs=--export=NONE", "--batchLogsDir=/tmp")
    (workspace.path / ".otel-wf").symlink_to(runs)

    def has_begun():
        return any(runs.glob("*/run.json")) and "eats" in [task.name for task in workspace.spans("task")]

    with running(workspace, *workspace.toil_command(FLOW, *options), status=1):
        wait_for(has_begun, "the task's start to reach the leader")
    tasks = {span.name: span for span in workspace.spans("task")}
    return SimpleNamespace(
        workspace=workspace, tasks=tasks, why={g["step"]: g for g in workspace.json("why")}
    )


def test_tasks_arrive_through_the_job_store_with_the_schedulers_facts(apart):
    rows = accounting(apart.workspace, "State")
    assert set(apart.tasks) == {"root", "crashes", "eats"}
    for task in apart.tasks.values():
        assert task.text(attr.WORKER_CHANNEL) == "job_store"
        assert (task.text(attr.BATCH_NODE), task.text(attr.BATCH_PARTITION)) == ("node4", "isolated")
        assert task.text(attr.BATCH_STATE) == rows[task.text(attr.BATCH_JOB_ID)]["State"]
    assert apart.tasks["root"].number(attr.CPU_TIME) is not None


def test_an_incident_arrives_with_its_input(apart):
    group = apart.why["crashes"]
    assert (group["cause"], group["signal"]) == ("crash", "SIGSEGV")
    apart.workspace.cli("replay", group["incident"], status=128 + 11)


def test_out_of_memory_is_named_though_the_log_stayed_on_the_node(apart):
    assert apart.tasks["eats"].attributes[attr.BATCH_LOG_FOUND] is False
    assert apart.why["eats"]["cause"] == "out_of_memory"


def test_without_accounting_the_controller_gives_the_facts_in_few_questions(slurm):
    workspace = slurm.workspace()
    settings = re.sub(r"(?m)^AccountingStor.*\n", "", Path(workspace.env["SLURM_CONF"]).read_text())
    workspace.env["SLURM_CONF"] = workspace.write("slurm.conf", settings)
    assert "storage is disabled" in workspace.run("sacct", status=None).stderr
    for name in ("squeue", "sacct"):
        script = f'#!/bin/sh\necho {name} "$@" >> {workspace.path}/asked\nexec {shutil.which(name)} "$@"\n'
        workspace.write(f"bin/{name}", script).chmod(0o755)
    flow = """
    def shard(job): pass
    def root(job):
        for _ in range(3):
            job.addChildJobFn(shard, accelerators=[1])
    """
    workspace.toil(flow, *SLURM, env={"PATH": f"{workspace.path}/bin{os.pathsep}{workspace.env['PATH']}"})
    shards = [task for task in workspace.spans("task") if task.name == "shard"]
    names = (attr.BATCH_STATE, attr.BATCH_NODE, attr.REQUEST_ACCELERATORS, attr.BATCH_ACCELERATORS)
    assert [tuple(map(task.text, names)) for task in shards] == [("COMPLETED", "node3", "gpu:1", "gpu:1")] * 3
    assert all(task.number(attr.BATCH_QUEUE_DURATION) is not None for task in shards)
    asked = (workspace.path / "asked").read_text()
    assert asked.count("--duplicates") == 1
    assert 0 < asked.count("--states=all") <= workspace.spans("run")[0].duration_s / 2 + 1


def test_doctor_probes_each_routed_partition(slurm):
    workspace, unshared = slurm.workspace(), slurm.unshared_folder()
    routes = workspace.write("routes.toml", '[[route]]\nstep = "a"\npartition = "isolated"')
    options = ("--batch-system=slurm", f"--job-store={unshared}/store", f"--batchLogsDir={unshared}")
    env = {"OTEL_WF_ROUTES": routes, "OTEL_WF_DIR": unshared / "runs"}
    seen = {}
    for row in workspace.json("doctor", *options, env=env, status=1):
        seen.setdefault(row["partition"], {})[row["check"]] = row["status"]
        assert (row["node"] == "node4") == (row["partition"] == "isolated")
    assert set(seen[None].values()) == set(seen["(default)"].values()) == {"ok"}
    assert seen["isolated"] == {
        "job store": "failed",
        "log folder": "failed",
        "run folder": "warning",
        "worker": "ok",
    }
    assert not list(unshared.iterdir())


def test_doctor_cancels_a_probe_that_does_not_start_and_quotes_a_refusal(slurm):
    workspace = slurm.workspace()
    options = ("--partition=short", "--partition=nowhere", "--scheduler-args=--hold", "--timeout=8")
    done = workspace.cli("doctor", "--batch-system=slurm", *options, "--json", status=1)
    held, refused = (row for row in json.loads(done.stdout) if row["check"] == "probe")
    assert held["status"] == "warning"
    assert "(JobHeldUser: it is held; `scontrol release` frees it), so it was cancelled" in held["detail"]
    assert "Invalid partition name" in refused["detail"]
    assert not workspace.run("squeue", "-h", "--states=PENDING").stdout
