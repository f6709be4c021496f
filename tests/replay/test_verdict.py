"""What a replay says of real commands, recorded by ``exec``."""

import random
import shutil
import string
import uuid

import pytest

from otel_wf.incidents.lookup import find_incident
from otel_wf.replay.layout import RUN_SCRIPT, lay_out
from otel_wf.replay.plan import plan_replay
from otel_wf.replay.running import run_script
from otel_wf.replay.script import run_lines
from otel_wf.replay.verdict import Ground, fault_lines, judge, not_said, sentence

PYTHONS_ERROR = (
    "import os, tempfile, time, uuid; name = tempfile.mkdtemp(dir='.')[2:]; "
    "raise ValueError(f'{time.ctime()} {os.getpid()} {object()} {uuid.uuid4()} {name} {os.getcwd()} is bad')"
)


def record(workspace, *argv, **how):
    workspace.cli("exec", "--", *argv, status="fail", **how)
    (manifest,) = workspace.path.glob(".otel-wf/*/incidents/*/manifest.json")
    return manifest.parent.name


def verdict_of(workspace, name):
    incident, home, *_ = find_incident(workspace.path / ".otel-wf", name)
    plan = plan_replay(incident, home)
    layout = lay_out(plan, home, workspace.path / "replay")
    script = layout.write_protected(RUN_SCRIPT, run_lines(plan, plan.launches))
    return judge(layout, run_script(script, layout))


@pytest.mark.parametrize(
    "argv",
    [
        ["samtools", "view", "bad.gz"],
        ["Rscript", "-e", "stop('no rows in ', tempfile(), ' at ', Sys.time())"],
        ["python3", "-c", PYTHONS_ERROR],
        ["bash", "-c", "set -o pipefail; gzip -dc $PWD/bad.gz 2> gzip.log | sort 2> sort.log"],
        ["bash", "-c", "set -o pipefail; cat bad.gz | sh -c 'kill -SEGV $$' | cat"],
        ["sh", "-c", "f=$(mktemp part.XXXXXXXXXX); echo $(date) gave up on $f after $$ ms >&2; exit 4"],
        ["sh", "-c", "exit 4"],
    ],
    ids=["samtools", "R", "python", "logs", "crash", "plain words", "silence"],
)
def test_a_failure_that_recurs_is_the_same(workspace, argv):
    if not shutil.which(argv[0]):
        pytest.skip(f"{argv[0]} is not installed")
    workspace.write("bad.gz", "\x1f not what it says\n")
    verdict = verdict_of(workspace, record(workspace, *argv))
    assert verdict.result == "same", sentence(verdict)


def test_why_names_a_temporary_folder_that_is_missing(workspace):
    record(workspace, "bash", "-ec", "mktemp -d; echo done > out", env={"TMPDIR": "/no/such/folder"})
    (entry,) = workspace.json("why")
    assert entry["reason"] == "temporary_folder" and "TMPDIR" in entry["advice"]
    workspace.cli("exec", "--", "bash", "-ec", "mktemp -d; echo done > out")


def test_another_message_for_want_of_a_variable_is_inconclusive_and_names_it(workspace):
    code = 'import os, sys; sys.exit("bad record" if "SAMPLE" in os.environ else "nothing to work on")'
    workspace.write("call.py", code)
    name = record(workspace, "python", "call.py", env={"SAMPLE": "NA12878"})
    assert workspace.cli("replay", name, status=1).stderr.splitlines()[-3:] == [
        "Inconclusive: exit 1 as in the run, but with another message. The replay lacked the variable SAMPLE.",
        "  The run said:    bad record",
        "  The replay said: nothing to work on",
    ]
    assert "The same failure" in workspace.cli("replay", name, status=1, env={"SAMPLE": "NA12878"}).stderr
    workspace.cli("pack", name, "-o", "bug.tar.gz")
    said = workspace.run("sh", "-c", "tar xf bug.tar.gz && sh incident-*/replay.sh", status=1).stderr
    assert said.endswith("does not compare their messages. The replay lacked the variable SAMPLE.\n")


@pytest.mark.parametrize(
    ("then", "now", "ground"),
    [
        ("echo Error: no index >&2", "echo Error: no reads >&2", Ground.OTHER_MESSAGE),
        ("echo Error: no index >&2", ":", Ground.OTHER_MESSAGE),
        (":", "echo Error: no such file >&2", Ground.SAYS_MORE),
        ("echo Error: no index >&2", "echo Error: no such file >&2", Ground.MISSES_A_FILE),
        (
            "echo assertion a failed >&2; kill -6 $$",
            "echo assertion b failed >&2; kill -6 $$",
            Ground.OTHER_MESSAGE,
        ),
    ],
)
def test_the_same_status_alone_is_not_the_same_failure(workspace, monkeypatch, then, now, ground):
    for name, value in workspace.env.items():
        monkeypatch.setenv(name, value)
    script = f"case $PWD in */replay/*) {now};; *) {then};; esac; exit 3"
    name = record(workspace, "sh", "-c", script.replace("$PWD", "$(pwd -P)"))
    assert verdict_of(workspace, name).ground is ground


@pytest.mark.parametrize(
    ("then", "now", "is_same"),
    [
        (
            "Mon Jan 5 09:59 AM ERROR took 900 ms on node7",
            "Tue Feb 10 1:02 PM ERROR took 1.2 s on node12",
            True,
        ),
        ("cannot read tmp.aBcDeFgHiJ", "cannot read tmp.zyxwvutsrq", True),
        ("==71==ERROR: overflow at 0x6020000000f1", "==9==ERROR: overflow at 0x7ffe00aabbcc", True),
        ("gave up after 900 ms", "gave up after 1200 ms", True),
        ("no part.aBcDeF", "no part.qwerty", True),
        ("no part.qwerty", "no part.aBcDeF", True),
        ("no part.sorted", "no part.merged", False),
        (
            "lost 95e5d0cb-459a-4158-beec-b46a7e7fa68c",
            "lost 3d6af72b-6de5-4b40-ac2e-09194f64374e",
            True,
        ),
        ("KeyError: 'chr1'", "KeyError: 'sample1'", False),
        ("java.io.IOError: x", "java.io.EOFError: x", False),
        ("gzip: /a/x.gz: unexpected end of file", "gzip: /a/x.gz: not in gzip format", False),
    ],
)
def test_only_numbers_paths_dates_and_temporary_names_may_differ(then, now, is_same):
    assert (not not_said(fault_lines(then), now)) == is_same


def test_no_draw_of_a_random_name_makes_another_message():
    draw = random.Random(1)

    def letters(alphabet, count):
        return "".join(draw.choices(alphabet, k=count))

    def message():
        names = (
            uuid.UUID(int=draw.getrandbits(128), version=4),
            f"job_{uuid.UUID(int=draw.getrandbits(128), version=4)}.bam",
            letters("0123456789abcdef", draw.choice((8, 12, 32, 64))),
            "run_" + letters("0123456789abcdef", 8),
            "tmp" + letters(string.ascii_lowercase + string.digits + "_", 8),
            "part." + letters(string.ascii_letters + string.digits, 10),
            hex(draw.getrandbits(47)),
            f"{int(10 ** draw.uniform(0, 7))} ms",
        )
        return f"Error: lost {' and '.join(map(str, names))}"

    pairs = [(message(), message()) for _ in range(2000)]
    assert not [(then, now) for then, now in pairs if not_said([then], now)]


def test_a_temporary_folder_that_was_missing_is_missing_in_the_replay(workspace):
    name = record(workspace, "bash", "-ec", "mktemp -d; echo done > out", env={"TMPDIR": "/no/such/folder"})
    assert "The same failure as in the run: exit 1." in workspace.cli("replay", name, status=1).stderr


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("samtools view bad.bam | sort > out", "same"),
        ("samtools view bad.bam; echo done > out", "same"),
        ("gzip -dc $FORCE bad.bam | sort > out", "passed"),
    ],
)
def test_a_suspect_is_judged_by_the_program_that_failed_inside(workspace, monkeypatch, script, result):
    workspace.write("bad.bam", "no reads")
    workspace.cli("exec", "--", "bash", "-c", script)
    monkeypatch.setenv("FORCE", "-f")  # With it, gzip passes on what is not compressed.
    (failure,) = workspace.json("why")
    verdict = verdict_of(workspace, failure["incident"])
    assert verdict.result == result, sentence(verdict)
    assert "did not fail" not in sentence(verdict) and "had exit 0" not in sentence(verdict)
