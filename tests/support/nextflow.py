"""Real Nextflow and Cromwell, from tests/rig/java-engines. A start costs 8 s of CPU or more, so share it."""

import pytest

from tests.support.servers import CACHE


def java_engine(name):
    """The path of the command "nextflow" or "cromwell"."""
    if not (path := CACHE / "java/bin" / name).exists():
        pytest.skip(f"{name} is not installed; `make servers` installs it")
    return path


def with_nextflow(workspace):
    """Put Nextflow on the workspace's PATH, with a home of its own, and return the workspace."""
    workspace.env["PATH"] += f":{java_engine('nextflow').parent}"
    workspace.env["NXF_HOME"] = str(workspace.path / "tmp/nextflow-home")
    return workspace
