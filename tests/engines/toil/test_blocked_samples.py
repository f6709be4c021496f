"""A sample that waits for a later scatter is blocked when another sample fails."""

from tests.support.containers import IMAGE
from tests.support.workspace import QUICK

CWL = """\
cwlVersion: v1.2
class: Workflow
requirements: {ScatterFeatureRequirement: {}}
inputs: {samples: {type: "string[]", default: [A, B]}, regions: {type: "string[]", default: [chr1]}}
outputs: {}
steps:
  call:
    run: {class: CommandLineTool, baseCommand: "true", inputs: {bam: File}, outputs: {}}
    scatter: bam
    in: {bam: align/bam}
    out: []
  joint:
    run: {class: CommandLineTool, baseCommand: "true", inputs: {region: string, bams: "File[]"}, outputs: {}}
    scatter: region
    in: {region: regions, bams: align/bam}
    out: []
  align:
    run:
      class: CommandLineTool
      baseCommand: [test, B, "!="]
      inputs: {sample: {type: string, inputBinding: {}}}
      outputs: {bam: stdout}
    scatter: sample
    in: {sample: samples}
    out: [bam]
"""
WDL = f"""\
version 1.0
workflow flow {{
    scatter (sample in ["A", "B"]) {{ call check as align {{ input: word = sample }} }}
    scatter (region in ["chr1"]) {{ call check as joint {{ input: word = align.out[0] }} }}
    scatter (i in range(length(align.out))) {{ call check as genotype {{ input: word = align.out[i] }} }}
}}
task check {{
    input {{ String word }}
    command <<< test ~{{word}} != B >>>
    output {{ String out = word }}
    runtime {{ docker: "{IMAGE}" memory: "100M" }}
}}
"""


def standings(workspace):
    return [(row["sample"], row["status"], row["step"]) for row in workspace.json("samples")]


def test_in_cwl_a_sample_lacks_the_later_scatter_over_samples_but_not_one_over_regions(workspace):
    document = workspace.write("flow.cwl", CWL)
    workspace.run("toil-cwl-runner", *QUICK, "--no-container", document, status="fail")
    assert standings(workspace) == [("A", "blocked", "call"), ("B", "failed", "align")]

    workspace.write("flow.cwl", CWL[: CWL.index("  call:")] + CWL[CWL.index("  joint:") :])
    workspace.run("toil-cwl-runner", *QUICK, "--no-container", document, status="fail")
    assert standings(workspace) == [("A", "succeeded", "align"), ("B", "failed", "align")]


def test_a_sample_keeps_its_name_and_its_doubts_through_a_later_scatter(workspace):
    script = """[bash, -c, 'if [ $0 = B ]; then samtools view no.bam | sort; fi']"""
    document = workspace.write("flow.cwl", CWL.replace('[test, B, "!="]', script))
    workspace.run("toil-cwl-runner", *QUICK, "--no-container", document)
    assert standings(workspace)[:2] == [("A", "succeeded", "call"), ("B", "suspect", "align")]
    assert [row["sample"] for row in workspace.json("samples")] == ["A", "B", "chr1"]
    (group,) = workspace.json("why")
    assert sorted(name.split()[0] for name in group["downstream"]) == ["call.1", "joint.0"]


def test_in_wdl_too(docker):
    workspace = docker.workspace()
    workspace.run(
        "toil-wdl-runner", *QUICK, "--container=docker", workspace.write("flow.wdl", WDL), status="fail"
    )
    assert standings(workspace) == [("A", "blocked", "genotype"), ("B", "failed", "align")]
