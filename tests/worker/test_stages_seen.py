"""Which programs a sample of a command's processes finds, and whose memory it counts."""

import pytest

from otel_wf.worker.usage import system
from otel_wf.worker.usage.command_meter import CommandMeter
from otel_wf.worker.usage.process import UNKNOWN_TOTALS, Memory, Process
from otel_wf.worker.usage.tree import ProcessTree
from tests.support.tasks import Ran


def process(pid, name, *children):
    return Process(pid, 0.0, name, False, False, 0, Memory(), UNKNOWN_TOTALS, children)


def test_a_stage_that_is_caught_inside_exec_is_not_named_after_its_shell(monkeypatch):
    monkeypatch.setattr(system, "read_arguments", lambda pid: ())
    meter = CommandMeter(None, None)
    meter.observe([process(1, "sh", 2), process(2, "sh")], {}, 0)
    assert not meter.stages
    meter.observe([process(1, "sh", 2), process(2, "aligner")], {}, 1)
    assert [stage.arguments for stage in meter.stages.values()] == [("aligner",)]


def test_a_sample_in_the_middle_of_a_stop_does_not_forget_what_ran(monkeypatch):
    monkeypatch.setattr(system, "read_arguments", lambda pid: ())
    meter = CommandMeter(None, None)
    for _ in range(2):
        meter.observe([process(1, "timeout", 2), process(2, "bash", 3), process(3, "aligner")], {}, 0)
    meter.observe([process(1, "timeout", 2), process(2, "bash")], {}, 1)
    assert "aligner" in meter.running
    meter.observe([process(1, "timeout", 2), process(2, "bash")], {}, 2)
    assert meter.running == ["timeout", "bash"]


def test_a_program_that_is_gone_before_it_can_be_watched_is_not_taken_to_run(monkeypatch):
    def gone(pid):
        raise ProcessLookupError

    monkeypatch.setattr(system, "read_arguments", {1: ("bash",), 2: ("seq", "9")}.get)
    monkeypatch.setattr("os.pidfd_open", gone, raising=False)
    meter = CommandMeter(None, None)
    meter.pid = 1
    for tree in ([process(1, "bash", 2), process(2, "seq")], [process(1, "bash")]):
        meter.observe(tree, {}, 0)
        assert meter.running == ["bash"]


def test_a_stage_that_was_seen_only_as_its_wrapper_is_named_after_its_program(workspace):
    body = """
    from otel_wf.worker.usage import system
    real = system.read_arguments
    system.read_arguments = lambda pid: ("/usr/bin/env", *words) if "./aligner" in (words := real(pid)) else words

    def task_align():
        Path("aligner").write_text("#!/usr/bin/env bash\\nread line; kill -SEGV $$")
        os.chmod("aligner", 0o755)
        shell = subprocess.Popen(["bash", "-c", "./aligner | sort"], stdin=subprocess.PIPE)
        stages_seen(2)
        shell.communicate(b"\\n")
    """
    Ran(workspace, body)
    assert [(each["program"], each["signal"]) for each in workspace.json("why")] == [("aligner", "SIGSEGV")]


@pytest.mark.parametrize(("state", "counted_bytes"), [(b"S", 900), (b"D", 0)])
def test_a_fork_that_maps_as_much_as_its_parent_counts_unless_that_waits_for_it(
    monkeypatch, state, counted_bytes
):
    parent = Process(
        1, 0.0, "a", False, False, 0, Memory(100, 50), UNKNOWN_TOTALS, (2,), b"1 (a) %b 0" % state
    )
    fork = Process(2, 0.0, "a", False, True, 0, Memory(900, 50), UNKNOWN_TOTALS, ())
    monkeypatch.setattr(system, "read_process", lambda pid, before=None: {1: parent, 2: fork}[pid])
    tree = ProcessTree(with_worker=False)
    tree.refresh([1]), tree.refresh([1])
    assert tree.processes[2].memory.rss_bytes == counted_bytes
