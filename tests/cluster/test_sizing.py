"""Advice is applied, and automatic sizing is run, where Slurm kills what outgrows its memory."""

import json
import re
import sys

import pytest

from otel_wf.base.units import MIB, format_gb_hours, parse_size
from otel_wf.conventions import attributes as attr
from tests.support.containers import built_image
from tests.support.live import running, status_when
from tests.support.slurm import SLURM, accounting
from tests.support.snakemake import ON_SLURM, slurm_workspace
from tests.support.workspace import wait_for

AUTO = {"OTEL_WF_SIZING": "auto"}
# More than the job's memory is held until Slurm has seen it, and has killed the job.
HOLD = "import os, sys, time; mib = int(sys.argv[1]); held = b'x' * (mib << 20); "
HOLD += "time.sleep(600 if mib > int(os.getenv('SLURM_MEM_PER_NODE', mib)) else 4)"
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
    jobs, saved_byte_s = accounting(workspace, "ElapsedRaw"), 0
    for job in (span for span in workspace.spans("job") if attr.RESERVED_MEMORY in span.attributes):
        batch_id = job.text(attr.BATCH_JOB_ID)
        spared_bytes = (0 if job.failed else job.integer(attr.REQUEST_MEMORY)) - by_slurm[batch_id] * MIB
        ran_s = job.duration_s - job.number(
            attr.QUEUE_DURATION
        )  # For a job that Slurm gives no whole second.
        saved_byte_s += spared_bytes * (int(jobs[batch_id]["ElapsedRaw"]) or ran_s)
    saving = f"saved {format_gb_hours(saved_byte_s)} GB-hours of memory, net of 1 job submitted again"
    assert saved_byte_s > 0 and saving in done.stderr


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
            words = [word.format(now["running"][0]["batch_id"]) for word in action]
            # Slurm refuses an end of "now" if that second is over by the time it hears of it.
            wait_for(lambda: workspace.run(*words, status=None).returncode == 0, f"Slurm to take {words}")

    when_running("cancelled", 1, "scancel", "{}")
    assert tries() == [("cancelled", 256 * MIB)]
    when_running("slow", 0, "scontrol", "update", "JobId={}", "EndTime=now")
    assert tries() == [("time_limit", 256 * MIB), (None, None)] and workspace.json("why") == []
    refused = workspace.toil(body, *usual, "--maxMemory=500M", env=AUTO, store="refused", status="fail")
    assert "InsufficientSystemResources" in refused.stderr


def test_why_and_advise_agree_on_a_killed_task_and_that_is_enough(slurm):
    workspace = slurm.workspace()
    body = f"def root(job): subprocess.check_call([sys.executable, '-c', {HOLD!r}, '300'])"
    workspace.toil(body, *options(workspace), status="fail")
    (group,), (advice,) = workspace.json("why"), workspace.json("advise")
    assert parse_size(re.match("Ask for (.*?);", group["advice"])[1]) == advice["memory_bytes"]
    workspace.toil(body, *options(workspace), f"--defaultMemory={advice['memory_bytes']}", store="again")


def rerun(workspace, run):
    """Make a run in which each job must pass within its memory, and return each step's MiB and minutes."""
    before = accounting(workspace).keys()
    run()
    rows, jobs = workspace.json("tasks"), accounting(workspace, "TimelimitRaw")
    assert {(row["status"], row["attempt"]) for row in rows} == {("succeeded", 1)} and jobs.keys() - before
    for job in jobs.keys() - before:
        steps = workspace.run("sacct", "-nP", "-j", job, "--format=State,MaxRSS").stdout.split()
        states, peaks = zip(*(line.split("|") for line in steps), strict=True)
        assert set(states) == {"COMPLETED"}
        assert (
            0 < sum(parse_size(peak or "0", kilo=1024) for peak in peaks) < reserved_mib(workspace)[job] * MIB
        )
    reserved = reserved_mib(workspace)
    return {
        row["step"]: (reserved[row["batch_id"]], jobs[row["batch_id"]]["TimelimitRaw"])
        for row in rows
        if row["batch_id"]
    }


def advice_as_file(workspace, language, name):
    return workspace.write(name, workspace.cli("advise", "--format", language).stdout)


def test_a_file_of_requests_raises_and_lowers_jobs_that_still_see_what_they_declared(slurm):
    body = f"""
    def large(job):
        assert job.memory == 100 * 10**6
        subprocess.check_call([sys.executable, "-c", {HOLD!r}, "300"])
    def root(job):
        job.addChildJobFn(large, memory="100M")  # Toil would chain it.
        time.sleep(2)  # Slurm reads MaxRSS once a second.
    """
    workspace = slurm.workspace()
    workspace.toil(body, "--defaultMemory=1G")
    env = {"OTEL_WF_SIZING": advice_as_file(workspace, "requests", "requests.toml").name}
    usual = (*options(workspace), "--defaultMemory=1G", "--slurmTime=50:00")
    asked = rerun(workspace, lambda: workspace.toil(body, *usual, env=env))
    assert asked["root"] == (256, "6") and 330 < asked["large"][0] < 600 and asked["large"][1] == "6"
    assert {row["step"]: row["requested_memory_bytes"] / MIB for row in workspace.json("tasks")} == {
        step: mib for step, (mib, _) in asked.items()
    }


@pytest.mark.long
def test_no_request_of_a_file_and_no_retry_passes_the_largest_node(slurm_with_cgroups):
    workspace = slurm_with_cgroups.workspace()
    body = f"def root(job): subprocess.check_call([sys.executable, '-c', {HOLD!r}, '300'])"
    usual, env = (*options(workspace), "--defaultMemory=10M"), {"OTEL_WF_SIZING": "requests.toml"}
    workspace.write("requests.toml", '[[request]]\nstep = "root"\nmemory = "68720 MiB"')
    said = workspace.toil(body, *usual, env=env, status=1).stderr
    assert "line 3" in said and "the largest node has, which is 65536 MiB" in said
    workspace.write("requests.toml", '[[request]]\nstep = "root"\nmemory = "256 MiB"')
    workspace.toil(body, *usual, "--doubleMem=true", "--retryCount=1", "--maxMemory=500Mi", env=env)
    assert list(reserved_mib(workspace).values()) == [256, 500]
    assert [row["cause"] for row in workspace.json("tasks")] == ["out_of_memory", None]


@pytest.mark.long
def test_toils_options_as_printed(slurm):
    workspace = slurm.workspace()
    body = "def nap(job): subprocess.check_call(['sleep', '3'])\ndef root(job): job.addChildJobFn(nap)"
    workspace.toil(body, *options(workspace), "--defaultMemory=2G")
    pasted = workspace.cli("advise", "--format", "toil").stdout.splitlines()[-1].partition(": ")[2].split()
    asked = rerun(workspace, lambda: workspace.toil(body, *options(workspace), *pasted))
    assert {mib for mib, _ in asked.values()} == {256}


@pytest.mark.long
def test_a_cwl_tool_gets_the_files_request_or_its_override(slurm):
    pytest.importorskip("cwltool")
    workspace = slurm.workspace()
    tool = {
        "cwlVersion": "v1.2",
        "class": "CommandLineTool",
        "inputs": {},
        "outputs": {},
        "baseCommand": [sys.executable, "-c", HOLD, "300"],
        "requirements": {"ResourceRequirement": {"ramMin": 4096, "coresMin": 2}},
    }
    workspace.write("hold.cwl", json.dumps(tool))

    def run(*more, **env):
        store = f"--jobStore={workspace.path}/store"
        workspace.run(
            "toil-cwl-runner", *options(workspace), "--retryCount=0", store, *more, "hold.cwl", env=env
        )

    run()
    requests, overrides = (
        advice_as_file(workspace, "requests", "r.toml"),
        advice_as_file(workspace, "cwl", "o.yml"),
    )
    ((mib, minutes),) = rerun(workspace, lambda: run(OTEL_WF_SIZING=requests)).values()
    assert (
        300 < mib < 700
        and minutes == "6"
        and workspace.json("tasks", "--step", "hold*")[0]["requested_cores"] == 1
    )
    assert [each for each, _ in rerun(workspace, lambda: run("--overrides", overrides)).values()] == [mib]


@pytest.mark.long
def test_a_wdl_task_gets_the_files_request_though_it_has_an_input_named_memory(slurm, apptainer):
    pytest.importorskip("WDL")
    workspace = slurm.workspace()
    workspace.env.update(apptainer, HOME=workspace.path)
    workspace.env["MINIWDL__SINGULARITY__RUN_OPTIONS"] = '["--containall", "--userns"]'  # As cwltool runs it.

    def run(runtime, inputs="", **env):
        runtime = runtime.replace("runtime {", f'runtime {{ container: "file://{built_image("image.sif")}"\n')
        task = f"task hold {{\n{inputs}\ncommand <<< dd if=/dev/zero bs=300M count=1 | sleep 4 >>>\n{runtime}\n}}"
        workspace.write("t.wdl", f"version 1.1\nworkflow w {{ call hold }}\n{task}")
        usual = (*options(workspace), "--retryCount=0", f"--jobStore={workspace.path}/store")
        workspace.run("toil-wdl-runner", *usual, "--container=singularity", "t.wdl", env=env)

    imported = ("runtime { memory: memory }", 'input { String memory = "4GiB" }')
    run(*imported)
    section = workspace.cli("advise", "--format", "wdl").stdout
    requests = advice_as_file(workspace, "requests", "requests.toml")
    mib, _ = rerun(workspace, lambda: run(*imported, OTEL_WF_SIZING=requests))["hold"]
    assert 300 < mib < 700 and rerun(workspace, lambda: run(section))["hold"][0] == mib


GROUP = f"""
rule all:
    input: expand("{{n}}.b", n=config["sizes"].split("+"))
rule make:
    output: "{{n}}.in"
    localrule: True
    shell: "truncate -s {{wildcards.n}}M {{output}}"
rule a:
    input: "{{n}}.in"
    output: "{{n}}.a"
    group: "g"
    resources: mem_mb=4000
    shell: "sleep 1; cp {{input}} {{output}}"
rule b:
    input: "{{n}}.a"
    output: "{{n}}.b"
    group: "g"
    resources: mem="4G"
    shadow: "minimal"
    shell: {json.dumps(f'{sys.executable} -c "{HOLD}" {{wildcards.n}}; touch {{output}}')}
"""


def test_a_snakemake_profile_from_a_local_pilot_is_enough_for_a_group(slurm):
    workspace = slurm_workspace(slurm)
    workspace.write("Snakefile", GROUP)
    config = ("--config", "sizes=300+300")
    workspace.run("snakemake", "-c1", *config)
    advice_as_file(workspace, "snakemake-profile", "sized/config.yaml")
    asked = rerun(workspace, lambda: workspace.run(*ON_SLURM, "-F", "--workflow-profile=sized", *config))
    assert asked["a"] == asked["b"] and asked["b"][0] < 1300


@pytest.mark.long
def test_a_group_that_was_killed_is_advised_more_until_it_passes(slurm):
    workspace = slurm_workspace(slurm)
    workspace.write("Snakefile", GROUP)
    command = (*ON_SLURM, "-F", "--rerun-incomplete", "--config", "sizes=100+100")
    # The rule fits in this, but not beside the Snakemake processes that its job holds.
    workspace.run(*command, "--set-resources", "a:mem_mb=269", "b:mem_mb=269", status="fail")
    advice_as_file(workspace, "snakemake-profile", "sized/config.yaml")
    assert rerun(workspace, lambda: workspace.run(*command, "--workflow-profile=sized"))["b"][0] > 500
    advice_as_file(workspace, "snakemake-profile", "sized/config.yaml")
    assert rerun(workspace, lambda: workspace.run(*command, "--workflow-profile=sized"))["b"][0] < 1000


@pytest.mark.long
def test_a_snakemake_block_from_a_local_pilot(slurm):
    workspace = slurm_workspace(slurm)
    shell = json.dumps(f'{sys.executable} -c "{HOLD}" 300; touch out')
    rule = f'rule hold:\n    output: "out"\n{{}}    shell: {shell}\n'
    workspace.write("Snakefile", rule.format(""))
    workspace.run("snakemake", "-c1")
    workspace.write("Snakefile", rule.format(workspace.cli("advise", "--format", "snakemake").stdout))
    assert rerun(workspace, lambda: workspace.run(*ON_SLURM, "-F"))["hold"][0] < 1100
