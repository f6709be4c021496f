import pytest

from otel_wf.base.units import GIB, MIB
from otel_wf.importing.sacct import FORMAT
from tests.support.slurm import accounting

PARSABLE = """\
JobID|JobName|Partition|State|ExitCode|Start|Elapsed|AllocCPUS|ReqMem|MaxRSS|TotalCPU
90_1|call|long|COMPLETED|0:0|2026-03-02T10:00:00|1-00:00:00|2|4000Mc||1-12:00:00
90_1.batch|batch||COMPLETED|0:0|2026-03-02T10:00:00|1-00:00:00|2||10M|00:01.500
90_1.extern|extern||COMPLETED|0:0|2026-03-02T10:00:00|1-00:00:00|2||9G|00:00:00
90_1.0|gatk||COMPLETED|0:0|2026-03-02T10:00:00|1-00:00:00|2||3145728K|1-11:59:58
90_2|call|long|FAILED|1:0|2026-03-02T10:00:00|00:30:00|2|8Gn||10:00.000
90_2.batch|batch||OUT_OF_MEMORY|0:125|2026-03-02T10:00:00|00:30:00|2||oops|10:00.000
90_[3-9]|call|long|PENDING|0:0|Unknown|00:00:00|2|8G||00:00:00
91|nf-RNA_STAR_(s1)|long|CANCELLED by 1000|0:0|None|00:00:00|0|0?||00:00:00
"""


def test_steps_fold_into_jobs_and_an_array_is_one_step(workspace):
    notes = workspace.cli("import", "-", input=PARSABLE).stderr
    assert "1 job that had not ended" in notes and "line 7, column maxrss" in notes
    rows = {row["batch_id"]: row for row in workspace.json("tasks")}
    assert [(row["step"], row["label"], row["cause"]) for _, row in sorted(rows.items())] == [
        ("call", "1", None),
        ("call", "2", "out_of_memory"),
        ("RNA_STAR", None, "cancelled"),
    ]
    first = rows["90_1"]
    assert (first["peak_memory_bytes"], first["cpu_s"], first["requested_memory_bytes"]) == (
        3 * GIB,
        129600,
        8000 * MIB,
    )
    assert workspace.json("cost")[0]["allocated_core_hours"] == 49
    assert workspace.json("advise", "--step", "call")[0]["memory_bytes"] == 16 * GIB


def test_real_sacct_in_every_layout(slurm):
    workspace = slurm.workspace()
    # sstat has Slurm take a sample there and then. Its shell starts first, since Slurm counts a fork's memory twice.
    look = "os.popen('cat; sstat -j $SLURM_JOB_ID.0; sleep 1', 'w')"
    hold = f"python3 -c \"import os; look = {look}; x = b'x' * 2**27; look.close()\""
    workspace.run("sbatch", "--wait", "--array=1-2", "-Jalign", "-c2", "--mem=300M", f"--wrap=srun {hold}")
    workspace.run("sbatch", "--wait", "-Ja_very_long_job_name", "--wrap=exit 3", status=3)
    jobs = accounting(workspace, "CPUTimeRAW")
    fixed = "--format=JobID,JobName,State,ExitCode,Elapsed,AllocCPUS,ReqMem,MaxRSS"
    for options in (
        ("-P", f"--format={FORMAT}"),
        ("-p", "--long"),
        (fixed,),
        ("--long",),
        (fixed, "--units=G"),
    ):
        workspace.cli("import", "-", input=workspace.run("sacct", "-j", ",".join(jobs), *options).stdout)
        rows = workspace.json("tasks", "--sort", "-step")
        assert [(row["step"][:5], row["exit_code"]) for row in rows] == [
            ("align", 0),
            ("align", 0),
            ("a_ver", 3),
        ], options
        assert 125 * MIB < rows[0]["peak_memory_bytes"] < 200 * MIB
        allocated_s = 3600 * sum(row["allocated_core_hours"] for row in workspace.json("cost"))
        assert allocated_s == pytest.approx(sum(int(job["CPUTimeRAW"]) for job in jobs.values()))
    assert "sacct -P --format=" in workspace.cli("import", "-", input=workspace.run("sacct").stdout).stderr


@pytest.mark.parametrize("text", ['{\n "name": "w"}', "chrom\tpos\nchr1\t5\n", "[{}]"])
def test_a_file_of_another_kind_is_told_what_import_reads(workspace, text):
    assert (
        "log or trace, Cromwell's metadata, sacct's output, Snakemake's"
        in workspace.cli("import", "-", input=text, status=1).stderr
    )


HEADER = "JobID|JobName|State|Elapsed|AllocTRES|MaxRSS|NTasks|Comment\n"


def test_a_name_or_a_comment_may_hold_the_separator(workspace):
    rows = "1|a|b|COMPLETED|01:00:00|cpu=1|||\n2|c|FAILED|02:00:00|cpu=1|||x|y|z\n"
    workspace.cli("import", "-", input=HEADER + rows)
    found = [(row["step"], row["status"], row["duration_s"]) for row in workspace.json("tasks")]
    assert found == [("a|b", "succeeded", 3600), ("c", "failed", 7200)]


def test_a_gpus_memory_is_no_gpu(workspace):
    resources = "cpu=8,gres/gpu:a100=1,gres/gpu=1,gres/gpumem=40960,gres/gpuutil=90"
    workspace.cli("import", "-", input=f"{HEADER}1|train|COMPLETED|01:00:00|{resources}|||\n")
    assert workspace.json("cost")[0]["allocated_gpu_hours"] == 1


def test_the_rules_of_snakemakes_plugin_are_read_from_the_comments(workspace):
    job = "{}|3f1c2a9e-7b1d-4c55-9a10-0d5e6f7a8b9c|COMPLETED|01:00:00|cpu=8,mem=64G|||{}\n"
    rows = job.format(1, "rule_bwa_mem_wildcards_a_1") + "1.0|python|COMPLETED|01:00:00|cpu=8|2G||\n"
    notes = workspace.cli("import", "-", input=HEADER + rows + job.format(2, "rule_index")).stderr
    found = [(row["step"], row["label"], row["usage_partial"]) for row in workspace.json("tasks")]
    assert found == [("bwa_mem", "a_1", False), ("index", None, False)] and "only in Comment" not in notes
    assert "only in Comment" in workspace.cli("import", "-", input=HEADER + job.format(3, "")).stderr


@pytest.mark.parametrize(("ranks", "need_gib"), [("", 56), ("4", 14), ("1", 3.5)])
def test_advice_covers_all_the_ranks_that_a_step_may_have_had(workspace, ranks, need_gib):
    rows = (
        f"1|mpi|COMPLETED|01:00:00|cpu=16,mem=64G|||\n1.0|solver|COMPLETED|01:00:00|cpu=16|3584M|{ranks}|\n"
    )
    workspace.cli("import", "-", input=HEADER + rows)
    (task,), (advice,) = workspace.json("tasks"), workspace.json("advise")
    assert (task["peak_memory_bytes"], task["usage_partial"]) == (3.5 * GIB, ranks != "1")
    assert need_gib * GIB <= advice["memory_bytes"] < 1.15 * need_gib * GIB


def test_the_wildcards_in_an_arrays_comment_label_none_of_its_jobs(workspace):
    row = "7_{}|3f1c2a9e-7b1d-4c55-9a10-0d5e6f7a8b9c|COMPLETED|01:00|cpu=1|||rule_align_wildcards_a\n"
    workspace.cli("import", "-", input=HEADER + row.format(1) + row.format(2))
    assert [(task["step"], task["label"]) for task in workspace.json("tasks")] == [
        ("align", "1"),
        ("align", "2"),
    ]
