"""Which programs a sample of a command's processes finds."""

from otel_wf.worker.usage import system
from otel_wf.worker.usage.command_meter import CommandMeter
from otel_wf.worker.usage.process import UNKNOWN_TOTALS, Memory, Process


def test_a_stage_that_is_caught_inside_exec_is_not_named_after_its_shell(monkeypatch):
    def process(pid, name, *children):
        return Process(pid, 0.0, name, False, False, 0, Memory(), UNKNOWN_TOTALS, children)

    monkeypatch.setattr(system, "read_arguments", lambda pid: ())
    meter = CommandMeter(None, None)
    meter.observe([process(1, "sh", 2), process(2, "sh")], {}, 0)
    assert not meter.stages
    meter.observe([process(1, "sh", 2), process(2, "aligner")], {}, 1)
    assert [stage.arguments for stage in meter.stages.values()] == [("aligner",)]
