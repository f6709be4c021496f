"""`otel-wf shrink`, as a user runs it."""

import itertools
import os
import shutil
import signal
import socketserver
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from otel_wf.base.errors import UserError
from otel_wf.incidents.manifest import read_manifest
from otel_wf.shrinking import passes, session
from tests.incidents import crashing
from tests.incidents.saved import save
from tests.shrinking import genomics
from tests.shrinking.shrunk import check_replays, fail, files, lines_with, readme, records, shrink
from tests.support.servers import program
from tests.support.workspace import wait_for

long = pytest.mark.long
FIND_BAD = 'if grep -q BAD "$@"; then echo "error: a bad record" >&2; exit 3; fi'
TWO_PLACES = r"""
#include <stdio.h>
#include <string.h>
int *nowhere;
void too_few(void) { *nowhere = 1; }
void parse(char *line) { if (!strncmp(line, "BAD", 3)) *nowhere = 2; }
int main(int argc, char **argv) {
    char lines[64][99]; int count = 0;
    if (!strcmp(argv[1], "--version")) return !puts("tool 4.2");
    for (FILE *file = fopen(argv[1], "r"); fgets(lines[count], 99, file);) count++;
    if (count < 2) too_few();
    for (int n = 0; n < count; n++) parse(lines[n]);
}
"""


@pytest.fixture(scope="module")
def crash(module_workspace):
    """A program that also crashes, in another function, on fewer than two records."""
    workspace = module_workspace
    program("gdb")
    workspace.run(program("gcc"), "-g", "-o", "tool", workspace.write("tool.c", TWO_PLACES))
    workspace.write("reads.txt", "PRIVATE\n" + lines_with(7, FENCE=2, BAD=3).replace("BAD", "BAD ```"))
    incident = fail(workspace, "./tool reads.txt")
    before = crashing.fingerprint(incident["path"])
    row = shrink(workspace, incident["id"])
    assert crashing.fingerprint(incident["path"]) == before
    return workspace, incident, row


def test_a_crash_stays_in_its_function(crash):
    workspace, incident, row = crash
    assert files(row)["reads.txt"].count(b"\n") == 2 and b"BAD" in files(row)["reads.txt"]
    (reads,) = (each for each in row["inputs"] if each["path"].endswith("reads.txt"))
    assert (reads["records_before"], reads["records_after"], reads["bytes_before"]) == (8, 2, 32)
    assert reads["bytes_after"] == len(files(row)["reads.txt"]) and row["minimal"]
    assert row["said"].count("\ntry ") == row["tries"]
    assert [(each["id"], each["shrunk"]) for each in workspace.json("incidents", incident["run"])] == [
        (incident["id"], False),
        (row["incident"], True),
    ]
    assert not (Path(row["path"]) / "work").exists()
    assert len([*Path(row["path"]).glob("inputs/*/reads.txt")]) == 1


def test_its_pack_is_a_bug_report_and_replays(crash):
    workspace, _, row = crash
    report = readme(workspace, row)
    for text in ("./tool reads.txt", "`tool 4.2`", "#0 parse (tool.c:6)", "8 records to 2", "BAD ```\n"):
        assert text in report, report
    assert "\n````\n" in report and "a person's data" in report and "PRIVATE" not in report
    assert "The same failure" in workspace.cli("replay", "bug.tar.gz", status=139).stderr
    assert "BAD" not in readme(workspace, row, "--no-inputs")


def test_why_offers_it(crash):
    workspace, incident, _ = crash
    assert f"otel-wf shrink {incident['id']}\n" in workspace.cli("why", incident["run"]).stdout


def test_it_does_not_slide_into_an_empty_files_failure_in_the_same_words(workspace):
    name = os.fsdecode(b"caf\xe9.txt")  # Not UTF-8.
    workspace.write(name, lines_with(16, BAD=15))
    command = f"test -s {name} && ! grep -q BAD {name} || {{ echo 'error: invalid input' >&2; exit 1; }}"
    said = workspace.cli("shrink", fail(workspace, command)["id"]).stdout
    assert said.startswith("caf\\xe9.txt: 16 records to 1, in ")
    small = workspace.json("incidents")[-1]
    assert files(small) == files(shrink(workspace, small["id"])) == {name: b"BAD\n"}


def test_entries_files_and_records_all_go(workspace):
    names = [f"data/s{number}.txt" for number in range(6)]
    for number, name in enumerate(names):
        workspace.write(name, lines_with(4, **({"BAD": 2} if number == 4 else {})))
    workspace.write("samples.list", "".join(f"{workspace.path / name}\n" for name in names))
    workspace.write("regions.bed", "track name=x\n" + "chr1\t1\t2\n" * 4)
    workspace.write("settings.json", '{\n "a": 1\n}\n')
    workspace.write("check.sh", FIND_BAD)
    command = "set -e; cat regions.bed settings.json >/dev/null; sh check.sh /dev/null $(cat samples.list)"
    row = shrink(workspace, fail(workspace, command)["id"], "--jobs=3")

    assert files(row) == {
        "samples.list": f"{workspace.path / names[4]}\n".encode(),
        "s4.txt": b"BAD\n",
        "regions.bed": b"track name=x\n",
        "settings.json": b'{\n "a": 1\n}\n',
        "check.sh": FIND_BAD.encode(),
    }
    assert "note: settings.json stays whole: its form is not known." in row["said"]
    check_replays(workspace, row)


def test_a_pack_holds_back_the_files_that_a_list_named_before_it_was_cut(workspace):
    listed = [workspace.write("other/a.txt", "PRIVATE\n"), workspace.write("other/b.txt", "BAD\n")]
    workspace.write("samples.list", "".join(f"{path}\n" for path in listed))
    name = fail(workspace, "if grep -q b.txt samples.list; then exit 3; fi", env={"OTEL_WF_EXPORT": "list"})[
        "id"
    ]
    row = shrink(workspace, name, "--only=samples.list")
    assert files(row)["a.txt"] == b"PRIVATE\n" and b"a.txt" not in files(row)["samples.list"]
    readme(workspace, row)
    assert "PRIVATE" not in workspace.run("tar", "xzOf", "bug.tar.gz").stdout

    row = shrink(workspace, row["incident"], "--keep=samples.list")
    readme(workspace, row, "--no-inputs")
    assert (
        "a.txt" not in files(row) and "other/a.txt" not in workspace.run("tar", "xzOf", "bug.tar.gz").stdout
    )


def test_an_interrupted_one_keeps_its_best_and_goes_on(workspace):
    workspace.write("reads.txt", lines_with(32, BAD=3))
    workspace.write("check.sh", FIND_BAD)
    holds = f"$(echo {str(workspace.path)[::-1]} | rev)/hold"  # A run waits while one is there for its size.
    waits = f'while [ -e "{holds}$(wc -l <reads.txt)" ]; do sleep 0.1; done'
    name = fail(workspace, f"{waits}; sh check.sh reads.txt")["id"]
    whole, hold = (workspace.write(f"hold{lines}", "") for lines in (32, 4))
    with workspace.start("otel-wf", "shrink", name) as first:
        assert "Checking" in first.stderr.readline()  # The first run alone has no time limit.
        assert "is at work in" in workspace.cli("shrink", name, status=1).stderr
        whole.unlink()
        next(line for line in first.stderr if "8 records: the same failure" in line)
        wait_for(lambda: "sleep" in map(name_of, running_below(first.pid)), "the held try")
        started = running_below(first.pid)
        first.send_signal(signal.SIGINT)
        said = first.stdout.read()
    assert first.returncode == 130 and said.startswith("reads.txt: 32 records to 8, in 3 tries")
    wait_for(lambda: not any(map(name_of, started)), "the try's processes to end")
    hold.unlink()
    check_replays(workspace, {"incident": said.split()[-1]})

    row = shrink(workspace, name)
    assert records(row) == {"reads.txt": 1} and row["minimal"]
    assert [each["records_before"] for each in row["inputs"] if each["format"]] == [32]
    assert "try 4: reads.txt, 4 records" in row["said"] and "no records" not in row["said"]


def running_below(pid):
    return psutil.Process(pid).children(recursive=True)


def name_of(process):
    """None for one that has ended, as a `sleep` may have at any moment."""
    try:
        return process.name() if process.status() != psutil.STATUS_ZOMBIE else None
    except psutil.NoSuchProcess:
        return None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cause": "out_of_memory"}, "cannot be shrunk: it ran out of memory"),
        ({"cause": "time_limit"}, "cannot be shrunk: it passed a time limit"),
        ({"stderr_tail": "error: bad"}, "the failure does not recur"),
    ],
)
def test_a_failure_that_cannot_be_kept_is_refused(workspace, fields, message):
    workspace.write("job/reads.txt", "a\nb\n")
    incident = save(workspace, "cat", "reads.txt", **fields)
    assert message in workspace.cli("shrink", incident.id, status=1).stderr
    assert [each.name for each in workspace.path.glob(".otel-wf/run1/incidents/[!.]*")] == [incident.id]


def test_it_refuses_early_where_there_is_no_room(workspace, monkeypatch):
    workspace.write("job/reads.txt", "a\n" * 500)
    home = workspace.path / ".otel-wf/run1/incidents" / save(workspace, "cat", "reads.txt").id
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2999))
    options = session.Options(frozenset(), frozenset(), 2, 60, False, 2**30, 2**30)
    with pytest.raises(UserError, match=r"needs about 2\.9 KiB.*--dir, or give fewer --jobs"):
        session.shrink(read_manifest(home), home, workspace.path / "new", "new", options, pytest.fail)


@long
def test_a_slow_tool_that_ignores_version_is_not_waited_for_as_long_as_a_try(workspace, monkeypatch):
    tool = workspace.write("tool", '#!/bin/sh\n[ "$1" = go ] || sleep 9999; echo "error: no" >&2; exit 3\n')
    tool.chmod(0o755)
    home = Path(fail(workspace, "./tool go")["path"])
    monkeypatch.setattr(session, "_SPARE_S", 9999)
    monkeypatch.setattr(session, "_MOST_VERSION_S", 1)
    options = session.Options(frozenset(), frozenset(), 1, 60, False, 2**30, 2**30)
    best, stop = session.shrink(read_manifest(home), home, workspace.path / "new", "new", options, print)
    assert (stop, best.shrunk.version) == ("done", None)


def test_pack_offers_it_for_a_large_incident(workspace):
    for lines, is_offered in ((10, False), (600_000, True)):
        workspace.write("job/reads.txt", "a\n" * lines)
        name = save(workspace, "cat", "reads.txt").id
        assert (f"otel-wf shrink {name}\n" in workspace.cli("pack", name).stdout) == is_offered


@long
def test_a_failure_that_comes_only_sometimes_stops_it(workspace):
    """A server on loopback counts the runs, since a try can write nothing that lasts."""
    runs = itertools.count()

    class EveryOther(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"%d\n" % (next(runs) % 3 == 2))

    workspace.write("reads.txt", lines_with(8))
    with socketserver.TCPServer(("127.0.0.1", 0), EveryOther) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        asks = f"read passes </dev/tcp/127.0.0.1/{server.server_address[1]}"
        name = fail(workspace, f"cat reads.txt; {asks}; [ $passes = 1 ] || exit 3")["id"]
        assert "recurs only sometimes" in workspace.cli("shrink", name, status=1).stderr
        server.shutdown()


@long
def test_a_try_that_hangs_is_ended_and_max_time_ends_all(workspace):
    workspace.write("reads.txt", lines_with(2, BAD=1))
    workspace.write("check.sh", FIND_BAD)
    name = fail(workspace, "[ -s reads.txt ] || sleep 9999; sh check.sh reads.txt")["id"]
    row = shrink(workspace, name)
    assert "no records: past its time limit" in row["said"] and files(row)["reads.txt"] == b"BAD\n"
    assert (
        "out of time before the first try"
        in workspace.cli("shrink", name, "--dir=new", "--max-time=0", status=1).stderr
    )
    assert not (workspace.path / "new").exists()
    with workspace.start("otel-wf", "shrink", name, "--dir=new") as first:
        wait_for(lambda: "sleep" in map(name_of, running_below(first.pid)), "the try that hangs")
        first.send_signal(signal.SIGINT)
        first.communicate()
    # That try comes again, and may take over 10 s. So the time is up before or in it.
    assert not shrink(workspace, name, "--dir=new", "--max-time=9s")["minimal"]


@long
def test_keep_and_only_narrow_it_and_mates_stay_in_step(workspace):
    for mate in (1, 2):
        workspace.write(f"s_{mate}.fq", "".join(genomics.reads(8, mate)).replace("r5/2", "BAD"))
    workspace.write("other.txt", lines_with(8))
    workspace.write("check.sh", FIND_BAD)
    name = fail(workspace, "sh check.sh other.txt s_1.fq s_2.fq")["id"]
    only = shrink(workspace, name, "--only=s_2.fq")
    assert records(only) == {"other.txt": 8, "s_1.fq": 1, "s_2.fq": 1}
    assert files(only)["s_1.fq"].startswith(b"@r5/1")
    assert records(shrink(workspace, name, "--keep=s_1.fq")) == {"other.txt": 0, "s_1.fq": 8, "s_2.fq": 8}
    assert (
        "nope is none of the inputs, which are"
        in workspace.cli("shrink", name, "--keep=nope", status=1).stderr
    )


@long
def test_no_try_reads_or_changes_the_real_files(workspace):
    real = [workspace.write(f"data/{name}.txt", lines_with(4, BAD=1)) for name in "ab"]
    outside = workspace.path / "data/touched"
    writes = f'touch "$(echo {str(outside)[::-1]} | rev)" 2>/dev/null'
    reads = f"cat {real[0]} {real[1]} 2>/dev/null | grep -q BAD"
    name = fail(workspace, f"{writes}; if {reads}; then echo 'error: a bad record' >&2; exit 3; fi")["id"]
    outside.unlink()
    assert list(files(shrink(workspace, name)).values()) == [b"BAD\n"]
    assert not outside.exists()


@long
def test_inputs_that_were_only_listed_are_cut_and_saved_from_a_folder_with_an_odd_name(workspace):
    workspace.write("my reads.txt", lines_with(8, BAD=6))
    workspace.write("check.sh", FIND_BAD)
    name = fail(workspace, "sh check.sh 'my reads.txt'", env={"OTEL_WF_EXPORT": "list"})["id"]
    row = shrink(workspace, name, "--dir=it's $here")
    assert files(row) == {"my reads.txt": b"BAD\n", "check.sh": FIND_BAD.encode()}
    assert row["incident"] == str(workspace.path / "it's $here")
    assert (workspace.path / "my reads.txt").read_text() == lines_with(8, BAD=6)


@long
def test_a_pack_of_a_hidden_crash_is_shrunk_without_gdb(workspace):
    crashing.build_crasher(workspace.path / "crasher")
    workspace.write("reads.txt", lines_with(16, BAD=9))
    name = fail(workspace, "cat reads.txt | ./crasher; echo done", status=0)["id"]
    workspace.cli("pack", name, "-o", "whole.tar.gz")
    workspace.write("bin/gdb", "#!/bin/sh\nexit 1\n").chmod(0o755)
    row = shrink(workspace, "whole.tar.gz", env={"PATH": f"{workspace.path}/bin:{workspace.env['PATH']}"})
    assert files(row)["reads.txt"] == b"BAD\n" and "another function cannot be told" in row["said"]
    check_replays(workspace, row)


@long
def test_a_bam_that_cannot_be_cut_says_why(workspace):
    workspace.write("reads.sam", genomics.SAM_HEADER + "".join(genomics.alignments(3000)))
    genomics.tool(workspace.path, "samtools", "view", "-o", "reads.bam", "reads.sam")
    whole = (workspace.path / "reads.bam").read_bytes()
    (workspace.path / "reads.bam").write_bytes(whole[:-2000] + whole[-28:])
    name = fail(workspace, "samtools view -c reads.bam")["id"]
    row = shrink(workspace, name)
    assert "reads.bam stays whole: it cannot be read to its end" in row["said"] and not row["minimal"]
    without = "import sys; sys.modules['pysam'] = None; from otel_wf.__main__ import main; main()"
    assert "extra `shrink`" in workspace.run(sys.executable, "-c", without, "shrink", name, status=1).stderr


@long
def test_a_fault_in_a_files_bytes_or_an_unknown_index_leaves_it_whole(workspace):
    workspace.write("a.txt", lines_with(4))
    workspace.run("gzip", "-9", "a.txt")
    workspace.write("b.txt", lines_with(4))
    (workspace.path / "b.txt.own").write_bytes(b"\0index")
    is_at_level_9 = "[ $(od -An -j8 -N1 -tu1 a.txt.gz) = 2 ]"
    command = f"cat b.txt b.txt.own >/dev/null && {is_at_level_9} && echo 'error: level 9' >&2 && exit 3"
    row = shrink(workspace, fail(workspace, command)["id"])
    assert records(row) == {"a.txt.gz": 4, "b.txt": 4} and not row["minimal"]
    assert "a.txt.gz is cut no further: the failure is gone once its records are written anew" in row["said"]
    assert "b.txt stays whole: b.txt.own may be its index" in row["said"]


@long
def test_jobs_are_held_to_the_memory_and_a_search_in_vain_is_given_up(workspace, monkeypatch):
    workspace.write("reads.txt", lines_with(64))
    home = Path(fail(workspace, "[ $(wc -l <reads.txt) != 64 ] || exit 3")["path"])
    monkeypatch.setattr(passes, "_MOST_IN_VAIN", 6)
    options, said = session.Options(frozenset(), frozenset(), 4, 600, False, 1, 2**30), []
    best, stop = session.shrink(
        read_manifest(home), home, workspace.path / "new", "new", options, said.append
    )
    assert (stop, best.shrunk.minimal, best.shrunk.tries) == ("done", False, 1 + 6)
    assert "note: --jobs is 1. A try takes" in "\n".join(said) and "6 tries in a row" in "\n".join(said)
