import time

import pytest

from otel_wf.base.units import NS_PER_S
from otel_wf.recording.folder import RunInfo, create_run
from otel_wf.recording.leader_state import LeaderState, write_leader_state
from tests.incidents.saved import save
from tests.incidents.terminal import terminal


@pytest.fixture
def runs(workspace):
    """This process stands as the leader of the run that is still going."""
    now_ns = time.time_ns()
    for name, days, status in (("old", 40, "failed"), ("recent", 2, "failed"), ("going", 0, "running")):
        folder = create_run(workspace.path / ".otel-wf", RunInfo(name, "flow", "toil"))
        state = LeaderState("0" * 32, "0" * 16, 1, now_ns - days * 86400 * NS_PER_S, status)
        write_leader_state(folder, "0001-aaaa", state)
        workspace.write("job/reads", "A" * 2**20)
        save(workspace, "tool", "reads", run=name)
    return lambda: sorted(path.name for path in (workspace.path / ".otel-wf").iterdir() if path.is_dir())


@pytest.mark.parametrize("options", [[], ["--dry-run", "--yes"]])
def test_it_says_what_would_go_and_removes_nothing_unasked(workspace, runs, options):
    said = workspace.cli("clean", *options).stdout
    assert "Removing 1 run frees 1.0 MiB" in said and "Nothing was removed" in said
    assert runs() == ["going", "old", "recent"]


def test_by_default_runs_older_than_a_month_go(workspace, runs):
    assert "Freed 1.0 MiB" in workspace.cli("clean", "--yes").stdout
    assert runs() == ["going", "recent"]


@pytest.mark.parametrize(("answer", "left"), [("y", ["going", "old"]), ("", ["going", "old", "recent"])])
def test_on_a_terminal_it_asks(workspace, runs, answer, left):
    with terminal(workspace, "otel-wf", "clean", "recent") as session:
        session.answer("Remove?", answer)
    assert runs() == left


@pytest.mark.parametrize(
    "name", ["", ".", "tmp/..", ".otel-wf", ".otel-wf/", ".otel-wf/old/..", "rec", "--older-than=nan"]
)
def test_only_a_runs_own_name_or_path_names_a_run_to_delete(workspace, runs, name):
    said = workspace.cli("clean", "old", name, "--yes", status=1).stderr
    assert ("Did you mean recent?" in said) == (name == "rec") and "still going" not in said
    assert runs() == ["going", "old", "recent"]


def test_an_empty_name_is_no_name_inside_a_runs_folder_either(workspace, runs):
    inside = workspace.path / ".otel-wf/old"
    workspace.cli("clean", "", "--yes", cwd=inside, status=1)
    workspace.cli("clean", "../recent/incidents/..", "--yes", cwd=inside)
    assert runs() == ["going", "old"]


def test_a_run_that_is_still_going_is_never_removed(workspace, runs):
    assert "still going" in workspace.cli("clean", "going", "--yes", status=1).stderr
    assert "run going is still going" in workspace.cli("clean", "--older-than=0", "--yes").stderr
    assert runs() == ["going"]


def test_a_run_restarted_while_clean_asks_stays(workspace, runs):
    with terminal(workspace, "otel-wf", "clean", "old") as session:
        session.wait("Remove?")
        folder = workspace.recording("old").folder
        write_leader_state(folder, "0002-aaaa", LeaderState("0" * 32, "0" * 16, 2, time.time_ns()))
        session.answer("Remove?", "y")
    assert "old" in runs() and "has been restarted" in session.screen


def test_incidents_can_go_and_the_recording_stay(workspace, runs):
    workspace.cli("clean", "--incidents", "--older-than=1", "--yes")
    assert [each["run"] for each in workspace.json("incidents", "--all")] == ["going"]
    assert len(workspace.json("runs")) == 3
    assert not (workspace.path / ".otel-wf/old/blobs").exists()


def test_a_folder_that_only_looks_like_a_run_stays(workspace):
    mine = workspace.write("project/run.json", "{}")
    assert "remove it yourself" in workspace.cli("clean", "project", "--yes", status=1).stderr
    assert mine.exists()


def test_an_import_is_as_old_as_the_import(workspace):
    workspace.write("old.csv", "step,start_time,duration_s\nalign,1500000000,5\n")
    workspace.cli("import", "old.csv")
    assert "Nothing to remove" in workspace.cli("clean", "--yes").stdout
    assert "Freed" in workspace.cli("clean", "--older-than=0", "--yes").stdout


@pytest.mark.parametrize("way_out", ["send", "--unsent"])
def test_spans_that_never_reached_their_endpoint_stay(workspace, receiver, way_out):
    receiver.answer = lambda path, body: 503
    workspace.cli("exec", "--", "true", env={"OTEL_WF_ENDPOINT": receiver.url})
    assert "no endpoint has had" in workspace.cli("clean", "--older-than=0", "--yes").stderr
    assert len(workspace.json("runs")) == 1
    receiver.answer = lambda path, body: 200
    if way_out == "send":
        workspace.cli("send", "--endpoint", receiver.url + "/elsewhere")
    workspace.cli("clean", "--older-than=0", "--yes", *([] if way_out == "send" else [way_out]))
    assert workspace.json("runs") == []
