"""Real rootless Docker and Apptainer, with the tiny image of tests/rig/container-image (toil-test:1)."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import otel_wf
from tests.support.servers import CACHE, RIG, need_root, program
from tests.support.workspace import Workspace

IMAGE = "toil-test:1"
AS_NOBODY = ["setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups"]


def built_image(name):
    if not (CACHE / "image" / name).exists():
        pytest.skip(f"the test image's {name} is not built; `make servers` builds it")
    return CACHE / "image" / name


def public_folder():
    """A folder that the user nobody can reach, with a copy of the package, since the checkout may be private."""
    need_root("running as another user")
    # Through env, as the tests do: setpriv itself still has root's access when it starts a program.
    if subprocess.run(
        [*AS_NOBODY, "env", sys.executable, "-c", "import toil"], cwd="/", capture_output=True
    ).returncode:
        pytest.skip(
            f"the user nobody cannot run {sys.executable}; use a virtual environment outside your home"
        )
    folder = Path(tempfile.mkdtemp(prefix="otel-wf-", dir="/tmp"))
    folder.chmod(0o755)
    shutil.copytree(Path(otel_wf.__file__).parent, folder / "package/otel_wf")
    return folder


def nobodys_workspace(folder, prefix=()):
    workspace = Workspace(tempfile.mkdtemp(dir=folder))
    for path in (workspace.path, workspace.path / "tmp"):
        shutil.chown(path, "nobody", "nogroup")
        path.chmod(0o755)
    workspace.env.update(HOME=str(workspace.path), PYTHONPATH=str(folder / "package"))
    workspace.prefix = [*prefix, *AS_NOBODY, "env", "--chdir", str(workspace.path)]
    return workspace


@dataclass
class Docker:
    folder: Path
    pid: int

    def workspace(self):
        """Its commands run beside the daemon, as nobody, on a private network. Give CWL --no-prepull."""
        workspace = nobodys_workspace(
            self.folder, ["nsenter", "-t", str(self.pid), "--mount", "--net", "--pid"]
        )
        workspace.env["DOCKER_HOST"] = "unix:///run/docker-test/docker.sock"
        return workspace


@pytest.fixture(scope="module")
def docker():
    program("dockerd")
    image, folder = built_image("rootfs.tar"), public_folder()
    shutil.copy(image, folder)
    command = [RIG / "container-image", "docker", folder, "sh", "-c", "echo ready; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rig:
        assert "ready\n" in iter(rig.stdout.readline, ""), (folder / "dockerd.log").read_text()
        yield Docker(folder, psutil.Process(rig.pid).children()[0].pid)
        rig.stdin.close()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def apptainer():
    """The variables with which `toil-cwl-runner --singularity` finds the image. Add them to a workspace's."""
    binary, image = program("apptainer"), built_image("image.sif")
    exports = subprocess.check_output([RIG / "container-image", "env", image.parent], text=True)
    variables = dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)
    places = (Path(sys.executable).parent, os.environ["PATH"], Path(binary).parent)
    return {**variables, "PATH": os.pathsep.join(map(str, places))}
