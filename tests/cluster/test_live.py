"""Orphans, hangs, queues and logs on real Slurm."""

import html
import re

from tests.support.live import SOON, UNTIL_RELEASED, running, status_when
from tests.support.slurm import SLURM
from tests.support.workspace import wait_for

SHARDS = f"""
def shard(job):
    if not os.path.exists(os.environ["RELEASE"] + ".fixed"):
        subprocess.check_call("echo on $SLURMD_NODENAME; " + {UNTIL_RELEASED!r}, shell=True)
def root(job):
    job.addChildJobFn(shard)
    job.addChildJobFn(shard).description.unitName = "other"
"""


def table_in_report(workspace, name):
    """The text of each cell of one of the page's tables, by row."""
    workspace.cli("report", "-o", "live.html")
    table = re.search(f'(?s)<table id="{name}".*?</table>', (workspace.path / "live.html").read_text())[0]
    rows = (re.findall(r"(?s)<t[hd]\b[^>]*>(.*?)</t[hd]>", row) for row in table.split("</tr>")[:-1])
    return [[html.unescape(re.sub("<[^>]*>", "", cell)).strip() for cell in row] for row in rows]


def test_jobs_of_a_killed_leader_are_named_until_they_end(slurm):
    workspace = slurm.workspace()
    command = workspace.toil_command(SHARDS, *SLURM, f"--batchLogsDir={workspace.path}")
    with running(workspace, *command, status=None) as leader:
        now = status_when(
            workspace, lambda now: sum(bool(row["command"]) for row in now["running"]) == 2, "both"
        )
        ids = sorted(row["batch_id"] for row in now["running"])
        leader.kill()
        leader.wait()
        line = f"scancel {' '.join(ids)}"
        assert line in workspace.cli("status").stdout
        headings, *rows = table_in_report(workspace, "running-table")
        shown = [dict(zip(headings, row, strict=True)) for row in rows]
        assert headings[0] == "Running when last seen" and sorted(row["Batch ID"] for row in shown) == ids
        for row in shown:
            assert (row["Request"], row["Memory"][-3:], row["Last seen"][-3:]) == ("191 MiB", "MiB", "ago")
        (workspace.path / "release.fixed").touch()
        restart = workspace.run(*command, "--restart", env={"RELEASE": workspace.path / "release"})
        assert line in restart.stderr
        (now,) = workspace.json("status")
        assert (now["status"], now["counts"]["running"]) == ("succeeded", 0)
        assert sorted(orphan["batch_id"] for orphan in now["orphans"]) == ids
        assert (
            workspace.run("squeue", "-h", "-j", ",".join(ids), "-o", "%T").stdout.split() == ["RUNNING"] * 2
        )
        workspace.run(*line.split())
        status_when(workspace, lambda now: not now["orphans"], "the orphans to close")
    rows = sorted(
        (row["attempt"], row["status"], row["cause"]) for row in workspace.json("tasks", "--step", "shard")
    )
    assert rows == [(1, "failed", "cancelled")] * 2 + [(2, "succeeded", None)] * 2


def test_a_held_job_says_why_and_is_an_orphan_too(slurm):
    workspace = slurm.workspace()
    command = workspace.toil_command("def root(job): pass", *SLURM, "--slurmArgs=--hold")
    with running(workspace, *command, status=None) as leader:
        now = status_when(
            workspace, lambda now: now["queued"] and now["queued"][0]["pending_reason"], "the reason"
        )
        assert "scontrol release" in table_in_report(workspace, "queued-table")[1][-1]
        leader.kill()
    assert "scontrol release" in now["queued"][0]["why"]
    (orphan,) = workspace.json("status")[0]["orphans"]
    assert orphan["status"] == "queued"
    workspace.run(*orphan["cancel"].split())
    status_when(workspace, lambda now: not now["orphans"], "the orphan to close")


def test_logs_come_from_a_node_that_sees_neither_the_recording_nor_shares_its_disk(slurm, inbox):
    workspace, directory = slurm.workspace(), slurm.unshared_folder()
    workspace.env.update(OTEL_WF_DIR=str(directory), TMPDIR="/tmp")
    body = SHARDS.rsplit("    job.addChild", 1)[0]
    command = workspace.toil_command(
        body, *SLURM, "--slurmPartition=isolated", f"--batchLogsDir={workspace.path}"
    )
    with running(workspace, *command, env={**SOON, "OTEL_WF_NOTIFY": inbox.url}):
        wait_for(lambda: "idle for" in inbox.text, "the stall")
        (row,) = workspace.json("status")[0]["running"]
        assert (row["activity"], row["host"]) == ("idle", "node4")
        wait_for(lambda: "on node4" in workspace.cli("logs", row["batch_id"]).stdout, "its output")
    assert workspace.cli("logs", row["id"]).stdout.startswith("on")
