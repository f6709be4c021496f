"""Real HTCondor, Grid Engine and Kubernetes (tests/rig), each in namespaces of its own with no way out."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

import otel_wf
from tests.support.servers import CACHE, RIG, need_root, program
from tests.support.workspace import Workspace

CHECKOUT = Path(otel_wf.__file__).parent.parent
LIBRARIES = "scheduler-libraries"  # Those that Toil needs for HTCondor and Kubernetes.


class Box(NamedTuple):
    rig: str
    folder: Path
    env: dict
    user: str = "root"  # Who runs its commands.

    def workspace(self):
        """Make a fresh workspace whose commands run beside the daemons."""
        workspace = Workspace(tempfile.mkdtemp(dir=self.folder / "shared"))
        for path in (workspace.path, workspace.path / "tmp"):
            shutil.chown(path, self.user)
        workspace.env.update(self.env)
        workspace.prefix = [str(RIG / self.rig), "run", str(self.folder)]
        return workspace


def installed(name):
    if not (CACHE / name).exists():
        pytest.skip(f"{name} is not installed; `tests/rig/install-servers matrix` installs it")
    return CACHE / name


@contextlib.contextmanager
def box(rig, env=None):
    """Keep a rig up until the block ends, and give its folder."""
    need_root(rig)
    folder = Path(tempfile.mkdtemp(prefix="box-", dir="/tmp"))  # Socket paths must be short.
    folder.chmod(0o755)
    try:
        up = subprocess.run(
            [RIG / rig, "up", folder], env={**os.environ, **(env or {})}, capture_output=True, text=True
        )
        assert up.returncode == 0, up.stderr
        (folder / "shared").mkdir(exist_ok=True)
        yield folder
    finally:
        subprocess.run([RIG / rig, "down", folder], check=True)
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def kubernetes_node(*venvs, lent=()):
    """Start a node with an image for each virtualenv. Jobs get the first, and pods see ``lent`` too."""
    programs = installed("kubernetes") / "bin"
    path = {"PATH": os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"], str(programs)))}
    folders = {"KUBERNETES_NODE_VENVS": venvs, "KUBERNETES_NODE_LENT": lent}
    env = {name: ":".join(map(str, values)) for name, values in folders.items()}
    with box("kubernetes-node", {**env, **path}) as folder:
        yield Box("kubernetes-node", folder, {**path, "PYTHONPATH": str(installed(LIBRARIES))})


def on_kubernetes(workspace):
    """Give Toil's options for pods that see the workspace, and so a job store in it."""
    return "--batchSystem=kubernetes", f"--workDir={workspace.path}", f"--kubernetesHostPath={workspace.path}"


@pytest.fixture(scope="module")
def kubernetes():
    with kubernetes_node(sys.prefix, lent=[CHECKOUT]) as node:
        yield node


@pytest.fixture(scope="module")
def gridengine():
    program("qconf")
    with box("gridengine-cluster") as folder:
        yield Box("gridengine-cluster", folder, {})


@pytest.fixture(scope="module")
def htcondor():
    from tests.support.containers import public_folder  # It is a plug-in too, which pytest must import first.

    public = public_folder()
    with box("htcondor-pool", {"HTCONDOR_POOL_PROGRAMS": str(installed("htcondor"))}) as folder:
        yield Box(
            "htcondor-pool", folder, {"PYTHONPATH": f"{public}/package:{installed(LIBRARIES)}"}, "nobody"
        )
    shutil.rmtree(public)
