import sys

import pytest

from otel_wf.base.units import MIB

HEADER = "s\th:m:s\tmax_rss\tmax_vms\tmax_uss\tmax_pss\tio_in\tio_out\tmean_load\tcpu_time\n"
ROW = "10.5000\t0:00:10\t2000.25\t2900.00\t1990.10\t1995.00\t310.00\t42.50\t97.20\t9.10\n"


@pytest.mark.parametrize(
    ("path", "step", "label"),
    [
        ("align.benchmark.txt", "align", None),
        ("benchmarks/bowtie2/NA12878.tsv", "bowtie2", "NA12878"),
        ("benchmarks/sample1.bwa_mem.benchmark.txt", "bwa_mem", "sample1"),
        ("benchmarks/A/sort.txt", "sort", "A"),
        ("benchmarks/mark_dups_S1.txt", "mark_dups", "S1"),
        ("benchmarks/mutect2_bam/A.txt", "mutect2_bam", "A"),
        ("benchmarks/tumor_1/hisat2_align.txt", "hisat2_align", "tumor_1"),
        ("benchmarks/bam2fq_sample12.txt", "bam2fq", "sample12"),
        ("benchmarks/GATK4_hg38/SRR1.txt", "GATK4_hg38", "SRR1"),
    ],
)
def test_one_file(workspace, path, step, label):
    workspace.cli("import", workspace.write(path, HEADER + ROW))
    (row,) = workspace.json("tasks")
    assert (row["step"], row["label"], row["duration_s"], row["cpu_s"]) == (step, label, 10.5, 9.1)
    assert (row["peak_memory_bytes"], row["storage_read_bytes"]) == (1995 * MIB, 310 * MIB)


def test_a_folder_with_repeats_unmeasured_jobs_and_other_files(workspace):
    workspace.write("out/align/S1.tsv", HEADER + ROW * 2)
    workspace.write("out/align/S2.tsv", HEADER + "0.0100\t0:00:00" + "\tNA" * 8 + "\n")
    workspace.write("out/align/S1.log", "done\n")
    assert "Left out 1 other file" in workspace.cli("import", "out").stderr
    assert [(row["step"], row["cpu_s"]) for row in workspace.json("tasks")] == [("align", 9.1)] * 2 + [
        ("align", None)
    ]


def test_renamed_columns_are_not_read_as_bytes(workspace):
    table = "step,duration_s,peak_memory_bytes\nalign,95.5,2150.25\n"
    assert "looks like megabytes" in workspace.cli("import", "-", input=table, status=1).stderr


# Snakemake samples as it always does, and each job holds its memory until a sample has seen that.
UNTIL_SAMPLED = """
from snakemake.benchmark import BenchmarkTimer

def tell_the_job(timer, sample=BenchmarkTimer.work):
    sample(timer)
    if (timer.bench_record.max_pss or 0) > 129:
        open(f"sampled-{timer.pid}", "w").close()

BenchmarkTimer.work = tell_the_job
"""
HOLD = """
import os, time
held = b"x" * (130 << 20)
while not os.path.exists(f"sampled-{os.getppid()}"):
    time.sleep(0.05)
"""


def test_what_snakemake_writes_in_both_formats(workspace):
    pytest.importorskip("snakemake")
    rule = 'rule {0}:\n    input: "reads"\n    output: "{{s}}.{0}"\n    benchmark: "b/{{s}}_x.{0}"\n    resources: mem_mb=500\n    shell: "{1} hold.py; touch {{output}}"\n'
    workspace.write("hold.py", HOLD)
    workspace.write("reads", "x" * MIB)
    rules = "".join(rule.format(kind, sys.executable) for kind in ("tsv", "jsonl"))
    workspace.write("Snakefile", UNTIL_SAMPLED + rules)
    workspace.run("snakemake", "-c2", "a.tsv", "a.jsonl", "--benchmark-extended")
    workspace.cli("import", "b")
    for row in (rows := workspace.json("tasks")):
        assert (row["label"], row["input_bytes"], row["requested_memory_bytes"]) == ("a", MIB, 500 * 10**6)
        assert 128 * MIB < row["peak_memory_bytes"] < 160 * MIB
    assert {row["step"] for row in rows} == {"tsv", "jsonl"}
