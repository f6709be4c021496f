"""`exec` leaves the command's folder, ignored signals and terminal as they were."""

import os
import signal

import pytest

from tests.support.servers import program
from tests.support.workspace import Workspace, wait_for


@pytest.fixture
def empty(workspace):
    (workspace.path / "empty").mkdir()
    return workspace.path / "empty"


@pytest.mark.parametrize("options", [[], ["--run", "cohort"]])
def test_an_empty_folder_is_empty_until_the_command_has_ended(workspace, empty, options):
    workspace.run(program("git"), "init", "-q", "origin")
    workspace.cli("exec", *options, "--", "git", "clone", "-q", "../origin", ".", cwd=empty)
    ((run,), (task,)) = workspace.json("runs", cwd=empty), workspace.json("tasks", cwd=empty)
    assert task["status"] == "succeeded" and run["path"] == str(empty / ".otel-wf" / run["id"])
    assert options[1:] in ([], [run["id"]])


def test_a_command_sees_no_new_name_and_its_incident_is_in_the_run(workspace):
    done = workspace.cli("exec", "--", "sh", "-c", "ls -A; kill -SEGV $$", status=-signal.SIGSEGV)
    (failure,) = workspace.json("why")
    assert done.stdout == "tmp\n" and list(workspace.path.glob(f".otel-wf/*/incidents/{failure['incident']}"))


def test_a_task_that_waits_to_move_in_is_seen_running_and_then_killed(workspace, empty):
    with workspace.start("otel-wf", "exec", "--", "sleep", "600", cwd=empty) as process:
        wait_for(lambda: "sleep 600" in workspace.cli("status", cwd=empty, status=None).stdout, "the task")
        process.kill()
    assert [each["cause"] for each in workspace.json("why", cwd=empty)] == ["killed"] and not os.listdir(
        empty
    )


def test_a_folder_that_the_command_removes_stays_removed(workspace, empty):
    done = workspace.cli("exec", "--", "rmdir", empty, cwd=empty)
    assert not empty.exists() and not done.stderr


@pytest.mark.parametrize("trap", ["", "trap '' PIPE", "trap '' XFSZ HUP INT CHLD"])
@pytest.mark.parametrize("prefix", ["otel-wf exec --", "otel-wf run --"])
def test_ignored_signals_stay_ignored_and_no_others_are(workspace, trap, prefix):
    look = "grep SigIgn /proc/self/status"
    with_us, without = workspace.run("bash", "-c", f"{trap}\n{prefix} {look}; {look}; :").stdout.splitlines()
    assert with_us == without


def test_python_as_the_caller_does_not_pass_on_what_it_ignores_for_itself(workspace):
    look = ("grep", "SigIgn", "/proc/self/status")
    assert workspace.cli("exec", "--", *look).stdout == workspace.run(*look).stdout


def test_a_pager_behind_a_pipe_gets_its_keys(tmp_path):
    workspace, (ours, theirs) = Workspace(tmp_path), os.openpty()
    line = "seq 5000 | otel-wf exec -- more"
    env = {"TERM": "vt100", "LINES": 24, "COLUMNS": 80}
    with workspace.start(
        "setsid", "-wc", "sh", "-c", line, stdin=theirs, stdout=theirs, stderr=theirs, env=env
    ) as pager:
        shown = b""
        while b"--More--" not in shown:
            shown += os.read(ours, 9999)
        try:
            wait_for(lambda: os.write(ours, b"q") and pager.poll() is not None, "the pager to quit", 30)
        finally:
            os.close(ours), os.close(theirs)
    assert pager.returncode == 0
