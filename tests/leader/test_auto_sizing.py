"""What automatic sizing reserves and claims. tests/cluster/test_sizing.py runs it on Slurm."""

import json
import sys
import time

import pytest

from otel_wf.base.units import GIB, MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.leader.auto_sizing import AutoSizing
from otel_wf.recording.span import Span
from otel_wf.schedulers import slurm
from otel_wf.schedulers.commands import Answer
from tests.cluster.test_other_schedulers import IS_BROKEN, REPAIR, stand_in
from tests.support.leader import start_session

AUTO = {"OTEL_WF_SIZING": "auto"}


@pytest.fixture
def sizing(tmp_path):
    session = start_session(tmp_path)
    session.finish(None)
    return AutoSizing(session.folder)


def span(kind, declared, facts):
    facts = {attr.SPAN_TYPE: kind, attr.STEP: "work", attr.REQUEST_MEMORY: declared, **facts}
    return Span("a" * 32, "b" * 16, None, "work", (now := time.time_ns()), now + 10 * NS_PER_S, facts)


def test_the_need_is_learnt_against_the_declaration(sizing):
    for _ in range(50):
        sizing.add(span(kinds.TASK, 4 * GIB, {attr.MEMORY_PEAK: GIB}))
    usual = sizing.reservation("work", 4 * GIB)
    assert GIB < usual < 1.1 * GIB
    assert sizing.reservation("work", 6 * GIB) == pytest.approx(1.5 * usual, abs=2 * MIB)
    assert [sizing.reservation("work", size * GIB) for size in (2, 8, 100)] == [None] * 3
    sizing.add(span(kinds.TASK, 100 * GIB, {attr.MEMORY_PEAK: 50 * GIB}))
    assert 50 * GIB < sizing.reservation("work", 100 * GIB) < 60 * GIB
    assert sizing.reservation("work", 4 * GIB) == usual


@pytest.mark.parametrize(("cgroup", "need"), [({}, 3 * GIB), ({attr.OOM_KILLS: 0}, GIB)])
def test_shared_pages_count_once_in_a_cgroup_even_if_its_peak_was_another_tasks(sizing, cgroup, need):
    sizing.add(span(kinds.TASK, 8 * GIB, {attr.MEMORY_PEAK: GIB, attr.RSS_PEAK: 3 * GIB, **cgroup}))
    assert need < sizing.reservation("work", 8 * GIB) < 1.2 * need


def test_a_task_that_was_killed_at_what_it_declared_stops_the_lowering(sizing):
    sizing.add(span(kinds.TASK, 4 * GIB, {attr.MEMORY_PEAK: GIB}))
    killed = span(kinds.TASK, 4 * GIB, {attr.MEMORY_PEAK: GIB, attr.NEXT_MEMORY: 8 * GIB})
    sizing.add(killed._replace(error="out_of_memory"))
    assert sizing.reservation("work", 4 * GIB) is None


@pytest.mark.parametrize(("allocated", "saved"), [(1, 3), (3, 1), (4, 0), (64, 0)])
def test_a_saving_is_what_the_scheduler_did_not_allocate(sizing, allocated, saved):
    facts = {attr.RESERVED_MEMORY: GIB, attr.ALLOCATED_MEMORY: allocated * GIB, attr.QUEUE_DURATION: 0}
    sizing.add(span(kinds.JOB, 4 * GIB, facts))
    assert sizing.saved_byte_s == saved * GIB * 10 and ("saved" in sizing.summary()) == bool(saved)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("CR_CORE_MEMORY task/cgroup,task/affinity yes (null)", None),
        ("CR_CPU_MEMORY task/none no UsePss,OverMemoryKill", None),
        ("CR_CORE_MEMORY task/cgroup no NoOverMemoryKill", "does not limit"),
        ("CR_CORE_MEMORY task/affinity yes (null)", "does not limit"),
        ("CR_CORE task/cgroup yes (null)", "does not share out"),
        ("", "did not say"),
    ],
)
def test_slurm_is_asked_whether_it_limits_memory(monkeypatch, settings, named):
    names = ("SelectTypeParameters", "TaskPlugin", "ConstrainRAMSpace", "JobAcctGatherParams")
    output = "".join(f"{name:<24}= {value}\n" for name, value in zip(names, settings.split(), strict=False))
    monkeypatch.setattr(slurm, "ask", lambda argv: Answer(output or None, "down"))
    why = slurm.SCHEDULER.why_memory_is_unenforced()
    assert why is None if named is None else named in why


def test_nothing_is_lowered_on_one_machine(workspace):
    body = "def root(job): job.addChildJobFn(work, memory='1G')\ndef work(job): pass"
    workspace.toil(body)
    said = workspace.toil(body, env=AUTO).stderr
    assert "leaves every request as it is: on single_machine" in said and "saved" not in said
    assert {row["reserved_memory_bytes"] for row in workspace.json("tasks")} == {None}


def test_the_submission_changes_whatever_a_batch_system_calls_its_argument(workspace):
    """HTCondor's calls it jobNode. Routes still match what was declared."""
    body = """
from toil.batchSystems.gridengine import GridEngineBatchSystem as System
issue = System.issueBatchJob
System.issueBatchJob = lambda self, command, jobNode, job_environment=None: issue(self, command, jobNode)
def root(job): pass
"""
    options = (*stand_in(workspace, "grid_engine"), "--defaultMemory=4Gi")
    workspace.write("routes.toml", '[[route]]\nmin_memory = "3G"\npartition = "fast"')
    reserved = []
    for extra in ((), (), ("--manualMemArgs",)):
        workspace.toil(body + REPAIR * IS_BROKEN, *options, *extra, env=AUTO)
        words = json.loads((workspace.path / "lines").read_text().splitlines()[-1])
        (row,) = workspace.json("tasks")
        assert "fast" in words
        if not extra:
            assert f"h_vmem={(row['reserved_memory_bytes'] or 4 * GIB) // 1024}K" in " ".join(words)
        reserved.append(row["reserved_memory_bytes"])
    assert reserved == [None, 256 * MIB, None]


def test_sizing_loads_no_database(workspace):
    program = "import sys, otel_wf.engines.toil.sizing; sys.exit('duckdb' in sys.modules)"
    assert workspace.run(sys.executable, "-c", program, status=None).returncode == 0
