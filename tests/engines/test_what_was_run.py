"""A run holds its command, parameters, workflow, inputs and outputs, and Python jobs can be labelled."""

import hashlib
import json
import sys

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.leader.invocation import Start, listed_files, start_attributes
from tests.support.servers import program
from tests.support.workspace import QUICK

SECRET = "Zq81kkPLANTED77"
PYTHON = """\
import otel_wf
from toil.common import Toil
from toil.job import Job

def align(job, reads):
    job.addChildJobFn(call)
    return reads

def call(job): pass
def merge(job): pass
def qc(job): pass

def root(job, reads):
    samples = [otel_wf.label(job.addChildJobFn(align, reads), name) for name in ("S1", "S2")]
    samples[0].addFollowOnJobFn(qc, name="first")
    gather = Job.wrapJobFn(merge)
    for each in samples:
        each.addChild(gather)
    job.addChildJobFn(qc, name="S3")
    return samples[0].rv()

if __name__ == "__main__":
    parser = Job.Runner.getDefaultArgumentParser()
    parser.add_argument("--depth", type=int)
    parser.add_argument("--api-token")
    with Toil(parser.parse_args()) as toil:
        toil.export_file(toil.start(Job.wrapJobFn(root, toil.import_file("reads.fq"))), "out.txt")
"""
CWL = """\
cwlVersion: v1.2
class: CommandLineTool
baseCommand: cat
inputs: {reads: {type: File, inputBinding: {}}, depth: {type: int, default: 30}, api_token: string}
stdout: out.txt
outputs: {out: stdout}
"""
WDL = """\
version 1.0
workflow flow { input { File reads  Int depth  String api_token } output { File out = reads } }
"""
SNAKEFILE = """\
rule all:
    input: "out.txt"
rule copy:
    input: "reads.fq"
    output: "out.txt"
    shell: "cp {input} {output}"
"""
RUNS = {
    "flow.py": (PYTHON, [sys.executable, "flow.py", "store", *QUICK, "--depth=30", "--api-token", SECRET]),
    "flow.cwl": (CWL, ["toil-cwl-runner", *QUICK, "flow.cwl", "--reads=reads.fq", "--api_token", SECRET]),
    "flow.wdl": (WDL, ["toil-wdl-runner", *QUICK, "flow.wdl", "inputs.json", "-o", "results"]),
    "Snakefile": (SNAKEFILE, ["snakemake", "-c1", "--config", "depth=30", f"api_token={SECRET}"]),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_holds_what_was_run(workspace, receiver, name):
    text, command = RUNS[name]
    workspace.write(name, text), workspace.write("reads.fq", "ACGT\n")
    inputs = {"flow.reads": "reads.fq", "flow.depth": 30, "flow.api_token": SECRET}
    workspace.write("inputs.json", json.dumps(inputs))
    git = [program("git"), "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", name], ["commit", "-qm", "Add it"]):
        workspace.run(*git, *words)
    if is_dirty := name == "flow.cwl":
        workspace.write(name, text := text + "# changed\n")
    workspace.run(
        *command,
        env={
            "TOIL_OTEL_ENDPOINT": None,
            "OTEL_WF_ENDPOINT": receiver.url,
            "OTEL_WF_SEND_TEXT": int(name != "flow.py"),
        },
    )
    found = workspace.recording().invocation()
    parameters = {key.removeprefix("flow."): value for key, value in found.parameters.items()}
    assert parameters.pop("api_token").startswith("[redacted:") and parameters.pop("depth") == 30
    assert parameters.keys() <= {"reads"} and found.command[-2] == command[-2] and found.engine_version
    assert found.workflow_file == str(workspace.path / name)
    assert found.workflow_checksum == hashlib.sha256(text.encode()).hexdigest()
    assert (found.revision, found.is_dirty) == (
        workspace.run(*git, "rev-parse", "HEAD").stdout.strip(),
        is_dirty,
    )
    ((path, file),), (output,) = found.inputs.items(), found.outputs.values()
    assert (path, file.size_bytes, output.size_bytes) == (
        str(workspace.path / "reads.fq"),
        5,
        5,
    ) and file.checksum
    (sent,) = [str(span) for span in receiver.spans if span.name.startswith("run ")]
    assert SECRET not in sent + str(found)
    assert [word in sent for word in ("depth", "reads.fq", found.revision)] == [name != "flow.py"] * 3
    if name == "flow.py":
        labels = sorted((task["step"], task["label"] or "") for task in workspace.json("tasks"))
        assert labels == [
            *(("align", "S1"), ("align", "S2"), ("call", "S1"), ("call", "S2")),
            *(("merge", ""), ("qc", "S1"), ("qc", "S3"), ("root", "")),
        ]


def test_a_cohorts_parameters_and_files_are_bounded_and_a_change_among_them_still_shows(tmp_path):
    def recorded(last):
        parameters = {"samples": [*range(5000), last], **{f"p{n}": n for n in range(500)}, "z": last}
        parameters["itself"] = (loop := {})
        loop["again"] = loop
        (tmp_path / "999").write_text("A" * last)
        files = listed_files(str(tmp_path / str(n)) for n in range(1000))
        return json.loads(start_attributes(Start(parameters=parameters))[attr.RUN_PARAMETERS]), json.loads(
            files
        )

    (first, first_files), (second, second_files) = recorded(1), recorded(2)
    assert (len(first), len(first_files)) == (101, 201) and len(json.dumps(first)) < 5000
    assert {name for name in first if first[name] != second[name]} == {"samples", "(the others)"}
    assert {name for name in first_files if first_files[name] != second_files[name]} == {"(the others)"}
