"""debug-job on the jobs of toil-cwl-runner and toil-wdl-runner."""

import json

from tests.support.containers import IMAGE
from tests.support.workspace import QUICK

CWL = """
    cwlVersion: v1.2
    class: Workflow
    requirements: {ScatterFeatureRequirement: {}}
    inputs: {samples: "File[]", index: Directory}
    outputs: {kept: {type: "File[]", outputSource: check/kept}}
    steps:
      check:
        scatter: sample
        in: {sample: samples, index: index}
        out: [kept]
        run:
          class: CommandLineTool
          requirements: {ResourceRequirement: {ramMin: 100, coresMin: 0.1, tmpdirMin: 1, outdirMin: 1}}
          baseCommand: [sh, -c, 'cat $1/part "$0" > kept; test -e MENDED || ! grep poison "$0" >&2']
          inputs:
            sample: {type: File, inputBinding: {position: 1}}
            index: {type: Directory, inputBinding: {position: 2}}
          outputs: {kept: {type: File, outputBinding: {glob: kept}}}
"""
WDL = """
    version 1.0
    workflow screen {
        input { Array[File] samples }
        scatter (sample in samples) { call check { input: sample = sample } }
    }
    task check {
        input { File sample }
        command <<< cat "~{sample}" > kept; ! grep poison "~{sample}" >&2 >>>
        runtime { docker: "IMAGE"  memory: "100 MB"  cpu: 1  disks: "local-disk 1 SSD" }
    }
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def samples(workspace):
    return [workspace.write("good.txt", "fine\n"), workspace.write("bad sample.txt", "poison\n")]


def test_a_cwl_step_fails_again_and_the_run_restarts(workspace):
    workspace.write("index/part", "indexed\n")
    files = [{"class": "File", "location": path.as_uri()} for path in samples(workspace)]
    inputs = {"samples": files, "index": {"class": "Directory", "path": "index"}}
    flow = workspace.write("flow.cwl", CWL.replace("MENDED", str(workspace.path / "mended")))
    runner = ("toil-cwl-runner", "--jobStore=store", "--relax-path-checks", *QUICK)
    runner += (flow, workspace.write("inputs.json", json.dumps(inputs)))
    workspace.run(*runner, status="fail")
    before = contents(workspace.path / "store")

    said = workspace.cli("debug-job", "store", "check", status=1).stderr
    assert "poison" in said
    folder = workspace.path / "debug-check.1"
    assert (folder / "inputs/bad sample.txt").read_text() == "poison\n"
    assert [path.read_text() for path in (folder / "inputs").glob("*/part")] == ["indexed\n"]
    assert [path.read_text() for path in (folder / "work").rglob("kept")] == ["indexed\npoison\n"]

    workspace.write("mended", "")
    workspace.cli("debug-job", "store", workspace.json("why")[0]["incident"])
    assert contents(workspace.path / "store") == before
    assert len(json.loads(workspace.run(runner[0], "--restart", *runner[1:]).stdout)["kept"]) == 2


def test_a_wdl_task_fails_again_in_its_container(docker):
    workspace = docker.workspace()
    inputs = workspace.write(
        "inputs.json", json.dumps({"screen.samples": list(map(str, samples(workspace)))})
    )
    flow = workspace.write("flow.wdl", WDL.replace("IMAGE", IMAGE))
    workspace.run(
        "toil-wdl-runner", flow, inputs, "--jobStore=store", "--container=docker", *QUICK, status="fail"
    )
    before = contents(workspace.path / "store")

    said = workspace.cli("debug-job", "store", "check", "--dir", "here", status=1).stderr
    assert "failed: CommandFailed" in said
    assert (workspace.path / "here/inputs/bad sample.txt").read_text() == "poison\n"
    assert [path.read_text() for path in (workspace.path / "here/work").rglob("kept")] == ["poison\n"]
    assert contents(workspace.path / "store") == before
