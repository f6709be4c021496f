import re
from pathlib import Path

import pytest

from tests.support.trees import assert_whole


@pytest.mark.core
def test_the_demo_goes_as_scripted_and_ends_with_its_report(workspace):
    done = workspace.cli("demo", env={"TOIL_OTEL_ENDPOINT": None})
    assert Path(done.stdout.split()[-1]).stat().st_size > 100_000
    assert_whole(workspace.recording())
    assert {span.type for span in workspace.spans()} >= {"service", "stage", "transfer", "export"}
    (entry,) = workspace.json("why")
    assert (entry["cause"], entry["signal"], entry["tasks"]) == ("crash", "SIGSEGV", ["count_kmers lung"])
    assert f"otel-wf replay {entry['incident']} --gdb" in done.stdout
    assert f"otel-wf shrink {entry['incident']}" in entry["commands"]
    assert re.findall(r"(?m)^  otel-wf (\w+ \w*)", done.stdout)[-1] == f"shrink {entry['incident']}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["why"], "no runs in"),
        (["send"], "no endpoint to send to"),
        (["run", "--", "no-such-runner"], "cannot run no-such-runner"),
    ],
)
def test_a_command_with_nothing_to_work_on_says_why(workspace, arguments, message):
    assert message in workspace.cli(*arguments, status=1).stderr
