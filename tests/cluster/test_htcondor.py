"""Toil on a real HTCondor pool, held beside condor_history."""

import json
import shlex

import pytest

from otel_wf.base.units import KIB, MIB
from otel_wf.conventions import attributes as attr
from tests.support import schedulers
from tests.support.live import running
from tests.support.schedulers import (
    WAIT,
    failures_by_step,
    running_job,
    status_when,
    tasks_by_step,
    waiting_job,
)
from tests.support.workspace import wait_for

OPTIONS = ("--batchSystem=htcondor", "--statePollingWait=1")
ROUTES = """
[[route]]
step = "unplaced"
requirements = 'Machine == "absent"'

[[route]]
step = "no_input"
requirements = "true"
args = ["-append", "transfer_input_files = /absent/input"]
"""
FLOW = """
def greedy(job): subprocess.check_call([sys.executable, "-c", "import time; data = b'x' * (400 << 20); time.sleep(90)"])
def no_input(job): pass
def unplaced(job): pass
def removed(job): wait()
def root(job):
    for each in (greedy, no_input, unplaced, removed): job.addChildJobFn(each, cores=0.5)
"""


@pytest.fixture(scope="module")
def run(htcondor):
    workspace = htcondor.workspace()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", ROUTES)
    workspace.env["TOIL_HTCONDOR_PARAMS"] = "requirements = Memory > 1"
    with running(workspace, *workspace.toil_command(WAIT + FLOW, *OPTIONS), status=1) as leader:
        status_when(workspace, lambda now: now["counts"]["failed"] == 2, "two holds")
        waiting_job(workspace, "unplaced", "no free slot fits it")
        workspace.run("condor_rm", running_job(workspace, "removed")["batch_id"])
        leader.wait()
    return workspace


def test_a_hold_for_memory_is_out_of_memory_and_another_gives_its_reason(run):
    failures = failures_by_step(run)
    assert failures["greedy"]["cause"] == "out_of_memory"
    assert "memory usage exceeded request_memory" in " ".join(failures["greedy"]["evidence"])
    assert failures["no_input"]["cause"] == "worker_not_started"
    assert "/absent/input" in " ".join(failures["no_input"]["evidence"])


def test_a_removal_is_cancelled_and_crashed_the_leader(run):
    removed = failures_by_step(run)["removed"]
    assert (removed["cause"], removed["evidence"][0]) == ("cancelled", "The job was cancelled by nobody.")
    assert "crashed Toil's leader" in removed["evidence"][-1]


def test_ids_slots_and_times_are_those_of_the_history(run):
    history = {str(ad["ClusterId"]): ad for ad in json.loads(run.run("condor_history", "-json").stdout)}
    for step in ("root", "greedy", "removed"):
        task = tasks_by_step(run)[step]
        ad = history[task.text(attr.BATCH_JOB_ID)]
        assert ad["ToilJobName"] == step and task.text(attr.BATCH_SLOT) == ad["LastRemoteHost"]
        assert task.number(attr.BATCH_QUEUE_DURATION) == ad["JobStartDate"] - ad["QDate"]
        assert task.number(attr.BATCH_ELAPSED) == ad["RemoteWallClockTime"]
        assert task.number(attr.BATCH_MEMORY_PEAK) == ad["ResidentSetSize_RAW"] * KIB


def test_cost_counts_the_whole_core_and_the_rounded_memory_of_a_slot(run):
    assert schedulers.held_by(run, "greedy") == pytest.approx((1, 256 * MIB), rel=0.01)


def test_a_route_adds_to_the_sites_requirements_and_the_job_left_behind_is_an_orphan(run):
    (orphan,) = run.json("status")[0]["orphans"]
    assert (orphan["name"], orphan["status"]) == ("unplaced", "queued")
    requirements = run.run("condor_q", orphan["batch_id"], "-af:r", "Requirements").stdout
    assert '(Memory > 1) && (Machine == "absent")' in requirements
    run.run(*shlex.split(orphan["cancel"]))
    status_when(run, lambda now: not now["orphans"], "the orphan to close")


def test_requirements_that_do_not_parse_are_refused(htcondor):
    workspace = htcondor.workspace()
    workspace.write("routes.toml", '[[route]]\nrequirements = "Memory >"')
    assert (
        "line 1: route 1: any job: Parse error"
        in workspace.cli("routes", "routes.toml", "--batch-system=htcondor", status=1).stderr
    )


@pytest.mark.long
def test_orphans(htcondor):
    schedulers.assert_orphans_are_named_and_removed(htcondor.workspace(), OPTIONS, "condor_rm")


@pytest.mark.long
def test_a_queue_that_is_named_is_the_one_asked(htcondor):
    workspace = htcondor.workspace()
    workspace.env.update(TOIL_HTCONDOR_SCHEDD="nobody@localhost", TOIL_HTCONDOR_COLLECTOR="127.0.0.1")
    schedulers.assert_orphans_are_named_and_removed(
        workspace, OPTIONS, "condor_rm -name nobody@localhost -pool"
    )


@pytest.mark.long
def test_sizing(htcondor):
    schedulers.assert_sizing_lowers_and_makes_good(htcondor.workspace(), OPTIONS)


@pytest.mark.long
def test_a_time_limit_and_a_killed_worker(htcondor):
    workspace = htcondor.workspace()
    workspace.env["TOIL_HTCONDOR_PARAMS"] = "allowed_execute_duration = 5"
    workspace.toil("def root(job): time.sleep(90)", *OPTIONS, status=1)
    assert [group["cause"] for group in workspace.json("why")] == ["time_limit"]
    del workspace.env["TOIL_HTCONDOR_PARAMS"]
    workspace.toil("def root(job): os.kill(os.getpid(), 9)", *OPTIONS, store="other", status=1)
    assert [group["cause"] for group in workspace.json("why")] == ["killed"]


@pytest.mark.long
def test_a_vacated_job_starts_over_and_its_lost_task_is_listed(htcondor):
    workspace = htcondor.workspace()
    with running(workspace, *workspace.toil_command(WAIT + "def root(job): wait()", *OPTIONS)):
        first = running_job(workspace, "root")
        workspace.run("condor_vacate_job", "-fast", first["batch_id"])
        waiting = ("condor_q", first["batch_id"], "-af", "JobStatus")
        wait_for(lambda: workspace.run(*waiting).stdout.strip() == "1", "it to be idle")
        # Otherwise the queue offers it again only after five minutes.
        wait_for(
            lambda: workspace.run("condor_reschedule") and workspace.run(*waiting).stdout.strip() == "2",
            "a match",
        )
        status_when(
            workspace,
            lambda now: any(row["id"] != first["id"] and row["command"] for row in now["running"]),
            "its second start",
        )
    (lost,) = workspace.json("why")
    assert (lost["cause"], lost["advice"]) == ("cancelled", "") and "requeued" in lost["evidence"][0]
    assert [row["status"] for row in workspace.json("tasks")] == ["failed", "succeeded"]


@pytest.mark.long
def test_doctor_probes_the_pool_and_each_route(htcondor):
    workspace = htcondor.workspace()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", ROUTES.split("\n\n")[0])
    checks = workspace.json("doctor", "--batch-system=htcondor", "--timeout=45")
    assert {"job store", "worker"} <= {each["check"] for each in checks if each["node"] == "localhost"}
    (stuck,) = (each for each in checks if each["status"] != "ok")
    assert "no free slot fits it" in stuck["detail"] and "so it was cancelled" in stuck["detail"]
