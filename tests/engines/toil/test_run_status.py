"""A run's status is its runner's exit status, or how a program left its ``with Toil`` block."""

import shutil
import sys

import pytest

from tests.support.containers import nobodys_workspace, public_folder
from tests.support.servers import program
from tests.support.workspace import QUICK

HELLO = "cwlVersion: v1.2\nclass: CommandLineTool\nbaseCommand: [echo, hello]\nstdout: hello.txt\ninputs: []\noutputs: {said: stdout}\n"
SCRIPT = """\
import sys
from toil.common import Toil
from toil.job import Job

def root(job):
    pass

def main():
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        toil.start(Job.wrapJobFn(root))
        {inside}
    {after}

if __name__ == "__main__":
    sys.exit(main())
"""


def sent_run_has_failed(receiver):
    (run,) = [span for span in receiver.spans if span.name.startswith("run ")]
    return run.status.code == 2


@pytest.mark.core
def test_a_cwl_run_that_cannot_save_its_outputs_has_failed(workspace, receiver):
    workspace.write("hello.cwl", HELLO)
    workspace.write("file", "")
    done = workspace.run(
        "toil-cwl-runner",
        *QUICK,
        "--outdir=file/out",
        "hello.cwl",
        env={"TOIL_OTEL_ENDPOINT": receiver.url},
        status=1,
    )
    (run,), (failure,) = workspace.json("runs"), workspace.json("why")
    assert (
        run["status"] == "failed"
        and f"run {run['id']} failed" in done.stderr
        and sent_run_has_failed(receiver)
    )
    assert failure["cause"] == "workflow_error" and "file/out" in failure["evidence"][1]


@pytest.mark.parametrize(
    ("inside", "after", "status", "failed"),
    [
        ("open('/no/such/folder/out', 'w')", "", 1, True),
        ("sys.exit(3)", "", 3, True),
        ("sys.exit(0)", "", 0, False),
        ("", "raise ValueError('an unrelated test')", 1, False),
        ("", "import os; os.execvp('false', ['false'])", 1, False),
    ],
)
def test_in_a_users_program_the_run_ends_and_is_sent_with_its_block(
    workspace, receiver, inside, after, status, failed
):
    script = workspace.write("flow.py", SCRIPT.format(inside=inside, after=after))
    workspace.run(
        sys.executable, script, "store", *QUICK, env={"TOIL_OTEL_ENDPOINT": receiver.url}, status=status
    )
    assert workspace.json("runs")[0]["status"] == ("failed" if failed else "succeeded")
    assert sent_run_has_failed(receiver) == failed
    assert [each["cause"] for each in workspace.json("why")] == (["workflow_error"] if failed else [])


def test_a_run_in_a_child_process_is_sent_whole_and_says_its_last_lines(workspace, receiver):
    text = SCRIPT.format(inside="", after="").replace(
        "sys.exit(main())", "import multiprocessing; multiprocessing.Process(target=main).start()"
    )
    done = workspace.run(
        sys.executable,
        workspace.write("flow.py", text),
        "store",
        *QUICK,
        env={"TOIL_OTEL_ENDPOINT": receiver.url},
    )
    assert len(receiver.spans) == len(workspace.spans()) == 5 and "next: otel-wf report" in done.stderr


def test_a_run_whose_file_system_turns_read_only_has_still_succeeded(workspace):
    (workspace.path / ".otel-wf").mkdir()
    script = 'mount --bind .otel-wf .otel-wf && "$@"'
    workspace.prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    workspace.env.update(
        XDG_STATE_HOME=str(workspace.path / "state"), OTEL_WF_DIR=str(workspace.path / ".otel-wf")
    )
    body = """
    def root(job):
        while os.system("mount -o remount,bind,ro $OTEL_WF_DIR"): time.sleep(0.1)
    """
    workspace.toil(body, env={"OTEL_WF_STRICT": None})
    workspace.prefix = []
    assert [(run["status"], run["leader_dead"]) for run in workspace.json("runs")] == [("succeeded", False)]
    assert workspace.json("why") == []


def test_a_run_whose_folder_loses_its_write_permission_has_still_succeeded():
    workspace = nobodys_workspace(folder := public_folder())
    workspace.env.update(XDG_STATE_HOME="/nonexistent", OTEL_WF_DIR=str(workspace.path / ".otel-wf"))
    workspace.toil(
        "def root(job): os.system('find $OTEL_WF_DIR -type d -exec chmod a-w {} +')",
        env={"OTEL_WF_STRICT": None},
    )
    assert [(run["status"], run["leader_dead"]) for run in workspace.json("runs")] == [("succeeded", False)]
    shutil.rmtree(folder)
