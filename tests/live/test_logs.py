import sys

from tests.support.live import UNTIL_RELEASED, running, status_when
from tests.support.workspace import wait_for

SECRET = "PLANTED4token8value"
BODY = f"""
def talks(job):
    print("from the job's own code", file=sys.stderr)
    script = 'echo "token is $API_TOKEN"; echo data > out.txt; ( echo aside >&2; {UNTIL_RELEASED} ) 2> side.log; echo the end'
    subprocess.check_call(script, shell=True)
    print("buffered")
def floods(job):
    subprocess.check_call(["seq", "500000"])
def pipes(job):
    subprocess.run(["sh", "-c", "echo only in a pipe >&2; exit 3"], capture_output=True, check=True)
def quiet(job):
    pass
def root(job):
    for function in (talks, floods, pipes, quiet):
        job.addChildJobFn(function, cores=0.1)
"""


def test_a_running_failed_and_finished_task_of_toil(workspace):
    def logs(*words):
        return workspace.cli("logs", *words, status=None).stdout

    with running(workspace, *workspace.toil_command(BODY), env={"API_TOKEN": SECRET}, status=1):
        wait_for(lambda: "aside" in logs("talks"), "its output")
        follower = workspace.start("otel-wf", "logs", "--follow", "talks")
        assert follower.stdout.readline() == "from the job's own code\n"
    with follower:
        followed = follower.stdout.read().splitlines()
    assert [line for line in followed if "==>" not in line] == [
        "token is [redacted:API_TOKEN]",
        "aside",
        "the end",
        "buffered",
    ]
    assert logs("talks").splitlines()[1:] == followed
    flood = logs("floods")
    assert flood.endswith("499999\n500000\n") and "left out" in flood and len(flood) < 5000
    assert "only in a pipe" in logs("pipes")
    assert "has no output" in workspace.cli("logs", "quiet").stderr
    (row,) = workspace.json("tasks", "--step", "talks")
    assert logs(row["id"]) == logs(row["id"][:8]) == logs("talks")
    assert "no task" in workspace.cli("logs", "nothing", status=1).stderr
    assert not list(workspace.recording().folder.journals.iterdir())


def test_exec_keeps_stderr_and_leaves_its_streams_and_data_alone(workspace):
    script = r"echo reads; printf '10%%\r50%%\r100%%\n\033[31mred\n\377' >&2"
    done = workspace.cli("exec", "--name", "sort", "--label", "NA1", "--", "sh", "-c", script)
    workspace.cli("exec", "--", "true")
    assert done.stdout == "reads\n" and "50%" in done.stderr
    assert workspace.cli("logs", "NA1").stdout == "100%\n\\x1b[31mred\n\\xff\n"


def test_a_secret_that_arrives_in_parts_is_never_stored(workspace):
    parts = [
        f"login {SECRET[:12]}",
        f"{SECRET[12:]} ok\n-----BEGIN RSA PRIVATE KEY-----\nPLANTEDaaaa\n",
        "PLANTEDbbbb\n",
    ]
    parts.append("PLANTEDcccc\n-----END RSA PRIVATE KEY-----\nafter\n")
    workspace.write("parts", repr(parts))
    script = "import os, time\nfor n, part in enumerate(eval(open('parts').read())):\n os.write(2, part.encode())\n while not os.path.exists(f'go{n}'): time.sleep(0.05)"
    with running(
        workspace,
        "otel-wf",
        "exec",
        "--name",
        "s",
        "--",
        sys.executable,
        "-c",
        script,
        env={"API_TOKEN": SECRET},
    ):
        status_when(workspace, lambda now: now["running"], "its start")
        before = ""
        for number in range(len(parts)):
            before = wait_for(
                lambda b=before: (now := workspace.cli("logs", "s").stdout) != b and now, "more"
            )
            (workspace.path / f"go{number}").touch()
            assert "PLANTED" not in before
    assert workspace.cli("logs", "s").stdout.endswith("after\n")


def test_rules_that_share_snakemakes_stderr_are_not_given_each_others_lines(workspace):
    workspace.write(
        "Snakefile",
        """
        rule all:
            input: "a", "b"
        rule make:
            output: "{x,a|b}"
            shell: "echo shared by {output} >&2; touch {output}.on; until [ -e a.on -a -e b.on ]; do sleep 0.1; done; touch {output}"
        """,
    )
    with running(workspace, "snakemake", "--cores", "2", env={"OTEL_WF_ENDPOINT": "local"}):
        pass
    done = workspace.cli("logs", "a")
    assert done.stdout == "shared by a\n"
