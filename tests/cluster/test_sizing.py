"""Advice is pasted, and automatic sizing is run, where Slurm kills what outgrows its memory."""

import json
import re
import sys

import pytest

from otel_wf.base.units import MIB, parse_size
from tests.support.containers import built_image
from tests.support.live import running, status_when
from tests.support.slurm import SLURM, accounting

AUTO = {"OTEL_WF_SIZING": "auto"}
HOLD = "import sys, time; held = b'x' * (int(sys.argv[1]) * 2**20); time.sleep(4)"
SHARDS = f"""
def shard(job, mib):
    assert job.memory == 4 * 10**9
    subprocess.check_call([sys.executable, "-c", {HOLD!r}, str(mib)])
def broken(job):
    open(os.environ["TRIES"], "a").write("x")
    assert not os.environ.get("BREAK")
def gather(job):
    held = b"x" * 2**20 * 400
    time.sleep(3)
def root(job):
    for mib in os.environ["SIZES"].split():
        job.addChildJobFn(shard, mib, memory="4G")
    job.addFollowOnJobFn(broken, memory="4G")
"""


def options(workspace):
    return (*SLURM, f"--batchLogsDir={workspace.path}")


def reserved_mib(workspace):
    return {
        key: parse_size(row["ReqMem"], kilo=1024) / MIB
        for key, row in accounting(workspace, "ReqMem").items()
    }


def test_a_second_run_reserves_little_and_a_large_sibling_still_passes(slurm, inbox):
    workspace = slurm.workspace()
    workspace.env["TRIES"] = workspace.path / "tries"
    workspace.toil(SHARDS, *options(workspace), "--slurmPartition=bigmem", env={"SIZES": "150 150"})
    env = {"SIZES": "150 150 1500", "OTEL_WF_SIZING": "auto", "OTEL_WF_NOTIFY": inbox.url}
    done = workspace.toil(SHARDS, *options(workspace), "--slurmPartition=bigmem", "--doubleMem=true", env=env)
    rows, by_slurm = workspace.json("tasks", "--step", "shard"), reserved_mib(workspace)
    first, (second,) = ([row for row in rows if row["attempt"] == n] for n in (1, 2))
    assert sorted(row["status"] for row in first) == ["failed", "succeeded", "succeeded"]
    assert all(by_slurm[row["batch_id"]] == row["reserved_memory_bytes"] / MIB < 800 for row in first)
    assert {row["requested_memory_bytes"] for row in rows} == {4 * 10**9}
    assert second["status"] == "succeeded" and 3800 < by_slurm[second["batch_id"]] < 3900
    assert workspace.json("why") == [] and {each["type"] for each in inbox.messages} <= {"success"}
    assert re.search(r"saved 0\.0\d+ GB-hours of memory, net of 1 job submitted again", done.stderr)


@pytest.mark.long
def test_a_failure_of_the_jobs_own_gets_no_extra_try_and_a_chain_stays_within_its_reservation(slurm):
    workspace = slurm.workspace()
    body = SHARDS.replace(
        "job.addFollowOnJobFn(broken", 'job.addFollowOnJobFn(gather, memory="1G").addChildJobFn(broken'
    )
    body = body.replace(
        "def root(job):", "def root(job):\n    job.addChildJobFn(work, memory='4G')\ndef work(job):"
    )
    tries = workspace.env["TRIES"] = workspace.path / "tries"
    workspace.toil(body, *options(workspace), env={"SIZES": ""})
    chained = {row["step"]: row["queue_s"] is None for row in workspace.json("tasks")}
    workspace.toil(body, *options(workspace), env={"SIZES": "", **AUTO, "BREAK": 1}, status="fail")
    rows = {row["step"]: row for row in workspace.json("tasks")}
    assert chained["gather"] and rows["gather"]["queue_s"] is not None
    assert rows["gather"]["reserved_memory_bytes"] > 400 * MIB and rows["broken"]["reserved_memory_bytes"]
    assert tries.read_text() == "xx" and [group["cause"] for group in workspace.json("why")] == ["exception"]


def test_a_job_that_went_on_after_our_reservation_killed_a_stage_is_run_again(slurm):
    """The cgroup is a stand-in: a folder whose count of kills the job raises."""
    body = """
    def shard(job):
        from otel_wf.worker.task import current_task
        from otel_wf.worker.usage.cgroup import CgroupMeter
        task, folder = current_task(), job.fileStore.getLocalTempDir()
        task.meter._cgroup = CgroupMeter(folder, first_task=True)
        is_cut = bool(task.worker.assignment.reserved_bytes)
        open(folder + "/memory.events", "w").write(f"oom_kill {int(is_cut)}")
        return "cut short" if is_cut else "whole"
    def root(job):
        return job.addChildJobFn(shard, memory="2G").rv()
    """
    workspace = slurm.workspace()
    workspace.toil(body, *options(workspace))
    assert workspace.toil(body, *options(workspace), env=AUTO).stdout == "whole\n"
    assert [row["status"] for row in workspace.json("tasks", "--step", "shard")] == ["failed", "succeeded"]


def test_the_users_decisions_stay_theirs(slurm):
    body = """
    def root(job):
        if job.memory > 2**20 * int(os.environ["SLURM_MEM_PER_NODE"]):
            time.sleep(600)  # As if it swapped.
    """
    workspace = slurm.workspace()
    usual = (*options(workspace), "--defaultMemory=1G")
    workspace.toil(body, *usual)

    def tries():
        return [(row["cause"], row["reserved_memory_bytes"]) for row in workspace.json("tasks")]

    def when_running(store, status, *action):
        command = workspace.toil_command(body, *usual, store=store)
        with running(workspace, *command, env=AUTO, status=status):
            now = status_when(workspace, lambda now: now["running"] and now["running"][0]["host"], "the job")
            workspace.run(*(word.format(now["running"][0]["batch_id"]) for word in action))

    when_running("cancelled", 1, "scancel", "{}")
    assert tries() == [("cancelled", 256 * MIB)]
    when_running("slow", 0, "scontrol", "update", "JobId={}", "EndTime=now")
    assert tries() == [("time_limit", 256 * MIB), (None, None)] and workspace.json("why") == []
    refused = workspace.toil(body, *usual, "--maxMemory=500M", env=AUTO, store="refused", status="fail")
    assert "InsufficientSystemResources" in refused.stderr


def test_toils_options_as_printed(slurm):
    workspace = slurm.workspace()
    body = "def nap(job): subprocess.check_call(['sleep', '3'])\ndef root(job): job.addChildJobFn(nap)"
    workspace.toil(body, *options(workspace), "--defaultMemory=2G")
    pasted = workspace.cli("advise", "--format", "toil").stdout.splitlines()[-1].partition(": ")[2].split()
    workspace.toil(body, *options(workspace), *pasted)
    assert {reserved_mib(workspace)[row["batch_id"]] for row in workspace.json("tasks")} == {256}


def test_why_and_advise_agree_on_a_killed_task_and_that_is_enough(slurm):
    workspace = slurm.workspace()
    body = f"def root(job): subprocess.check_call([sys.executable, '-c', {HOLD!r}, '300'])"
    workspace.toil(body, *options(workspace), status="fail")
    (group,), (advice,) = workspace.json("why"), workspace.json("advise")
    assert parse_size(re.match("Ask for (.*?);", group["advice"])[1]) == advice["memory_bytes"]
    workspace.toil(body, *options(workspace), f"--defaultMemory={advice['memory_bytes']}", store="again")


@pytest.mark.long
def test_a_wdl_runtime_section(slurm, apptainer):
    pytest.importorskip("WDL")
    workspace = slurm.workspace()
    workspace.env.update(apptainer, HOME=workspace.path)
    workspace.env["MINIWDL__SINGULARITY__RUN_OPTIONS"] = '["--containall", "--userns"]'  # As cwltool runs it.

    def run(runtime):
        runtime = runtime.replace("runtime {", f'runtime {{ container: "file://{built_image("image.sif")}"\n')
        command = "dd if=/dev/zero bs=300M count=1 | sleep 4"
        workspace.write("t.wdl", f"version 1.1\ntask hold {{\ncommand <<< {command} >>>\n{runtime}\n}}")
        store = f"--jobStore={workspace.path}/store"
        workspace.run(
            "toil-wdl-runner",
            *options(workspace),
            "--retryCount=0",
            store,
            "--container=singularity",
            "t.wdl",
        )
        return workspace.json("tasks", "--step", "hold")[0]

    run('runtime { memory: "2 GiB" }')
    row = run(workspace.cli("advise", "--format", "wdl").stdout)
    assert 300 < row["peak_rss_bytes"] / MIB < reserved_mib(workspace)[row["batch_id"]] < 700


def test_a_snakemake_block_from_a_local_pilot(slurm):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    workspace = slurm.workspace()
    workspace.env.update(OTEL_WF_ENDPOINT="local", HOME=workspace.path)
    rule = 'rule hold:\n    output: "out"\n{}    shell: ' + json.dumps(
        f'{sys.executable} -c "{HOLD}" 300; touch out'
    )
    workspace.write("Snakefile", rule.replace("{}", "") + "\n")
    workspace.run("snakemake", "-c1")
    workspace.write(
        "Snakefile", rule.replace("{}", workspace.cli("advise", "--format", "snakemake").stdout) + "\n"
    )
    submit = "sbatch --mem={resources.mem_mb} --time={resources.runtime}"
    cluster = (
        "--executor=cluster-generic",
        "--cluster-generic-submit-cmd",
        submit,
        "--seconds-between-status-checks=1",
    )
    workspace.run("snakemake", "-j1", "--force", *cluster)
    (row,) = workspace.json("tasks")
    assert (row["attempt"], row["partition"]) == (1, "short") and reserved_mib(workspace)[
        row["batch_id"]
    ] < 800


def test_a_nextflow_configuration(slurm):
    """Nextflow is not run. Its figures go to sbatch, as it would pass them."""
    workspace = slurm.workspace()
    workspace.cli("exec", "--name", "hold", "--", sys.executable, "-c", HOLD, "300")
    config = workspace.cli("advise", "--format", "nextflow").stdout
    memory, minutes = (re.search(rf"{{ (\d+)\.{unit} ", config)[1] for unit in ("MB", "min"))
    workspace.run(
        "sbatch",
        "--wait",
        f"--mem={memory}M",
        f"--time={minutes}",
        f'--wrap={sys.executable} -c "{HOLD}" 300',
    )
    assert int(memory) < 400
