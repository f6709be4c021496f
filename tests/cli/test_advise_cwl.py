"""The overrides are given to the real toil-cwl-runner."""

import json

import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from otel_wf.recording.usage import Request, Usage
from tests.support.servers import program
from tests.support.slurm import SLURM
from tests.support.synthetic import handmade_run, task_span

pytest.importorskip("cwltool")

TOOL = """\
    cwlVersion: v1.2
    class: CommandLineTool
    requirements:
      ResourceRequirement: {ramMin: 7777}
      InlineJavascriptRequirement: {expressionLib: ["function ram() { return runtime.ram; }"]}
    inputs: {reads: File}
    arguments: [echo, $(ram())]
    stdout: ram
    outputs:
      ram: {type: string, outputBinding: {glob: ram, loadContents: true, outputEval: "$(self[0].contents)"}}
"""
WORKFLOW = """\
    cwlVersion: v1.2
    class: Workflow
    requirements: {ScatterFeatureRequirement: {}}
    inputs: {reads: "File[]"}
    outputs:
      align: {type: "string[]", outputSource: align/ram}
      inline: {type: string, outputSource: inline/ram}
    steps:
      align: {run: tool.cwl, scatter: reads, in: {reads: reads}, out: [ram]}
      inline:
        in: {}
        out: [ram]
        run:
          class: CommandLineTool
          hints: {ResourceRequirement: {ramMin: 7777}}
          inputs: {}
          arguments: [echo, $(runtime.ram)]
          stdout: ram
          outputs:
            ram:
              type: string
              outputBinding: {glob: ram, loadContents: true, outputEval: "$(self[0].contents)"}
"""
HOLDER = """\
    cwlVersion: v1.2
    class: CommandLineTool
    requirements: {ResourceRequirement: {ramMin: 1500, tmpdirMin: 10, outdirMin: 10}}
    inputs: {reads: {type: File, inputBinding: {}}}
    baseCommand: [python3, -c, "import sys, time; held = open(sys.argv[1], 'rb').read() * 40; time.sleep(3)"]
    outputs: {}
"""
SCATTER = """\
    cwlVersion: v1.2
    class: Workflow
    requirements: {ScatterFeatureRequirement: {}}
    inputs: {reads: "File[]"}
    outputs: {}
    steps:
      hold: {run: tool.cwl, scatter: reads, in: {reads: reads}, out: []}
"""


def write_inputs(workspace, sizes_mib):
    for size in sizes_mib:
        with (workspace.path / f"reads{size}").open("wb") as file:
            file.truncate(size * MIB)
    files = [{"class": "File", "path": f"reads{size}"} for size in sizes_mib]
    workspace.write("inputs.json", json.dumps({"reads": files}))


def test_each_job_gets_the_request_for_its_own_input(workspace):
    program("node")
    tool, flow = workspace.write("tool.cwl", TOOL).as_uri(), workspace.write("flow.cwl", WORKFLOW).as_uri()
    align = {attr.CWL_STEP: f"{flow}#align", attr.CWL_TOOL: tool, attr.CWL_INPUTS: ("reads",)}
    inline = {attr.CWL_STEP: f"{flow}#inline", attr.CWL_TOOL: "_:anonymous"}
    asked = Request(1, 7777 * MIB, 10 * MIB)
    usages = [Usage(peak_memory_bytes=(100 + 50 * n) * MIB, input_bytes=n * MIB) for n in range(1, 9)]
    handmade_run(
        workspace.path / ".otel-wf",
        *(task_span("align", usage=usage, request=asked, more=align) for usage in usages),
        task_span("inline", usage=Usage(peak_memory_bytes=100 * MIB), request=asked, more=inline),
    )
    workspace.write("overrides.yml", workspace.cli("advise", "--format", "cwl").stdout)
    write_inputs(workspace, [2, 12])
    command = ("toil-cwl-runner", "--overrides", "overrides.yml", "--retryCount=0", "flow.cwl", "inputs.json")
    got = json.loads(workspace.run(*command, env={"TOIL_OTEL_ENDPOINT": None}).stdout)
    small, large = map(int, got["align"])
    assert 200 < small - 80 < 270 and 700 < large - 80 < 900
    assert int(got["inline"]) == 256


@pytest.mark.long
def test_a_rerun_on_slurm_with_a_larger_input_asks_for_less_and_no_job_runs_out(slurm):
    program("node")
    workspace = slurm.workspace()
    workspace.write("tool.cwl", HOLDER)
    workspace.write("flow.cwl", SCATTER)

    def run(sizes_mib, *options):
        write_inputs(workspace, sizes_mib)
        store = f"--jobStore={workspace.path}/store"
        workspace.run("toil-cwl-runner", *SLURM, store, "--retryCount=0", *options, "flow.cwl", "inputs.json")
        return workspace.json("tasks", "--step", "hold", "--sort", "input")

    pilot = run([1, 2, 4, 6])
    assert workspace.json("advise")[0]["memory_figure"] == "peak_rss_bytes"
    workspace.write("overrides.yml", workspace.cli("advise", "--format", "cwl").stdout)
    small, large = run([1, 12], "--overrides", "overrides.yml")

    assert large["peak_memory_bytes"] > 1.5 * pilot[-1]["peak_memory_bytes"]
    for task in (small, large):
        assert (task["status"], task["attempt"]) == ("succeeded", 1) and task["partition"]
        assert (
            task["peak_rss_bytes"] < task["requested_memory_bytes"] < 1.3 * task["peak_rss_bytes"] + 150 * MIB
        )
