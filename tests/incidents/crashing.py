"""A C program that crashes on one shard, and the checks that every calling shape must pass."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import program

SEGFAULT = 139
GOOD, BAD = "ACGT\n", "ACGT\nBAD\nTTTT\n"
CWL_WORKFLOW = """\
cwlVersion: v1.2
class: Workflow
requirements: {ScatterFeatureRequirement: {}}
inputs: {samples: "File[]", tool: File}
outputs: []
steps:
  parse:
    scatter: reads
    in: {reads: samples, tool: tool}
    out: []
    run:
      class: CommandLineTool
      hints: {DockerRequirement: {dockerPull: "toil-test:1"}}
      requirements:
        ResourceRequirement: {coresMin: 1, ramMin: 200, tmpdirMin: 5, outdirMin: 5}
        InitialWorkDirRequirement: {listing: [$(inputs.reads)]}
      inputs: {reads: File, tool: File}
      arguments: [$(inputs.tool.path), $(inputs.reads.path)]
      stdout: parsed.txt
      outputs: []
"""
WDL_WORKFLOW = """\
version 1.0
workflow flow {
  input { Array[File] samples  File tool }
  scatter (reads in samples) { call parse { input: reads = reads, tool = tool } }
}
task parse {
  input { File reads  File tool }
  command <<<
    set -eo pipefail
    cp ~{tool} crasher && chmod +x crasher
    cat ~{reads} | ./crasher | sort > parsed.txt
  >>>
  runtime { docker: "toil-test:1"  cpu: 1  memory: "200 MB"  disks: "local-disk 1 SSD" }
}
"""
RUNNER_OPTIONS = ("--retryCount=0", "--disableProgress", "--defaultDisk=10M", "--defaultMemory=200M")


def build_crasher(path, *flags):
    """Static, so that it runs in any image."""
    path.parent.mkdir(exist_ok=True)
    source = Path(__file__).with_name("crasher.c")
    subprocess.run([program("gcc"), "-g", "-O0", "-static", *flags, "-o", path, source], check=True)
    return path


def prepare(workspace):
    """The inputs are in data/, which is to be deleted. The programs in tools/ stay installed."""
    workspace.write("data/good.txt", GOOD)
    workspace.write("data/bad.txt", BAD)
    build_crasher(workspace.path / "tools/fixed", "-DFIXED")
    shutil.copy(build_crasher(workspace.path / "tools/crasher"), workspace.path / "data")


def run_cwl(workspace, *options):
    workspace.write("flow.cwl", CWL_WORKFLOW)
    files = [f"{{class: File, path: data/{name}}}" for name in ("good.txt", "bad.txt", "crasher")]
    workspace.write("job.yml", "samples: [{}, {}]\ntool: {}\n".format(*files))
    return _run(workspace, "toil-cwl-runner", "--jobStore=store", *options, "flow.cwl", "job.yml")


def run_wdl(workspace, *options):
    workspace.write("flow.wdl", WDL_WORKFLOW)
    workspace.write(
        "job.json", '{"flow.samples": ["data/good.txt", "data/bad.txt"], "flow.tool": "data/crasher"}'
    )
    return _run(workspace, "toil-wdl-runner", "--jobStore=store", *options, "flow.wdl", "job.json")


def _run(workspace, runner, *arguments):
    log = workspace.run(runner, *RUNNER_OPTIONS, *arguments, status="fail").stderr
    incidents = workspace.json("incidents")
    assert [each["signal"] for each in incidents] == ["SIGSEGV"], log[-8000:]
    shutil.rmtree(workspace.path / "store")
    return incidents[0]


def run_python(workspace, body):
    """The run's incidents by step."""
    log = workspace.toil(body, status="fail").stderr
    incidents = workspace.json("incidents")
    by_step = {each["step"]: each for each in incidents}
    assert incidents and len(by_step) == len(incidents), log[-8000:]
    shutil.rmtree(workspace.path / "store")
    return by_step


def fingerprint(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mode) for path in files}


def check_pack_replays_elsewhere(workspace, incident):
    """With otel-wf, and with the pack's own script, in a folder whose name needs quoting."""
    assert not (workspace.path / "store").exists() and not (workspace.path / "data").exists()
    name = incident["id"]
    elsewhere = f"author's $desk {name}"
    workspace.run("mkdir", elsewhere)
    workspace.cli("pack", name, "--listed-inputs", "-o", f"{name}.tar.gz")
    workspace.run("mv", f"{name}.tar.gz", f"{elsewhere}/bug.tar.gz")
    there, no_runs = ("env", "--chdir", elsewhere), {"OTEL_WF_DIR": "/nonexistent"}

    replayed = workspace.run(*there, "otel-wf", "replay", "bug.tar.gz", status=SEGFAULT, env=no_runs)
    assert "The same failure as in the run: SIGSEGV" in replayed.stderr

    workspace.run(*there, "tar", "xzf", "bug.tar.gz")
    places = workspace.env["PATH"].split(os.pathsep)
    without_us = os.pathsep.join(place for place in places if not Path(place, "otel-wf").exists())
    workspace.run(*there, "sh", f"incident-{name}/replay.sh", status=SEGFAULT, env={"PATH": without_us})


def check_gdb_names_the_function(workspace, incident):
    program("gdb")
    debugged = workspace.cli("replay", incident["id"], "--gdb", status=SEGFAULT)
    assert "parse_record (line=" in debugged.stdout and "crasher.c:16" in debugged.stdout, debugged
    assert "SIGSEGV in crasher" in debugged.stderr
