"""What a real Slurm with memory cgroups says of jobs, beside its own accounting."""

import re
import shlex
import sys
import time

import pytest

from otel_wf.base.units import parse_size
from otel_wf.conventions import attributes as attr
from otel_wf.schedulers.slurm import SCHEDULER
from tests.support.slurm import SLURM, accounting
from tests.support.workspace import wait_for

EATS = f"{sys.executable} -S -c 'import time; a = b\"x\" * {{}} * 2**20; time.sleep(600)'"


@pytest.fixture
def cluster(slurm_with_cgroups, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm_with_cgroups.env["SLURM_CONF"])
    return slurm_with_cgroups.workspace()


def submit(workspace, script, *options):
    answer = workspace.run("sbatch", "--mem=200M", *options, "--wrap", script).stdout.strip()
    return re.fullmatch(SCHEDULER.job_id_in_answer, answer)


def last_word(job_id, scheduler=SCHEDULER):
    def final():
        time.sleep(0.5)
        status = scheduler.statuses([job_id], 30).get(job_id)
        return status if status and status.is_final and not status.may_say_more else None

    return wait_for(final, f"the end of job {job_id}")


def test_every_step_counts(cluster):
    until_seen = "until [ -e seen ]; do sleep 0.2; done; kill $!"
    fits = submit(cluster, shlex.join(["srun", "sh", "-c", f"{EATS.format(120)} & {until_seen}"]))[1]
    killed = submit(cluster, f"srun {EATS.format(400)}")[1]
    goes_on = submit(cluster, f"srun {EATS.format(400)}; srun false")[1]

    def is_seen():
        peaks = cluster.run("sstat", "-anP", "-j", fits, "--format=MaxRSS", status=None).stdout.split()
        return any(parse_size(peak, kilo=1024) > 120 * 2**20 for peak in peaks)

    wait_for(is_seen, "Slurm's reading")
    (cluster.path / "seen").touch()
    assert 120 < last_word(fits).peak_memory_bytes / 2**20 < 160
    assert [last_word(each).outcome for each in (fits, killed, goes_on)] == [
        "completed",
        "out_of_memory",
        "failed",
    ]


def test_accountings_verdict_wins_while_an_epilog_runs(cluster, slurm_with_cgroups):
    (hold := slurm_with_cgroups.folder / "hold-epilog").touch()
    try:
        job_id = submit(cluster, f"sleep 2; {EATS.format(400)}")[1]
        status = last_word(job_id)
        assert cluster.run("squeue", "-h", "-j", job_id, "-o", "%T").stdout.strip() == "COMPLETING"
    finally:
        hold.unlink()
    assert (status.outcome, status.state) == ("out_of_memory", "OUT_OF_MEMORY")


def test_an_arrays_job_on_a_named_cluster_is_followed(cluster):
    answer = submit(
        cluster, "exit $SLURM_ARRAY_TASK_ID", "--parsable", "-M", "testcluster", "-a", "2-4", "-H"
    )
    assert answer["cluster"] == "testcluster"
    there, job_id = SCHEDULER.of_cluster(answer["cluster"]), f"{answer[1]}_3"
    assert there.statuses([], 30)[job_id].pending_reason == "JobHeldUser"
    cluster.run("scontrol", "release", answer[1])
    assert last_word(job_id, there).exit == "3:0"
    assert job_id not in SCHEDULER.of_cluster("elsewhere").statuses([job_id], 30)


def test_the_time_that_a_job_was_suspended_is_not_its_elapsed_time(cluster):
    job_id = submit(cluster, "while [ ! -e done ]; do sleep 0.2; done")[1]
    wait_for(lambda: SCHEDULER.statuses([], 30)[job_id].state == "RUNNING", "its start")
    cluster.run("scontrol", "suspend", job_id)
    time.sleep(4)
    (cluster.path / "done").touch()
    cluster.run("scontrol", "resume", job_id)
    elapsed_s = last_word(job_id).elapsed_s
    row = accounting(cluster, "ElapsedRaw", "Start", "End")[job_id]
    assert elapsed_s == int(row["ElapsedRaw"]) <= int(row["End"]) - int(row["Start"]) - 3


def test_a_toil_job_that_the_kernel_kills_and_a_slowed_watch(cluster):
    flow = f"""
    def root(job):
        subprocess.run({EATS.format(600)!r}, shell=True, check=True)
    """
    squeue = cluster.write(
        "bin/squeue", f'#!/bin/sh\necho "$@" >>{cluster.path}/asked\nexec /usr/bin/squeue "$@"\n'
    )
    squeue.chmod(0o755)
    env = {"OTEL_WF_POLL_INTERVAL": "1h", "PATH": f"{squeue.parent}:{cluster.env['PATH']}"}
    cluster.toil(flow, *SLURM, "--defaultMemory=300M", status="fail", env=env)
    (failure,) = cluster.json("why")
    assert failure["cause"] == "out_of_memory"
    assert (cluster.path / "asked").read_text().count("--states=all") == 1
    (job,) = cluster.spans("job")
    assert job.integer(attr.LARGEST_NODE) == 2**36
    assert job.text(attr.BATCH_STATE) == accounting(cluster, "State")[job.text(attr.BATCH_JOB_ID)]["State"]
