"""Snakemake's official Slurm plugin, on a real cluster."""

from collections import Counter
from pathlib import Path

import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from tests.support.agreement import assert_failures_agree
from tests.support.slurm import accounting
from tests.support.snakemake import ON_SLURM, slurm_workspace

MIXED = """
    rule all:
        input: "no_log", "no_step", "refused", "never"
    rule no_log:
        output: "no_log"
        shell: "gzip -t nosuch.gz > {output}"
    rule no_step:
        output: "no_step"
        resources: nvidia_gpu=1  # Only srun is told of it.
        shell: "touch {output}"
    rule refused:
        output: "refused"
        resources: mem_mb=900_000
        shell: "touch {output}"
    rule first:
        output: "first"
        group: "g"
        shell: "echo beginning >&2; sleep 3; touch {output}"
    rule second:
        input: "first"
        output: "second"
        group: "g"
        run:
            held = b"x" * (100 << 20)
            shell("ls absent")
    rule never:
        input: "second"
        output: "never"
        group: "g"
        shell: "touch {output}"
"""


def run_on(slurm, rules, *options, status="fail"):
    workspace = slurm_workspace(slurm)
    workspace.write("Snakefile", rules)
    options = ("--keep-going", "--default-resources", "mem_mb=1000", *options)
    assert "otel-wf: warning" not in workspace.run(*ON_SLURM, *options, status=status).stderr
    assert_failures_agree(workspace.path / ".otel-wf")
    workspace.tasks = workspace.json("tasks")
    workspace.why = {entry["step"]: entry for entry in workspace.json("why")}
    return workspace


@pytest.fixture(scope="module")
def mixed(slurm):
    return run_on(slurm, MIXED)


def test_a_rule_with_no_log_is_quoted_and_slurms_log_is_named(mixed):
    entry, line = mixed.why["no_log"], "gzip: nosuch.gz: No such file or directory"
    assert f"It said: {line}" in entry["evidence"]
    assert mixed.cli("logs", "no_log").stdout.startswith(line + "\n")
    assert line in Path(entry["batch_log"]).read_text()
    assert entry["batch_log"] in mixed.cli("why").stdout


def test_sruns_fault_is_quoted(mixed):
    entry = mixed.why["no_step"]
    assert entry["cause"] == "worker_not_started"
    assert entry["evidence"][1].startswith("Its batch log says: srun: error: ")


def test_sbatchs_refusal_is_quoted(mixed):
    entry = mixed.why["refused"]
    assert entry["cause"] == "submit_rejected"
    assert entry["evidence"][0].endswith("Requested node configuration is not available")


def test_a_group_has_one_row_for_each_rule_and_one_root(mixed):
    rows = {task["name"]: task for task in mixed.tasks}
    assert len(mixed.tasks) == 6 and set(mixed.why) == {"no_log", "no_step", "refused", "second"}
    assert [rows[name]["cause"] for name in ("first", "second", "never")] == [
        "cancelled",
        "exit_status",
        "cancelled",
    ]
    assert rows["first"]["duration_s"] >= 3 and rows["second"]["peak_memory_bytes"] > 100 * MIB
    assert mixed.cli("logs", "first").stdout.startswith("beginning\n")


def test_queue_time_and_cost_are_slurms(mixed):
    jobs = accounting(mixed, "Submit", "Start", "CPUTimeRAW")
    for task in (each for each in mixed.tasks if each["name"] != "refused"):
        job = jobs[task["batch_id"]]
        assert task["queue_s"] == int(job["Start"]) - int(job["Submit"]), task["name"]
    hours = {row["step"]: row["allocated_core_hours"] for row in mixed.json("cost")}
    first = next(task for task in mixed.tasks if task["name"] == "first")
    assert hours["first"] * 3600 == pytest.approx(first["duration_s"], abs=0.1)
    assert sum(hours.values()) * 3600 == pytest.approx(sum(int(job["CPUTimeRAW"]) for job in jobs.values()))


@pytest.mark.long
def test_array_jobs_a_checkpoint_and_a_script_count_once(slurm):
    rules = """
    rule all:
        input: lambda _: expand("{n}.out", n=glob_wildcards(checkpoints.split.get().output[0] + "/{n,[abc]}").n)
    checkpoint split:
        output: directory("parts")
        shell: "mkdir parts; echo 50 > parts/a; echo 150 > parts/b; echo 250 > parts/c"
    rule hold:
        input: "parts/{n}"
        output: "{n}.out"
        script: "hold.py"
    """
    workspace = slurm_workspace(slurm)
    workspace.write("Snakefile", rules)
    script = "import time\nheld = b'x' * (int(open(snakemake.input[0]).read()) << 20)\ntime.sleep(2)\n"
    workspace.write("hold.py", script + "open(snakemake.output[0], 'w')")
    workspace.run(
        *ON_SLURM, "--slurm-array-jobs=hold", "--default-resources", "mem_mb=1500", "--latency-wait=60"
    )
    tasks = workspace.json("tasks")
    assert Counter(task["step"] for task in tasks) == {"split": 1, "hold": 3, "all": 1}
    a, b, c = sorted((task for task in tasks if task["step"] == "hold"), key=lambda task: task["label"])
    for smaller, larger in ((a, b), (b, c)):
        assert larger["peak_memory_bytes"] - smaller["peak_memory_bytes"] == pytest.approx(100 * MIB, rel=0.2)
    assert {task["batch_id"].partition("_")[2] for task in (a, b, c)} == {"1", "2", "3"}
    assert {span.text(attr.BATCH_STATE) for span in workspace.spans("task") if span.name != "all"} == {
        "COMPLETED"
    }


@pytest.mark.long
def test_limits_and_retries_inside_a_job(slurm):
    rules = """
    rule all:
        input: "greedy", "slow", "flaky", "x.bad", "y.bad", "wrong"
    rule modest:
        output: "modest"
        group: "g"
        resources: mem_mb=400
        shell: "touch {output}"
    rule greedy:
        input: "modest"
        output: "greedy"
        group: "g"
        resources: mem_mb=400
        shadow: "minimal"
        shell: "python -c 'import time; b = b\\"x\\" * 2**29; time.sleep(60)'"
    rule slow:
        output: "slow"
        resources: runtime=1
        shell: "for i in $(seq 900); do echo line $i >&2; sleep 1; done > {output}"
    rule flaky:
        output: "flaky"
        retries: 1
        shell: "test -e tried || {{ touch tried; exit 3; }}; touch {output}"
    rule wrong:
        output: ensure("wrong", sha256="0" * 64)
        shell: "echo other > {output}"
    rule bad:
        output: "{n}.bad"
        shell: "ls no.{wildcards.n}"
    """
    workspace = run_on(slurm, rules, "--slurm-array-jobs=bad")
    assert {step: entry["cause"] for step, entry in workspace.why.items()} == {
        "greedy": "out_of_memory",
        "slow": "time_limit",
        "flaky": "exit_status",
        "bad": "exit_status",
        "wrong": "unknown",
    }
    # Slurm signals the whole loop, and bash may live long enough to report its sleep.
    assert workspace.why["slow"]["program"] in ("bash", "sleep")
    assert "runtime" in workspace.why["slow"]["advice"]
    assert workspace.why["wrong"]["evidence"][0].startswith("The rule passed, but")
    assert "WorkflowError" in workspace.why["wrong"]["evidence"][1]
    assert "line 20\n" in workspace.cli("logs", "slow").stdout
    assert workspace.why["flaky"]["recovered"] == 1
    assert not [span for span in workspace.spans() if attr.BATCH_REQUEUES in span.attributes]
    assert "ls: cannot access" in Path(workspace.why["bad"]["batch_log"]).read_text()


@pytest.mark.long
def test_a_groups_rule_is_sized_for_its_cgroup_and_a_fault_before_any_rule_is_quoted(slurm_with_cgroups):
    rules = """
    import sys
    if "early:" in sys.argv:
        open("/on/the/login/node/samples.tsv")
    rule all:
        input: "after", "early"
    rule early:
        output: "early"
        shell: "touch {output}"
    rule forks:
        output: "forks"
        group: "g"
        shell: "python -c 'import os, time; b = bytes([1]) * 2**27; os.fork(); os.fork(); time.sleep(4)' | cat > {output}"
    rule after:
        input: "forks"
        output: "after"
        group: "g"
        shell: "touch {output}"
    """
    workspace = run_on(slurm_with_cgroups, rules)
    (advice,) = workspace.json("advise", "--step", "forks")
    assert advice["memory_figure"] == "peak_memory_bytes" and 640 * MIB < advice["memory_bytes"] < 800 * MIB
    said = workspace.why["early"]["evidence"][1]
    assert "FileNotFoundError" in said and "/on/the/login/node/samples.tsv" in said
