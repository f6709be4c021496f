import pytest

from tests.support.synthetic import synthetic_run


@pytest.fixture(scope="module")
def recorded(module_workspace):
    synthetic_run(module_workspace.path / ".otel-wf", 20)
    return module_workspace


@pytest.mark.parametrize(
    ("arguments", "name"), [((), "report-cohort.html"), (("coh", "-o", "a b.html"), "a b.html")]
)
def test_it_prints_the_path_of_what_it_wrote(recorded, arguments, name):
    result = recorded.cli("report", *arguments)
    assert (result.stdout, result.stderr) == (f"{recorded.path / name}\n", "")
    assert "<h1>germline-variants</h1>" in (recorded.path / name).read_text("utf-8")


@pytest.mark.parametrize(
    ("output", "message"),
    [("nowhere/r.html", "there is no folder"), ("tmp", "is a directory"), ("x" * 300, "Choose another file")],
    ids=["no folder", "a folder", "too long"],
)
def test_an_output_that_cannot_be_written_gets_a_clear_message(recorded, output, message):
    stderr = recorded.cli("report", "-o", output, status="fail").stderr
    assert message in stderr and "Traceback" not in stderr
