"""Toil's own GridEngine, LSF and Torque code, against a stand-in for each scheduler's programs."""

import json
import os
import sys
from pathlib import Path

import pytest
from toil.version import baseVersion

from otel_wf.conventions import attributes as attr

pytestmark = pytest.mark.core
PROGRAMS = "qsub qstat qacct qconf qdel pbsnodes bsub bjobs bqueues bkill lsid lsadmin badmin bparams"
FLOW = """
def accelerated(job): pass
def root(job): job.addChildJobFn(accelerated, accelerators="fpga:1")
"""
# Toil 9.6.0 passes these batch systems a walltime that they do not take.
REPAIR = """
from toil.batchSystems.registry import get_batch_system
thread = get_batch_system(os.environ["STAND_IN"]).GridEngineThread
prepare = thread.prepareSubmission
thread.prepareSubmission = lambda self, cpu, memory, walltime, *rest: prepare(self, cpu, memory, *rest)
"""
IS_BROKEN = baseVersion == "9.6.0"


def stand_in(workspace, system, partition="fast"):
    source = (Path(__file__).parent / "stand_in_scheduler.py").read_text()
    for name in PROGRAMS.split():
        workspace.write(f"bin/{name}", f"#!{sys.executable} -S\n{source}").chmod(0o755)
    routes = f'[[route]]\naccelerator = "fpga"\npartition = "{partition}"\nargs = ["-P", "a b;c"]'
    workspace.env.update(
        dict.fromkeys(["TOIL_GRIDENGINE_ARGS", "TOIL_LSF_ARGS", "TOIL_TORQUE_ARGS"], "-q usual"),
        PATH=f"{workspace.path}/bin{os.pathsep}{workspace.env['PATH']}",
        STAND_IN=system,
        STAND_IN_LINES=workspace.path / "lines",
        OTEL_WF_ROUTES=workspace.write("routes.toml", routes),
    )
    return f"--batchSystem={system}", "--statePollingWait=1"


@pytest.mark.parametrize("system", ["grid_engine", "lsf", "torque"])
def test_a_rule_gives_the_queue_and_its_arguments(workspace, system):
    workspace.toil(FLOW + REPAIR * IS_BROKEN, *stand_in(workspace, system))
    usual, routed, *_ = map(json.loads, (workspace.path / "lines").read_text().splitlines())
    assert usual[usual.index("-q") + 1] == "usual"
    assert routed.count("-q") == 1
    *ours, command = routed[routed.index("-q") :][:5]
    assert ours == ["-q", "fast", "-P", "a b;c"]
    assert "_toil_worker" in command or "torque_wrapper" in command
    task = workspace.spans("task")[-1]
    assert task.text(attr.BATCH_JOB_ID) == ("102.server" if system == "torque" else "102")
    assert task.text(attr.BATCH_PARTITION) == task.text(attr.BATCH_PARTITION_REQUESTED) == "fast"
    assert task.text(attr.BATCH_STDOUT_PATH).endswith(f".{task.text(attr.BATCH_JOB_ID)}.out.log")


@pytest.mark.parametrize("system", ["grid_engine", "lsf", "torque"])
def test_a_queue_that_does_not_exist_is_refused(workspace, system):
    stand_in(workspace, system, partition="fats")
    said = workspace.cli("routes", "routes.toml", f"--batch-system={system}", status=1).stderr
    assert 'Did you mean "fast"? There are: usual, fast.' in said


def test_a_toil_that_cannot_submit_is_named(workspace):
    workspace.toil(FLOW, *stand_in(workspace, "torque"), status="fail" if IS_BROKEN else 0)
    found = [(group["cause"], "Use Toil 9.5" in group["advice"]) for group in workspace.json("why")]
    assert found == [("submit_rejected", True)] * IS_BROKEN
