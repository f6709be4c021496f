"""Toil's S3 job store (tests/rig/s3-store), for workers that have neither otel-wf nor the run's folder."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.incidents import crashing
from tests.support.boxes import Box, box, installed, kubernetes_node
from tests.support.servers import RIG
from tests.support.workspace import wait_for

pytestmark = pytest.mark.long
STORE = "aws:us-west-2:test"
MESSAGES = "otel-wf-message-"
SKEWED = """
import multiprocessing

def root(job):
    for body in (behind, ahead, forks):
        job.addChildJobFn(body, cores=0.1)
    job.addFollowOnJobFn(crashes)

def behind(job):
    subprocess.run(["sleep", "1"])

def ahead(job):
    subprocess.run(["sleep", "1"])

def forks(job):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.map(subprocess.call, [["uname"]] * 6)

def crashes(job):
    open("reads.txt", "w").write("ACGT")
    subprocess.run(["sh", "-c", "cat reads.txt; kill -SEGV $$"], check=True)
"""
WORKER = """#!/bin/sh
exec unshare --mount sh -c 'mount -t tmpfs none .otel-wf && exec {aws}/bin/python skewed.py "$@"' sh "$@"
"""
# Toil's S3 store names its messages by the local time, and our records hold the time since 1970.
SKEWED_WORKER = """
import os, sys, time
hours = {"behind": -1, "root": 1, "ahead": 1, "crashes": 1}.get(sys.argv[1], 0)
os.environ["TZ"], true_ns = f"XXX{-hours:+}", time.time_ns
time.tzset()
time.time_ns = lambda: true_ns() + hours * 3600 * 10**9
time.time = lambda: time.time_ns() / 10**9
from toil.worker import main
main()
"""
IN_A_POD = """
from importlib.util import find_spec

def parse(job, tool, reads):
    assert not os.path.exists(os.environ["LEADERS_FOLDER"]) and not find_spec("tree_sitter")
    os.chmod(job.fileStore.readGlobalFile(tool, "crasher", mutable=True), 0o755)
    job.fileStore.readGlobalFile(reads, "reads.txt")
    subprocess.run(["bash", "-c", "set -o pipefail; cat reads.txt | ./crasher | sort > out.txt"], check=True)

if __name__ == "__main__":
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        tool, good, bad = (toil.import_file(f"data/{name}") for name in ("crasher", "good.txt", "bad.txt"))
        first = Job.wrapJobFn(parse, tool, good)
        first.addChildJobFn(parse, tool, bad)
        toil.start(first)
"""


def leader_with(aws):
    """Give the variable that lends Toil's AWS libraries to the leader."""
    return {"PYTHONPATH": str(next(aws.glob("lib/*/site-packages")))}


def run_in_s3(workspace, body, *options, **how):
    python, script, _, *usual = workspace.toil_command(body, *options)
    return workspace.run(python, script, STORE, *usual, status="fail", **how).stderr


def test_nothing_is_lost_to_late_writes_or_wrong_clocks_and_nothing_of_ours_is_among_toils_messages():
    aws = installed("aws")
    rig = {"S3_STORE_PYTHON": str(aws / "bin/python"), "S3_STORE_DELAY": f"3 {MESSAGES}"}
    with box("s3-store", rig) as folder:
        workspace = Box("s3-store", folder, leader_with(aws)).workspace()
        workspace.write("skewed.py", SKEWED_WORKER)
        workspace.write("bin/_toil_worker", WORKER.format(aws=aws)).chmod(0o755)
        path = {"PATH": f"{workspace.path}/bin:{workspace.env['PATH']}", "TZ": "UTC"}
        said = run_in_s3(workspace, SKEWED, "--disableChaining=true", env=path)
        assert "otel-wf: warning" not in said, said

        recording, (run,), tasks = workspace.recording(), workspace.spans("run"), workspace.spans("task")
        assert sorted(task.name for task in tasks) == [
            "ahead",
            "behind",
            "crashes",
            "forks",
            "root",
        ]
        assert not recording.lacks_records() and not recording.folder.journal_names()
        for task in tasks:
            assert (
                task.text("wf.worker.channel") == "job_store" and "wf.span.closed_by" not in task.attributes
            )
            assert run.start_ns < task.start_ns < task.end_ns < run.end_ns
        assert [span.name for span in workspace.spans("subprocess")].count("uname") == 6
        (incident,) = workspace.json("incidents")
        assert workspace.cli("replay", incident["id"], status=crashing.SEGFAULT).stdout == "ACGT"

        log = (folder / "log/box.out").read_text()
        sent, removed = (re.findall(rf"{verb} \S+/({MESSAGES}\S+)", log) for verb in ("PUT", "DELETE"))
        assert sorted(sent) == sorted(removed) and len(sent) > 12
        assert len(re.findall(r"PUT \S+/logs/", log)) == len(workspace.spans("job", "run"))  # One of each.


def test_a_crash_in_a_pod_with_no_shared_disk_replays_on_the_leader_to_the_faulting_line():
    aws = installed("aws")
    exports = subprocess.check_output([RIG / "s3-store", "env", "/unused"], text=True).splitlines()[1:]
    s3 = dict(shlex.split(line.replace("127.0.0.1", "10.99.0.1"))[1].split("=", 1) for line in exports)
    with kubernetes_node(aws) as node:
        workspace = node.workspace()
        crashing.prepare(workspace)
        workspace.write(
            "flow.py",
            "import os, subprocess\nfrom toil.common import Toil\nfrom toil.job import Job" + IN_A_POD,
        )
        server = (
            "sh",
            "-c",
            f"{aws}/bin/python {RIG}/s3_server.py 10.99.0.1 2> s3.log &",
        )  # It ends with the node.
        workspace.run(*server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: "Running on" in (workspace.path / "s3.log").read_text(), "the S3 server")
        leader = (
            "env",
            *(f"{name}={value}" for name, value in {**s3, **leader_with(aws)}.items()),
            sys.executable,
        )
        options = ("--batchSystem=kubernetes", *(f"--setEnv={name}" for name in s3))
        said = workspace.run(
            *leader,
            *(
                "flow.py",
                STORE,
                *crashing.RUNNER_OPTIONS,
                "--defaultMemory=500M",
                "--clean=always",
                "--disableChaining=true",
                *options,
            ),
            env={"LEADERS_FOLDER": workspace.path},
            status="fail",
        ).stderr
        assert "FailedJobsException" in said and "otel-wf: warning" not in said, said
        workspace.prefix = []
        rows = sorted(
            (task["status"], bool(task["cpu_s"]))
            for task in workspace.json("tasks")
            if task["step"] == "parse"
        )
        assert rows == [("failed", True), ("succeeded", True)], said[-8000:]
        (found,) = workspace.json("why")
        assert (found["cause"], found["program"], found["signal"]) == ("crash", "crasher", "SIGSEGV")
        workspace.run("rm", "-r", "data", "tools")
        crashing.check_gdb_names_the_function(workspace, workspace.json("incidents")[0])
