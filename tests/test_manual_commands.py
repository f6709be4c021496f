"""Every `otel-wf` line in the manual's examples runs as it is written, but for IDs and places."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.servers import program

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINE = r"(?m)^(?: {4}|\$ | {4}\$ )?((?:otel-wf (?!starts|is |never|keeps)\w|tar x|sh incident).*)"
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


def lines_of(page):
    return re.findall(LINE, page.read_text())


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
    shutil.copy(ROOT / "tests/importing/nextflow-trace.txt", workspace.path / "trace.txt")
    workspace.run(program("bwa"), "index", "ref.fa")
    workspace.run(program("gcc"), "-g", ROOT / "tests/incidents/crasher.c", "-o", "crasher")
    workspace.run("sh", "-c", CRASH, status="fail")
    for run in ("pilot1", "pilot2", "slurm-4711"):
        workspace.cli("exec", "--run", run, "--name", "align", "--input", "reads.fq", "--", "true")
    return workspace


@pytest.mark.parametrize("page", [page for page in PAGES if lines_of(page)], ids=lambda page: page.name)
def test_a_pages_commands_run(page, place, receiver, request):
    (incident, *_), workspace = place.json("incidents", "crashed"), place
    place.run("toil-cwl-runner", "align.cwl", "inputs.yml")  # The latest run.
    stand_ins = {
        r"\bID\b|dc6a49c3": incident["id"],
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
        if "JOBSTORE" in line:
            continue  # A synopsis, whose command has tests of its own.
        for written, meant in stand_ins.items():
            line = re.sub(written, meant, line)
        crashes = "--gdb" in line or "replay.sh" in line or re.fullmatch(r"otel-wf replay \w+", line)
        workspace.run("sh", "-c", line, status=139 if crashes else 0, env={"reads": "reads.fq"})


def test_no_page_installs_the_package_from_an_index():
    assert not [page.name for page in PAGES if re.search(r"pip install\W*otel.wf", page.read_text())]
