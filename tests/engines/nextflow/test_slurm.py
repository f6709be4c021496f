"""Real Nextflow on a real Slurm cluster, with Apptainer. Its advice is then applied there."""

import re
from pathlib import Path

import pytest

from otel_wf.base.units import MIB
from tests.support.agreement import assert_failures_agree
from tests.support.containers import built_image
from tests.support.nextflow import with_nextflow
from tests.support.workspace import wait_for

COMMAND = ("run", "--", "nextflow", "run", Path(__file__).parent / "pipeline/cluster.nf", "-profile", "slurm")


def write_reads(workspace, folder, sizes_mib):
    for size in sizes_mib:
        with workspace.write(f"{folder}/{size}.fq", "").open("r+") as file:
            file.truncate(size * MIB)


def sacct(workspace, row, column):
    """A column of a job's final record. Nextflow may end before Slurm's accounting has that."""

    def ask(name):
        return workspace.run("sacct", "-nPXj", row["batch_id"], "-o", name).stdout.strip()

    wait_for(lambda: ask("State") == "COMPLETED" and "mem=" in ask("ReqTRES"), "the job's final record")
    return ask(column)


@pytest.fixture(scope="module")
def ran(slurm, apptainer):
    workspace = slurm.workspace()
    workspace.env.update(apptainer)
    with_nextflow(workspace).write("index/ref.idx", "BAD\n")
    write_reads(workspace, "pilot", (2, 5, 10, 15, 20, 30))
    workspace.done = workspace.cli(*COMMAND, "--reads", "pilot/*", "--image", built_image("image.sif"))
    workspace.rows = {row["name"]: row for row in workspace.json("tasks")}
    workspace.why = {group["step"]: group for group in workspace.json("why")}
    workspace.advice = workspace.cli("advise", "--step", "HOLD", "--format", "nextflow").stdout
    assert_failures_agree(workspace.path / ".otel-wf")
    return workspace


def test_tasks_have_slurms_facts(ran):
    row = ran.rows["HOLD (10.fq)"]
    assert (row["host"], row["partition"]) == (sacct(ran, row, "NodeList"), "short")
    assert (row["requested_memory_bytes"], row["input_bytes"]) == (4096 * MIB, 10 * MIB + 4)
    assert 100 * MIB < row["peak_memory_bytes"] < 130 * MIB


def test_each_failure_has_its_cause(ran):
    assert {step: group["cause"] for step, group in ran.why.items()} == {
        "GREEDY": "out_of_memory",
        "SLOW": "time_limit",
        **dict.fromkeys(("IN_ARRAY", "CONTAINED", "UNREACHED"), "exit_status"),
    }


def test_a_task_killed_for_memory_has_its_own_last_reading_and_why_has_the_one_it_was_killed_for(ran):
    """Slurm counts the monitor too, and may kill the job between two of our readings."""
    row = ran.rows["GREEDY"]
    assert 50 * MIB < row["peak_memory_bytes"] < 400e6 + 30 * MIB and row["usage_partial"]
    (reading,) = re.findall(r"reading: (\d+) MiB of 200 MiB requested", str(ran.why["GREEDY"]["evidence"]))
    assert int(reading) >= 200


def test_the_tasks_of_a_job_array_are_measured_one_by_one(ran):
    good, bad = ran.rows["IN_ARRAY (good)"], ran.rows["IN_ARRAY (bad)"]
    assert (good["status"], bad["status"]) == ("succeeded", "failed") and good["batch_id"] != bad["batch_id"]
    assert good["cpu_s"] is not None and bad["incident"] and good["partition"] == "short"


def test_a_task_in_apptainer_and_scratch_is_measured_and_replays(ran):
    row = ran.rows["CONTAINED"]
    assert row["peak_memory_bytes"] > 50 * 10**6 and row["input_bytes"] == 4
    done = ran.cli("replay", row["incident"], status=4, env={"GREETING": "hello from the config"})
    assert "BAD" in done.stdout and "same failure" in done.stderr


def test_a_task_that_we_cannot_reach_has_what_nextflow_knows(ran):
    passed, failed = ran.rows["UNREACHED (.)"], ran.rows["UNREACHED (absent)"]
    assert passed["peak_memory_bytes"] is None and "no monitor" in passed["usage_note"]
    assert passed["duration_s"] >= 1 and passed["requested_memory_bytes"] == 200 * MIB and passed["host"]
    assert (
        failed["exit_code"] == 2 and failed["incident"] and "absent" in str(ran.why["UNREACHED"]["evidence"])
    )
    assert ran.done.stderr.count("was not measured") == 1


@pytest.fixture(scope="module")
def advised(ran):
    write_reads(ran, "main", (3, 28))
    ran.write("resources.config", ran.advice)
    ran.cli(*COMMAND, "-c", "resources.config", "--sized", "--reads", "main/*", status=1)
    return ran


def test_a_job_that_slurm_refuses_is_explained_in_its_words(advised):
    (group,) = advised.json("why")
    assert group["cause"] == "submit_rejected" and "partition" in group["evidence"][0].lower()


def test_its_advice_gives_each_task_memory_for_its_own_input(advised):
    rows = {row["label"]: row for row in advised.json("tasks")}
    small, large = rows["3.fq"], rows["28.fq"]
    for row in (small, large):
        assert row["status"] == "succeeded" and row["peak_rss_bytes"] < row["requested_memory_bytes"]
        assert sacct(advised, row, "ReqMem") == f"{row['requested_memory_bytes'] // MIB}M"
    assert 2 * small["requested_memory_bytes"] < large["requested_memory_bytes"] < 1200 * MIB
