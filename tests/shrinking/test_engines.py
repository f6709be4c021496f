"""Incidents of real engines, and of commands in containers."""

import pytest

from tests.incidents import crashing
from tests.shrinking import genomics
from tests.shrinking.real_faults import wrong_reference_allele
from tests.shrinking.shrunk import check_replays, fail, files, lines_with, readme, records, shrink
from tests.support.nextflow import with_nextflow

pytestmark = pytest.mark.long
SNAKEFILE = """
rule parse:
    input: "data/bad.txt"
    output: "parsed.txt"
    log: "parse.log"
    shell: "samtools view -b {input} > {output} 2> {log}"
"""
NEXTFLOW = """
process NORM {
  input: path files
  script: "COMMAND"
}
workflow { NORM(files('{calls.vcf.gz,ref.fa}*')) }
"""


def prepare(workspace):
    crashing.prepare(workspace)
    workspace.write("data/bad.txt", lines_with(8, BAD=5))


def check_crash(workspace, incident):
    row = shrink(workspace, incident["id"])
    assert files(row)["bad.txt"] == b"BAD\n" and row["minimal"], row["said"]
    assert "It crashes in parse_record (crasher.c:16)" in row["said"]
    check_replays(workspace, row)
    assert "#0 parse_record (crasher.c:16)" in readme(workspace, row)


def test_the_demos_last_suggestion_finds_its_one_empty_read(workspace):
    suggested = [line for line in workspace.cli("demo").stdout.splitlines() if line.startswith("  otel-wf ")]
    row = shrink(workspace, suggested[-1].split()[2])
    assert files(row)["sample.reads"] == b"\n" and row["tries"] <= 30, row["said"]
    assert "12,000 records to 1" in readme(workspace, row)
    check_replays(workspace, row)


def test_snakemake_with_the_tools_words_in_a_log(workspace):
    rows = genomics.alignments(16)
    rows[3] = rows[3].replace("\t60\t", "\t999\t").replace("\t0\t", "\tx\t", 1)
    rows[11] = rows[11].replace("60M", "61M")
    workspace.write("data/bad.txt", genomics.SAM_HEADER + "".join(rows[:3] + rows[4:] + rows[3:4]))
    workspace.write("Snakefile", SNAKEFILE)
    workspace.run("snakemake", "-c1", env={"OTEL_WF_ENDPOINT": "local"}, status="fail")
    row = shrink(workspace, workspace.json("incidents")[0]["id"])
    assert files(row)["bad.txt"].decode() == genomics.SAM_HEADER + rows[11], row["said"]
    check_replays(workspace, row)
    assert "CIGAR and query sequence" in readme(workspace, row)


def test_nextflow_with_staged_links_and_their_indexes(workspace):
    command, expected, _ = wrong_reference_allele(workspace.path, 16)
    workspace.write("main.nf", NEXTFLOW.replace("COMMAND", command))
    with_nextflow(workspace).cli("run", "--", "nextflow", "run", "main.nf", status="fail")
    row = shrink(workspace, workspace.json("incidents")[0]["id"])
    assert records(row) == expected, row["said"]
    check_replays(workspace, row)


def test_cwl_under_apptainer(apptainer, workspace):
    workspace.env.update(apptainer)
    prepare(workspace)
    check_crash(workspace, crashing.run_cwl(workspace, "--singularity", "--no-prepull"))


def test_wdl_under_docker(docker):
    prepare(workspace := docker.workspace())
    check_crash(workspace, crashing.run_wdl(workspace, "--container=docker"))


def test_a_container_that_hangs_is_killed(docker):
    workspace = docker.workspace()
    workspace.write("data/reads.txt", lines_with(2, BAD=1))
    inside = (
        "test -s /d/reads.txt || sleep 9999; ! grep -q BAD /d/reads.txt || { echo error: bad >&2; exit 3; }"
    )
    command = f"docker run --rm --net=none -v {workspace.path}/data:/d --entrypoint /bin/sh toil-test:1 -c '{inside}'"
    row = shrink(workspace, fail(workspace, command)["id"])
    assert records(row) == {"reads.txt": 1} and "past its time limit" in row["said"], row["said"]
    assert workspace.run("docker", "ps", "-q").stdout == ""
