"""What `why` tells beyond a command's own output, under `otel-wf exec`."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.support.servers import program
from tests.support.watched import is_watched
from tests.support.workspace import wait_for

PAGE = r"printf '\n<HTML><title>Sign in</title></HTML>\n'"
WRAPPER = "raise Exception('PID=7, RC=1\\nSTDERR=Error: chrI is not in the sizes file\\nSTDOUT=')"
THROWS = "#include <new>\n#include <cstdio>\n#include <cstdlib>\nint main() { fputs(\"terminate called after throwing an instance of 'std::bad_alloc'\\nterminate called recursively\\n\", stderr); abort(); }"


def why_of(workspace, script, setup="", **how):
    workspace.run("bash", "-ec", f"{setup}\nsleep 0.02")
    workspace.cli("exec", "--", "bash", "-o", "pipefail", "-c", script, status="fail", **how)
    (entry,) = workspace.json("why")
    return {**entry, "text": "\n".join(entry["evidence"]).replace(f"{workspace.path}/", "")}


@pytest.mark.parametrize(
    ("setup", "script", "reason", "told"),
    [
        (f"{PAGE} > r.bam", "samtools view r.bam", "wrong_input", "r.bam is a web page"),
        (f"{PAGE} > page", "curl -so r.gz file://$PWD/page; gunzip r.gz", "wrong_input", "r.gz is a web page"),
        ("echo '<Error><Code>AccessDenied</Code>' > r.xz", "xz -t r.xz", "wrong_input", "r.xz is a server's error"),
        ("seq 9 | bzip2 > r.gz", "gzip -t r.gz", "wrong_input", "r.gz is bzip2 data, though its name ends in .gz"),
        ("echo BM1 > r.gz", "zcat < r.gz | wc", "wrong_input", "r.gz is plain text"),
        ("seq 9 | gzip > s.csv", "python -c 'open(\"s.csv\").read()'", "wrong_input", "s.csv is gzip data"),
        ("seq 9 | gzip > a.gz; seq 9999 | gzip | head -c 99 > b.gz", "cat a.gz b.gz | gzip -t", "truncated_input", "b.gz is truncated"),
        (r"printf '@a\nAC\n+\nII\n@b\nAC\n+\nI' > r.fq", "samtools import r.fq", "truncated_input", "r.fq is truncated"),
        (r"printf '>a\nAC\n' > r.fq", "echo 'r.fq: no @' >&2; exit 1", "wrong_input", "r.fq is FASTA data"),
        (f"{PAGE} > r.csv", "cat r.csv; exit 3", None, "r.csv is a web page"),
    ],
)  # fmt: skip
def test_a_bad_input_is_named_for_what_it_is(workspace, setup, script, reason, told):
    program("samtools")
    entry = why_of(workspace, script, setup)
    assert entry["reason"] == reason and entry["text"].count("The input") == 1
    assert f"The input {told}" in entry["text"]


def test_sound_inputs_and_old_outputs_are_not_blamed(workspace):
    setup = rf"{PAGE} > a.html; seq 9 | gzip > a.gz; printf '@a\nAC\n+\nII' > a.fq; echo x > old.gz; echo BM > a.tsv"
    assert (
        "The input"
        not in why_of(workspace, "cat a.html a.gz a.fq a.tsv; sort --bad -o old.gz", setup)["text"]
    )


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f'python -c "{WRAPPER}"', "chrI is not in"),
        ("""node -e 'throw Error("bad sheet:\\nrow 7 has no lane")'""", "row 7 has no lane"),
        ("""Rscript -e 'stop(paste(c("bad sheet", 1:6, "row 7"), collapse="\\n"))'""", "row 7"),
        ("""perl -e 'die "bad sheet\\nrow 7 has no lane"'""", "bad sheet"),
        ("""python -c 'raise ValueError("first\\nb\\nc\\nd\\nerror: last")'""", "first\nIt said: b"),
        ("""python -c 'exit("The sheet:\\nrow 7\\nrow 8")'""", "The sheet: row 7 row 8"),
        ("printf 'error: bad sheet\\n  row 7\\n  row 8\\n' >&2; exit 1", "row 7"),
    ],
)
def test_a_message_of_several_lines_is_quoted_whole(workspace, script, words):
    for name in ("node", "Rscript"):
        program(name)
    assert words in why_of(workspace, script)["text"]


@pytest.mark.parametrize(
    ("script", "blamed", "words"),
    [
        ("curl -sf file:///no/such.gz | gunzip -c > list", "curl", "failed first"),
        ("python -c 'exit(3)' | samtools sort -o a.bam -", "python", "failed first"),
        ("seq 9 | gunzip", "gunzip", "The stdin of gunzip came from seq."),
        ('set -e; c="gzip -t nosuch.gz"; c="$c | sort"; eval "$c"; date', "gzip", "nosuch.gz"),
        ("curl -sf file:///no/such.gz | tar xz", "curl", "failed first"),
        ("curl -sf file:///no/such.gz | bcftools view -", "curl", "failed first"),
        ('set -e; c="ls absent"; $c; date', "ls", "absent"),
        ('eval "$(echo ls absent)"', "bash", "absent"),
    ],
)
def test_the_stage_at_fault_is_found_behind_a_pipe_and_an_eval(workspace, script, blamed, words):
    entry = why_of(workspace, script)
    assert entry["program"] == blamed and words in entry["text"] and "The input" not in entry["text"]
    assert entry["reason"] != "truncated_input"


@pytest.mark.parametrize(
    ("script", "running"),
    [
        ("seq 9; > began; sleep 999; gzip -V", "sleep"),
        ("for i in $(seq 9); do :; done; date; > began; while :; do :; done", "bash"),
    ],
)
def test_at_a_time_limit_only_what_still_ran_is_named(workspace, script, running):
    with workspace.start("otel-wf", "exec", "--", "timeout", "999", "bash", "-c", script) as task:
        wait_for((workspace.path / "began").exists, "the last program")
        below = psutil.Process(task.pid).children
        (timeout,) = (each for each in below() if each.name() == "timeout")
        if running == "sleep":
            (sleep,) = wait_for(lambda: [each for each in below(True) if each.name() == "sleep"], "sleep")
            wait_for(lambda: is_watched(sleep.pid, f"/proc/{task.pid}"), "a sample")
        timeout.send_signal(signal.SIGALRM)  # As its own timer would.
        task.communicate()
    (entry,) = workspace.json("why")
    assert (entry["cause"], entry["program"]) == ("time_limit", running)


@pytest.mark.parametrize(
    ("script", "reason", "words"),
    [
        ("""python -c 'import subprocess; subprocess.run(["hisat9"])'""", "missing_program", "start hisat9"),
        ("""perl -we 'exec "hisat9" or exit 2'""", "missing_program", "start hisat9"),
        ("env hisat9", None, "Install it"),
        ("""python -c 'import os; open(os.environ["TMPDIR"] + "/part", "x")'""", "temporary_folder", "TMPDIR is /no/such"),
        ("""Rscript -e 'stop("could not find packages edgeR, limma in library paths:\\n  /lib")'""", "missing_module", "Install edgeR, limma"),
        ("echo 'cuMemAlloc returned CUDA_ERROR_OUT_OF_MEMORY' >&2; exit 1", "gpu_memory", "not the node's"),
        ("echo 'sort: /gpu/cuda/x: out of memory' >&2; exit 1", "allocation_failed", "Ask for"),
    ],
)  # fmt: skip
def test_the_advice_fits_the_fault(workspace, script, reason, words):
    entry = why_of(workspace, f"{script}", env={"TMPDIR": "/no/such"} if "TMPDIR" in script else {})
    assert entry["reason"] == reason and words in entry["advice"] + entry["text"]


def test_a_bad_alloc_without_its_second_line_is_out_of_memory(workspace):
    workspace.write("t.cc", THROWS)
    entry = why_of(workspace, "./t", f"{program('g++')} t.cc -o t")
    assert (entry["cause"], entry["reason"]) == ("out_of_memory", "allocation_failed")


def test_why_points_to_the_program_on_which_a_run_hangs(workspace):
    read_end, write_end = os.pipe()
    command = (
        "otel-wf",
        "exec",
        "--name=count",
        "--",
        "bash",
        "-c",
        "date; grep -c chr1 $EMPTY | sort; date",
    )
    with workspace.start(
        *command, env={"OTEL_WF_STALL_AFTER": "1s"}, stdin=read_end, stdout=subprocess.DEVNULL
    ):
        try:
            text = wait_for(
                lambda: "stdin" in (said := workspace.cli("why", status=None).stdout) and said, "a hang"
            )
        finally:
            os.close(read_end), os.close(write_end)
    assert "count is still running" in text and "its stdin (grep).\n  $ grep -c chr1\n" in text
