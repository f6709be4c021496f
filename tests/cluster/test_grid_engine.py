"""Toil on a real Grid Engine, held beside its own accounting file."""

import pytest

from otel_wf.base.units import GIB
from otel_wf.conventions import attributes as attr
from tests.cluster.test_other_schedulers import IS_BROKEN, REPAIR
from tests.support import schedulers
from tests.support.live import running
from tests.support.schedulers import WAIT, failures_by_step, running_job, tasks_by_step, waiting_job

OPTIONS = ("--batchSystem=grid_engine", "--statePollingWait=1", "--defaultMemory=512Mi")
ROUTES = """
[[route]]
step = "wide"
partition = "big.q"
args = ["-h"]

[[route]]
step = "slow"
partition = "all.q"
args = ["-l", "h_rt=0:0:8"]
"""
FLOW = """
def wide(job): time.sleep(2)
def slow(job): wait()
def deleted(job): wait()
def greedy(job):
    hold = f"{sys.executable} -c 'import time; held = bytes([1]) * (200 << 20); time.sleep(90)'"
    subprocess.check_call(f"{hold} & {hold} & {hold}", shell=True)
def root(job):
    job.addChildJobFn(wide, cores=2)
    for each in (slow, deleted, greedy): job.addChildJobFn(each)
"""
# From accounting(5).
FIELDS = {"queue": 0, "node": 1, "id": 5, "submitted": 8, "start": 9, "end": 10, "slots": 34, "maxvmem": 42}


@pytest.fixture(scope="module")
def fresh(gridengine):
    def make():
        workspace = gridengine.workspace()
        workspace.env["STAND_IN"] = "grid_engine"
        usual = workspace.toil_command
        workspace.toil_command = lambda body, *rest, **how: usual(body + REPAIR * IS_BROKEN, *rest, **how)
        return workspace

    return make


@pytest.fixture(scope="module")
def run(fresh):
    workspace = fresh()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", ROUTES)
    with running(workspace, *workspace.toil_command(WAIT + FLOW, *OPTIONS), status=1) as leader:
        workspace.run("qrls", waiting_job(workspace, "wide", "`qrls` frees it")["batch_id"])
        workspace.run("qdel", running_job(workspace, "deleted")["batch_id"])
        leader.wait()
    return workspace


def test_each_end_has_its_cause(run):
    failures = failures_by_step(run)
    causes = {step: group["cause"] for step, group in failures.items()}
    assert causes == {"slow": "time_limit", "deleted": "cancelled", "greedy": "out_of_memory"}
    assert "time limit of 8.0 s" in failures["slow"]["evidence"][0]
    assert "-l h_rt in TOIL_GRIDENGINE_ARGS" in failures["slow"]["advice"]


def test_queue_times_and_peak_are_those_of_accounting(gridengine, run):
    lines = (gridengine.folder / "cell/common/accounting").read_text().splitlines()
    rows = [{name: line.split(":")[n] for name, n in FIELDS.items()} for line in lines if line[0] != "#"]
    tasks = tasks_by_step(run)
    assert len(tasks) == 5
    for task in tasks.values():
        (row,) = (row for row in rows if row["id"] == task.text(attr.BATCH_JOB_ID))
        assert (task.text(attr.BATCH_PARTITION), task.text(attr.BATCH_NODE)) == (row["queue"], row["node"])
        assert task.number(attr.BATCH_QUEUE_DURATION) == int(row["start"]) - int(row["submitted"])
        assert task.number(attr.BATCH_ELAPSED) == int(row["end"]) - int(row["start"])
        assert task.number(attr.ALLOCATED_CORES) == int(row["slots"])
        assert (task.number(attr.BATCH_MEMORY_PEAK) or 0) == pytest.approx(float(row["maxvmem"]), rel=0.001)
    assert tasks["wide"].text(attr.BATCH_PARTITION) == "big.q"


def test_cost_counts_memory_once_for_each_slot(run):
    wide = tasks_by_step(run)["wide"]
    assert (wide.integer(attr.REQUEST_MEMORY), wide.integer(attr.ALLOCATED_MEMORY)) == (GIB / 2, GIB)
    assert schedulers.held_by(run, "wide") == pytest.approx((2, GIB), rel=0.01)


@pytest.mark.long
def test_a_job_in_error_says_why(fresh):
    workspace = fresh()
    workspace.env["TOIL_GRIDENGINE_ARGS"] = "-i /absent/input"
    command = workspace.toil_command("def root(job): pass", *OPTIONS)
    with running(workspace, *command, status=None) as leader:
        row = waiting_job(workspace, "root", "/absent/input")
        schedulers.kill_leader(leader)
    assert row["pending_reason"] == "Eqw"
    assert "the scheduler will not start job" in (workspace.path / "leader.log").read_text()
    workspace.run("qdel", row["batch_id"])


@pytest.mark.long
def test_deleting_a_queued_job_crashes_toil_and_why_says_so(fresh):
    workspace = fresh()
    workspace.env["TOIL_GRIDENGINE_ARGS"] = "-h"
    command = workspace.toil_command("def root(job): pass", *OPTIONS, "--statePollingTimeout=3")
    with running(workspace, *command, status=1):
        workspace.run("qdel", waiting_job(workspace, "root", "held")["batch_id"])
    (failure,) = workspace.json("why")
    assert failure["cause"] == "cancelled"
    assert (
        "before it had started" in failure["evidence"][0]
        and "crashed Toil's leader" in failure["evidence"][-1]
    )


@pytest.mark.long
def test_orphans(fresh):
    schedulers.assert_orphans_are_named_and_removed(fresh(), OPTIONS, "qdel")


@pytest.mark.long
def test_sizing_leaves_a_step_alone_once_it_has_outgrown_its_limit_on_address_space(fresh):
    options = (*OPTIONS, "--defaultMemory=256Mi")  # So that only one step has anything to spare.
    schedulers.assert_sizing_lowers_and_makes_good(workspace := fresh(), options)
    (workspace.path / "greedy").unlink()
    workspace.toil(schedulers.SIZED, *options)
    assert tasks_by_step(workspace)["work"].integer(attr.RESERVED_MEMORY) is None


@pytest.mark.long
def test_sizing_neither_undoes_a_qdel_nor_lowers_what_a_route_sets(fresh):
    workspace, body = fresh(), WAIT + "def root(job): wait()"
    workspace.env["OTEL_WF_SIZING"] = "auto"
    options, at_once = (*OPTIONS, "--defaultMemory=4Gi"), {"RELEASE": workspace.path}
    workspace.toil(body, *options, env=at_once)
    with running(workspace, *workspace.toil_command(body, *options, store="other"), status=1):
        workspace.run("qdel", running_job(workspace, "root")["batch_id"])
        schedulers.status_when(workspace, lambda now: now["counts"]["failed"], "the failure")
    (row,) = workspace.json("tasks")
    assert row["cause"] == "cancelled" and row["reserved_memory_bytes"] < GIB
    routes = workspace.write("routes.toml", '[[route]]\npartition = "all.q"\nargs = ["-l", "h_vmem=2G"]')
    said = workspace.toil(body, *options, env={**at_once, "OTEL_WF_ROUTES": routes}).stderr
    assert "no job held less" in said and workspace.json("tasks")[0]["reserved_memory_bytes"] is None


@pytest.mark.long
def test_doctor_probes_a_queue(fresh):
    checks = fresh().json("doctor", "--batch-system=grid_engine", "--partition=big.q", status=None)
    assert {(each["status"], each["node"]) for each in checks if each["partition"]} <= {
        ("ok", "node1"),
        ("ok", None),
    }
    assert [each["check"] for each in checks if each["status"] == "failed"] == ["batch system"] * IS_BROKEN
    assert "worker" in [each["check"] for each in checks if each["partition"] == "big.q"]
