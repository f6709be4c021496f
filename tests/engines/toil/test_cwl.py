import pytest

from otel_wf.conventions import attributes as attr
from tests.support.secrets import assert_nowhere
from tests.support.trees import assert_whole
from tests.support.workspace import QUICK, WORKFLOWS

pytestmark = pytest.mark.core
SECRET = "cwl-s3cret-value"


@pytest.fixture(scope="module")
def flow(module_workspace):
    workspace = module_workspace
    text = (WORKFLOWS / "steps.cwl").read_text().replace("ENV_FILE", str(workspace.path / "env"))
    workspace.write("a.txt", "x" * 100)
    workspace.write("b.txt", "x" * 2000)
    workspace.write(
        "in.yml",
        f"{{login: {SECRET}, samples: [{{class: File, path: a.txt}}, {{class: File, path: b.txt}}]}}",
    )
    workspace.run("toil-cwl-runner", *QUICK, workspace.write("steps.cwl", text), "in.yml", status="fail")
    assert_whole(workspace.recording())
    return workspace


def test_inline_scattered_and_nested_steps_have_readable_names_and_input_sizes(flow):
    tasks = [task for task in flow.recording().tasks() if not task.internal]
    assert sorted((task.step, task.name, task.usage.input_bytes) for task in tasks) == [
        ("outer.blank", "outer.blank", 0),
        ("outer.forgetful", "outer.forgetful", 0),
        ("search", "search.0", 100),
        ("search", "search.1", 2000),
        ("slow", "slow", 0),
    ]


def test_only_the_tools_are_subprocess_spans(flow):
    assert sorted(span.name for span in flow.spans("subprocess")) == [
        "cp",
        "env | touch",
        "grep",
        "grep",
        "sleep",
    ]


def test_an_exit_in_success_codes_is_no_error(flow):
    searches = [span for span in flow.spans("subprocess") if span.name == "grep"]
    assert [(span.integer(attr.EXIT_CODE), span.failed) for span in searches] == [(1, False)] * 2


def test_a_tool_has_exactly_the_standards_environment(flow):
    names = {line.partition("=")[0] for line in (flow.path / "env").read_text().splitlines()}
    assert names - {"PWD"} == {"HOME", "PATH", "TMPDIR"}


def test_why_explains_a_missing_output_an_empty_input_and_a_time_limit(flow):
    why = {entry["step"]: entry for entry in flow.json("why")}
    assert {step: entry["cause"] for step, entry in why.items()} == {
        "outer.forgetful": "missing_output",
        "slow": "time_limit",
    }
    evidence = " ".join(why["outer.forgetful"]["evidence"])
    assert "result.tsv" in evidence and "It made: result.csv" in evidence
    assert "blank.txt is empty; the task outer.blank wrote it" in evidence


def test_a_cwl_secret_is_in_nothing_that_we_write(flow):
    assert_nowhere(flow, [SECRET])
