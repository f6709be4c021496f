"""What `status` says of a job that Slurm has just killed."""

import time

from otel_wf.analysis.activity import open_tasks
from otel_wf.conventions import attributes as attr, outcomes, spans as kinds
from otel_wf.recording.span import Span
from otel_wf.schedulers.scheduler import JobStatus
from tests.support.live import UNTIL_RELEASED, running, status_when
from tests.support.slurm import SLURM

BODY = f"""
import otel_wf.recording.resolve.runs
otel_wf.recording.resolve.runs.GRACE_S = 3600  # So that only a reader that does not wait for the fold can pass.
def shard(job):
    subprocess.check_call({UNTIL_RELEASED!r}, shell=True)
def root(job):
    job.addChildJobFn(shard)
    job.addChildJobFn(shard)
"""


def test_a_killed_job_has_failed_before_its_journal_is_folded(slurm):
    workspace = slurm.workspace()
    command = workspace.toil_command(BODY, *SLURM, f"--batchLogsDir={workspace.path}")
    with running(workspace, *command, status=1):
        now = status_when(workspace, lambda now: sum(bool(r["command"]) for r in now["running"]) == 2, "both")
        killed, other = (row["batch_id"] for row in now["running"])
        workspace.run("scancel", "--signal=KILL", killed)
        now = status_when(workspace, lambda now: now["counts"]["failed"], "the failure")
        assert [row["batch_id"] for row in now["running"]] == [other]
        assert [group["cause"] for group in workspace.json("why")] == ["cancelled"]


def test_a_task_is_not_working_once_the_scheduler_has_ended_its_job():
    def activity(status):
        facts = {attr.SPAN_TYPE: kinds.TASK, attr.LAST_SEEN: time.time(), **status.attributes()}
        (item,) = open_tasks([Span("a" * 32, "b" * 16, None, "t", now_ns, attributes=facts)], now_ns)
        return item.activity

    now_ns = time.time_ns()
    assert activity(JobStatus(outcomes.RUNNING, elapsed_s=3600)) == "working"
    assert activity(JobStatus(outcomes.OUT_OF_MEMORY, elapsed_s=5)) == "ended"
