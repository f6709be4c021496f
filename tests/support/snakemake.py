"""Snakemake with its official Slurm plugin, on the test cluster."""

import shlex
import shutil

import pytest

ON_SLURM = (
    *("snakemake", "--executor=slurm", "--jobs=8", "--scheduler=greedy", "--latency-wait=2"),
    *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
)


def slurm_workspace(slurm):
    """Make a workspace in which ``workspace.run(*ON_SLURM)`` submits a recorded workflow."""
    pytest.importorskip("snakemake_executor_plugin_slurm", reason="Snakemake needs Python 3.11")
    workspace = slurm.workspace()
    # The plugin drops Slurm's variables, and the cluster's configuration is not in the usual place.
    configuration = shlex.quote(slurm.env["SLURM_CONF"])
    for name in ("sbatch", "srun"):
        script = f'#!/bin/sh\nSLURM_CONF={configuration} exec {shutil.which(name)} "$@"\n'
        workspace.write(f"bin/{name}", script).chmod(0o755)
    path = f"{workspace.path / 'bin'}:{workspace.env['PATH']}"
    workspace.env.update(PATH=path, HOME=workspace.path, OTEL_WF_ENDPOINT="local")
    return workspace
