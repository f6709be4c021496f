"""`exec` keeps the end of a stderr that is a pipe, and the command cannot tell."""

import os
import subprocess
import sys

import pytest

LOOKS = "import os, stat; print(os.isatty(2), stat.S_IFMT(os.fstat(2).st_mode), os.path.sameopenfile(1, 2), flush=True)"


@pytest.mark.parametrize("joined", [False, True])
def test_a_memory_error_is_caught_and_the_streams_are_as_without_us(workspace, joined):
    def seen(*prefix):
        ours, theirs = os.pipe()
        command = [*prefix, sys.executable, "-c", LOOKS + "; bytearray(2**60)"]
        done = workspace.run(*command, stderr=theirs, stdout=theirs if joined else subprocess.PIPE, status=1)
        said = b""
        while b"MemoryError" not in said or not said.endswith(b"\n"):
            said += os.read(ours, 9999)
        os.close(ours), os.close(theirs)
        return done.stdout, said

    assert seen("otel-wf", "exec", "--") == seen()
    assert [(e["cause"], e["reason"]) for e in workspace.json("why")] == [
        ("out_of_memory", "allocation_failed")
    ]


def test_a_process_that_outlives_the_command_can_still_write(workspace):
    script = "(until [ -e over ]; do sleep .1; done; echo late >&2) & echo early >&2"
    done = workspace.run("sh", "-c", 'otel-wf exec -- sh -c "$0" && touch over', script)
    assert done.stderr == "early\nlate\n"


def test_a_reader_that_leaves_still_ends_the_command(workspace):
    done = workspace.run("bash", "-c", "otel-wf exec -- yes 2>&1 | head -1; echo ${PIPESTATUS[0]}")
    assert done.stdout == "y\n141\n"


def test_a_line_of_another_call_that_shares_the_file_is_not_taken(workspace):
    script = """
    (otel-wf exec --run r --name filter -- sh -c 'touch up; until [ -e said ]; do sleep .1; done; seq 9 | grep x'; touch over) &
    until [ -e up ]; do sleep .1; done
    otel-wf exec --run r --name sort -- sh -c 'echo sort: memory exhausted >&2; touch said; until [ -e over ]; do sleep .1; done'; wait
    """
    workspace.run("sh", "-c", f"exec 2> log; {script}")
    assert [(e["step"], e["reason"]) for e in workspace.json("why")] == [("filter", "no_match")]
