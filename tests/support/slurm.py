"""A real four-node Slurm cluster (tests/rig/slurm-cluster) for each test module that asks for one."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.servers import RIG, listening, need_root, program
from tests.support.workspace import Workspace, wait_for

SLURM = ("--batchSystem=slurm", "--statePollingWait=1", "--defaultCores=1")
_EPOCH_TIMES = {"SLURM_TIME_FORMAT": "%s"}


@dataclass
class Slurm:
    folder: Path
    env: dict

    def rig(self, action, *arguments):
        command = [RIG / "slurm-cluster", action, self.folder, *arguments]
        done = subprocess.run(command, env={**os.environ, **self.env}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def workspace(self):
        """A fresh workspace that every node sees, with the cluster's settings."""
        workspace = Workspace(tempfile.mkdtemp(dir=self.folder / "shared"))
        workspace.env.update(self.env)
        return workspace

    def unshared_folder(self):
        """A fresh folder that node4 lacks, wherever pytest keeps its own."""
        Path(f"{self.folder}-unshared").mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=f"{self.folder}-unshared"))


@pytest.fixture(scope="module")
def slurm():
    yield from _cluster({})


@pytest.fixture(scope="module")
def slurm_with_cgroups():
    """Memory is limited by the kernel, as on most sites, and epilogs wait while `hold-epilog` exists."""
    if not Path("/sys/fs/cgroup/memory/memory.limit_in_bytes").exists():
        pytest.skip("this cluster needs cgroup v1")
    yield from _cluster({"SLURM_CLUSTER_CGROUPS": "1"})


def _cluster(settings):
    program("slurmctld")
    need_root("the Slurm cluster")
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))  # Socket paths must be short.
    # Below the range that the kernel hands out, and apart for each test process.
    port = 20000 + os.getpid() % 1000 * 10
    while any(map(listening, range(port, port + 7))):
        port += 10
    shared = {Path(__file__).parents[2], Path(sys.prefix)}
    cluster = Slurm(
        folder,
        {
            "SLURM_CONF": str(folder / "etc/slurm.conf"),
            "SLURM_CLUSTER_PORT": str(port),
            "SLURM_CLUSTER_SHARE": ":".join(map(str, shared)),
            **settings,
        },
    )
    cluster.rig("up")
    yield cluster
    cluster.rig("down")
    for place in (folder, f"{folder}-unshared"):
        shutil.rmtree(place, ignore_errors=True)


def accounting(workspace, *columns):
    """Give sacct's row for each job that was submitted from the workspace, by the job's ID.

    Accounting gets a job's whole record some seconds late, so this waits until it agrees with the controller.
    """
    names, rows = ("JobIDRaw", "WorkDir", "State", *columns), {}

    def own_rows(*command):
        lines = workspace.run(*command, env=_EPOCH_TIMES).stdout.splitlines()
        return [cells for line in lines if (cells := line.split("|"))[1] == str(workspace.path)]

    def has_caught_up():
        live = own_rows("squeue", "--noheader", "--states=all", "--format=%A|%Z|%T")
        for cells in own_rows("sacct", "-nPX", "--format", ",".join(names), "-S", "now-1day"):
            rows[cells[0]] = dict(zip(names, cells, strict=True))
        return all(job in rows and rows[job]["State"].split()[0] == state for job, _, state in live)

    wait_for(has_caught_up, "Slurm's accounting")
    return rows
