"""Crashes inside real Apptainer and rootless Docker containers."""

import shutil

import pytest

from tests.incidents import crashing
from tests.incidents.crashing import SEGFAULT
from tests.incidents.terminal import terminal
from tests.support.containers import IMAGE, built_image
from tests.support.workspace import Workspace

FLOW = """
import shutil
HERE, IMAGE = {here!r}, {image!r}

def staged(job, reads):
    folder = job.fileStore.getLocalTempDir()
    job.fileStore.readGlobalFile(reads, folder + "/reads.txt", mutable=True)
    shutil.copy(HERE + "/data/crasher", folder)
    return folder

def docker_line(job, reads):
    folder = staged(job, reads)
    options = ["--name", "once" + str(os.getpid()), "--cidfile", folder + "/cid", "--net=none", "-v", folder + ":/data"]
    pipe = "set -eo pipefail; cat /data/reads.txt | /data/crasher | sort"
    subprocess.run(["docker", "run", *options, "--entrypoint", "/bin/bash", IMAGE, "-c", pipe], check=True)

def docker_sdk(job, reads):
    from toil.lib.docker import apiDockerCall
    volumes = {{staged(job, reads): {{"bind": "/data", "mode": "rw"}}}}
    apiDockerCall(job, IMAGE, ["./crasher", "reads.txt"], volumes=volumes, working_dir="/data", user="0:0",
                  network_mode="none")

def root(job):
    for name in ("good", "bad"):
        reads = job.fileStore.writeGlobalFile(f"{{HERE}}/data/{{name}}.txt")
        for shape in (docker_line, docker_sdk):
            job.addChildJobFn(shape, reads)
"""
SHAPES = ["apptainer_cwl", "docker_cwl", "docker_line", "docker_sdk", "docker_wdl"]


@pytest.fixture(scope="module")
def apptainer_runs(apptainer, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("apptainer"))
    workspace.env.update(apptainer)
    crashing.prepare(workspace)
    found = {"apptainer_cwl": crashing.run_cwl(workspace, "--singularity", "--no-prepull")}
    shutil.rmtree(workspace.path / "data")
    return workspace, found


@pytest.fixture(scope="module")
def docker_runs(docker):
    workspace = docker.workspace()
    crashing.prepare(workspace)
    found = crashing.run_python(workspace, FLOW.format(here=str(workspace.path), image=IMAGE))
    found["docker_cwl"] = crashing.run_cwl(workspace, "--no-prepull", "--no-match-user")
    found["docker_wdl"] = crashing.run_wdl(workspace, "--container=docker")
    shutil.rmtree(workspace.path / "data")
    return workspace, found


@pytest.fixture(params=SHAPES)
def crash(request):
    workspace, found = request.getfixturevalue(request.param.partition("_")[0] + "_runs")
    return workspace, found[request.param]


def test_a_moved_pack_gives_the_same_signal(crash):
    assert (crash[1]["program"], crash[1]["signal"]) == ("crasher", "SIGSEGV")
    crashing.check_pack_replays_elsewhere(*crash)


def test_the_hosts_gdb_finds_the_function_inside_the_container(crash):
    crashing.check_gdb_names_the_function(*crash)


@pytest.mark.parametrize("crash", ["apptainer_cwl", "docker_line", "docker_cwl"], indirect=True)
def test_a_fixed_binary_is_mounted_over_the_crasher(crash):
    workspace, incident = crash
    assert "It did not fail this time" in workspace.cli("replay", incident["id"], "--swap=tools/fixed").stderr


@pytest.mark.parametrize("crash", ["apptainer_cwl", "docker_sdk"], indirect=True)
def test_on_a_terminal_gdb_opens_the_containers_core(crash):
    workspace, incident = crash
    with terminal(workspace, "otel-wf", "replay", incident["id"], "--gdb") as session:
        session.answer("(gdb) ", "print line")
        session.answer("$1 = ", "quit")
    assert '"BAD\\n"' in session.screen.partition("$1 = ")[2]
    assert session.status == SEGFAULT


def test_a_wdl_container_that_never_started_is_not_blamed_on_its_tools(workspace, apptainer):
    pytest.importorskip("WDL")
    workspace.env.update(apptainer, HOME=workspace.path)
    workspace.env["MINIWDL__SINGULARITY__RUN_OPTIONS"] = '["--userns", "--bind", "/no/such/folder"]'
    runtime = f'runtime {{ container: "file://{built_image("image.sif")}" }}'
    workspace.write("t.wdl", f"version 1.1\ntask t {{\ncommand <<< ls | wc >>>\n{runtime}\n}}")
    workspace.run("toil-wdl-runner", "--retryCount=0", "--container=singularity", "t.wdl", status=255)
    (group,) = workspace.json("why")
    assert group["program"] == "singularity" and "/no/such/folder" in " ".join(group["evidence"])
