"""Costs beside sacct's, and the report of a real Slurm run."""

import pytest

from otel_wf.base.units import parse_duration
from tests.support.report_page import close_task, open_task, rows_of, text_of
from tests.support.slurm import SLURM, accounting

FLOW = """
def spin(job):
    subprocess.check_call(["sh", "-c", "head -c 300000000 /dev/zero | md5sum"])
def after(job):
    time.sleep(1)
def flaky(job):
    if not os.path.exists(os.environ["MARK"]):
        open(os.environ["MARK"], "w").close()
        subprocess.check_call(["sh", "-c", "sleep 2; exit 3"])
def here(job):
    time.sleep(2)
def root(job):
    for _ in range(2):
        job.addChildJobFn(spin, cores=2).addChildJobFn(after, cores=0.3)
    job.addChildJobFn(flaky, cores=0.5)
    job.addChildJobFn(here).description.local = True
"""


@pytest.fixture(scope="module")
def ran(slurm):
    workspace = slurm.workspace()
    options = ("--retryCount=1", "--retryBackoffSeconds=0", f"--batchLogsDir={workspace.path}")
    workspace.toil(FLOW, *SLURM, *options, env={"MARK": workspace.path / "mark"})
    return workspace


def total(rows, name):
    return sum(row[name] or 0 for row in rows)


def test_the_total_is_sacct_s_and_every_grouping_adds_up_to_it(ran):
    jobs = accounting(ran, "CPUTimeRAW")
    steps = ran.run("sacct", "-nP", "--format=JobIDRaw,TotalCPU", "-j", ",".join(jobs)).stdout.split()
    used_s = sum(
        parse_duration(line.split("|")[1], slurm=True) for line in steps if "." not in line.split("|")[0]
    )
    for by in ("step", "partition", "sample"):
        rows = ran.json("cost", "--by", by)
        assert 3600 * total(rows, "allocated_core_hours") == pytest.approx(
            sum(int(j["CPUTimeRAW"]) for j in jobs.values())
        )
        assert 3600 * total(rows, "used_core_hours") == pytest.approx(used_s, rel=0.1)
    steps = {row["step"]: row for row in ran.json("cost")}
    assert (
        set(steps) == {"root", "spin", "after", "flaky", "(engine overhead)"} and "cost" not in steps["spin"]
    )
    after_s = sum(task["duration_s"] for task in ran.json("tasks", "--step", "after"))
    assert 3600 * steps["after"]["allocated_core_hours"] == pytest.approx(2 * after_s, rel=0.01)  # Chained.
    (failed,) = (task for task in ran.json("tasks", "--step", "flaky") if task["status"] == "failed")
    assert 3600 * steps["flaky"]["failed_core_hours"] == pytest.approx(failed["duration_s"], rel=0.01)
    assert after_s >= 2 and failed["duration_s"] >= 2 and steps["spin"]["queue_hours"] > 0
    assert "1 task on the leader's own host" in ran.cli("cost").stderr


def test_the_report_agrees(ran, open_report):
    prices = ran.write("prices.toml", 'currency = "EUR"\n[partition.short]\ncore_hour = 3600\n')
    rows = ran.json("cost", "--prices", prices)
    ran.cli("report", "-o", "report.html", "--prices", prices)
    page = open_report(ran.path / "report.html")
    allocated_s = 3600 * total(rows, "allocated_core_hours")
    assert float(rows_of(page, "#request-table tfoot")[0][1]) == pytest.approx(allocated_s)
    assert text_of(page, "#total-money .value") == f"{allocated_s:.2f} EUR"
    assert parse_duration(text_of(page, "#total-cpu .value")) == pytest.approx(
        3600 * total(rows, "used_core_hours"), abs=0.1
    )
    open_task(page, "flaky failed")
    assert "partition short · batch job" in text_of(page, "dialog")
    close_task(page)
