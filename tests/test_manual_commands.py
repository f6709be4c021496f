"""Every `otel-wf` line in the manual's examples runs as it is written, but for IDs and places."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.servers import program

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted(DOCS.glob("*/*.md"))  # The README and the tutorial have a test of their own.
LINE = r"(?m)^(?:\$ )?((?:(?:mkdir \w+; )?otel-wf |tar x|sh incident).*)"
TESTED_ELSEWHERE = ("JOBSTORE", "-- nextflow")  # They need a failed job's store, or a JVM.
TOOL = """\
cwlVersion: v1.2
class: CommandLineTool
requirements: {ResourceRequirement: {ramMin: 200, tmpdirMin: 1, outdirMin: 1}}
baseCommand: [wc, -c]
inputs: {reads: {type: File, inputBinding: {}}}
outputs: []
"""
SEQUENCE = "GATTACAGGCTTACCGATTTAGCCATGCAAGTCCGATAGCTAGGCTAATCGGATCCATTGCA"
CRASH = "otel-wf exec --run crashed -- ./crasher reads.txt"
SACCT = "JobID|JobName|State|Elapsed\n1|align|COMPLETED|00:01:00\n"
METADATA = {
    "id": "0b5e1c52-7d0e-4f4b-9d3a-5c1f0a6e2b77",
    "workflowName": "main",
    "status": "Succeeded",
    "calls": {"main.align": [{"executionStatus": "Done", "shardIndex": -1, "attempt": 1}]},
}


def lines_of(page):
    examples = re.findall(r"(?s)```(?:sh|console)\n(.*?)```", page.read_text())
    lines = re.findall(LINE, "".join(examples))
    return [line for line in lines if not any(word in line for word in TESTED_ELSEWHERE)]


@pytest.fixture(scope="module")
def place(module_workspace):
    """What the examples take for granted."""
    workspace = module_workspace
    workspace.write("align.cwl", TOOL)
    workspace.write("inputs.yml", "reads: {class: File, path: reads.fq}")
    workspace.write("ref.fa", f">one\n{SEQUENCE}\n")
    workspace.write("reads.fq", f"@r\n{SEQUENCE[:50]}\n+\n{'I' * 50}\n")
    workspace.write("reads.txt", "BAD\n")
    workspace.write("fixed", "#!/bin/sh\n").chmod(0o755)
    workspace.write("jobs.txt", SACCT)
    workspace.write("metadata.json", json.dumps(METADATA))
    shutil.copy(ROOT / "tests/importing/nextflow-trace.txt", workspace.path / "trace.txt")
    workspace.run(program("bwa"), "index", "ref.fa")
    workspace.run(program("gcc"), "-g", ROOT / "tests/incidents/crasher.c", "-o", "crasher")
    workspace.run("sh", "-c", CRASH, status="fail")
    for run in ("pilot1", "pilot2", "slurm-4711"):
        workspace.cli("exec", "--run", run, "--name", "align", "--input", "reads.fq", "--", "true")
    workspace.run("toil-cwl-runner", "align.cwl", "inputs.yml")  # The latest run.
    shutil.copytree(workspace.path / ".otel-wf", workspace.path / "first-runs")
    return workspace


@pytest.mark.parametrize("page", [*filter(lines_of, PAGES)], ids=lambda page: str(page.relative_to(DOCS)))
def test_a_pages_commands_run(page, place, receiver, request):
    workspace, runs = place, place.path / ".otel-wf"
    shutil.rmtree(runs)  # With those that other pages have made.
    shutil.copytree(place.path / "first-runs", runs)
    (incident,) = runs.glob("crashed/incidents/*/manifest.json")
    stand_ins = {
        "dc6a49c3": incident.parent.name,
        "http://localhost:4318": receiver.url,
        " --follow": "",  # It would wait for Ctrl-C.
    }
    if page.name == "crew.md":
        stand_ins["Rscript"] = str(request.getfixturevalue("rscript"))
        workspace.write(
            "pipeline.R", "k <- crew::crew_controller_local(); k$push(1); k$wait(); k$terminate()"
        )
    if page.name == "clusters.md":
        workspace = request.getfixturevalue("slurm").workspace()
        stand_ins["/shared/logs"] = str(workspace.path)
    for line in lines_of(page):
        for written, meant in stand_ins.items():
            line = re.sub(written, meant, line)
        crashes = "--gdb" in line or "replay.sh" in line
        workspace.run("sh", "-c", line, status=139 if crashes else 0, env={"reads": "reads.fq"})


def test_no_page_installs_the_package_from_an_index():
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    assert not [page.name for page in pages if re.search(r"pip install\W*otel.wf", page.read_text())]
