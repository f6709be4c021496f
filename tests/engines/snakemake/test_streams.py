"""Each rule has a stderr of its own, and neither it nor the user can tell that from the real one."""

import fcntl
import os
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.support.workspace import WORKFLOWS, Workspace, wait_for

pytest.importorskip("snakemake", reason="Snakemake needs Python 3.11")
SNAKEMAKE = ("snakemake", "--cores=1", "--scheduler=greedy", "--quiet=all")
ON = {"OTEL_WF_ENDPOINT": "local"}
SEEING = r"""
    rule seeing:
        shell: "bash seeing.sh"
"""
SCRIPT = r"""
    echo '<<<'
    for n in $(seq 300); do echo "out $n"; echo "err $n" >&2; done
    for fd in 1 2; do [ -t $fd ] && echo "$fd is a terminal of $(stty size <&$fd)"; done
    printf 'bar\rbar \377 \033[1m\n' >&2
    seq 40000 >&2
    ls /proc/self/fd
    echo 'last words' >&2
    echo '>>>'
    (until [ -e go ]; do sleep .1; done; echo 'from the background' >&2 && touch written) &
"""


def through_a_file(workspace, env):
    with (workspace.path / "log").open("w") as log:
        workspace.run(*SNAKEMAKE, env=env, stdout=log, stderr=log)
    (workspace.path / "go").touch()
    wait_for(lambda: b"background" in (workspace.path / "log").read_bytes(), "the background's line")
    return (workspace.path / "log").read_bytes()


def through(ends, workspace, env):
    ours, theirs = ends
    said = b""
    with workspace.start(*SNAKEMAKE, env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.set_blocking(ours, False)

        def has_ended():
            nonlocal said
            if process.poll() is not None:
                (workspace.path / "go").touch()
            with suppress(OSError):
                while block := os.read(ours, 2**16):
                    said += block
            return b"background" in said

        wait_for(has_ended, "the background's line")
    os.close(ours)
    assert process.returncode == 0
    return said


def through_a_terminal(workspace, env):
    ends = os.openpty()
    fcntl.ioctl(ends[1], termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
    return through(ends, workspace, env)


def through_a_pipe(workspace, env):
    return through(os.pipe(), workspace, env)


@pytest.mark.parametrize(
    "way", [through_a_file, through_a_terminal, pytest.param(through_a_pipe, marks=pytest.mark.long)]
)
def test_the_same_bytes_arrive_in_the_same_order_also_after_snakemake_has_gone(tmp_path, way):
    seen = []
    for name, env in (("plain", {}), ("recorded", ON)):
        (tmp_path / name).mkdir()
        workspace = Workspace(tmp_path / name)
        workspace.write("Snakefile", SEEING)
        workspace.write("seeing.sh", SCRIPT)
        seen.append(re.search(rb"(?s)<<<.*>>>", way(workspace, env))[0])
        wait_for((workspace.path / "written").exists, "the background's write to succeed")
    assert seen[0] == seen[1]
    assert (b"2 is a terminal of 33 111" in seen[1]) == (way is through_a_terminal)
    assert "last words\n" in workspace.cli("logs", "seeing").stdout


def test_a_full_disk_under_stderr_does_not_end_a_rule(workspace):
    workspace.write(
        "Snakefile", 'rule a:\n    shell: "for n in 1 2 3; do echo $n >&2 || :; sleep .2; done; touch a"'
    )
    with open("/dev/full", "w") as full:
        workspace.run(*SNAKEMAKE, env=ON, stderr=full, status=None)
    assert (workspace.path / "a").exists()


ORDINARY = """
    import os, runpy, subprocess
    from pathlib import Path

    rule lines:
        run:
            ordinary = runpy.run_path(config["lines"])
            os.environ.update(ordinary["SAME_EVERY_TIME"])
            os.write(2, b"<<<")
            for number, line in enumerate(each for each in ordinary["LINES"] if each and each[0] != "#"):
                ordinary["made_files"](folder := Path(f"work/{number}"))
                for step in line.split(" ;; "):
                    status = subprocess.call(["bash", "-c", step], cwd=folder)
                    os.write(2, f"{step}: status {status}\\n".encode())
            os.write(2, b">>>")
"""


@pytest.mark.long
def test_ordinary_command_lines_give_the_same_statuses_and_stderr(tmp_path):
    seen = []
    for name, env in (("plain", {}), ("again", ON)):
        (tmp_path / name).mkdir()
        workspace = Workspace(tmp_path / name)
        workspace.write("Snakefile", ORDINARY)
        lines = f"lines={WORKFLOWS / 'ordinary_lines.py'}"
        said = workspace.run(*SNAKEMAKE, "--config", lines, env=env, stdout=subprocess.DEVNULL).stderr
        said = re.search(r"(?s)<<<.*>>>", said)[0].replace(str(workspace.path), ".")
        seen.append(re.sub(r"line \d+: +\d+ ", "", said).splitlines())  # bash names a crashed process's ID.
    assert seen[0] == seen[1] and len(seen[0]) > 200
