import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["why"], "no runs in"),
        (["demo", "--copy", "tmp"], "cannot copy the demo to tmp: File exists"),
        (["send"], "no endpoint to send to"),
        (["run", "--", "no-such-runner"], "cannot run no-such-runner"),
    ],
)
def test_a_command_with_nothing_to_work_on_says_why(workspace, arguments, message):
    assert message in workspace.cli(*arguments, status=1).stderr
