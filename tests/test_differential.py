"""The same work, plain and recorded: the job and its user must not be able to tell the two apart."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import toil

from otel_wf.conventions import attributes as attr
from tests.support.servers import program
from tests.support.workspace import QUICK, WORKFLOWS, Workspace

LINES = [
    line for line in (WORKFLOWS / "ordinary_lines.txt").read_text().splitlines() if line and line[0] != "#"
]
SHIPPED = Path(toil.__file__).parent / "test"
OFF = {"TOIL_OTEL_ENDPOINT": None}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    for name in ("samtools", "bcftools", "tabix", "rsync", "git", "make", "zstd", "xz", "bzip2", "zip", "jq"):
        program(name)
    plain, recorded = (Workspace(tmp_path_factory.mktemp(name)) for name in ("plain", "recorded"))
    command = [sys.executable, WORKFLOWS / "ordinary_lines.py", "store", *QUICK]
    done = plain.run(*command, env=OFF), recorded.run(*command)
    assert "otel-wf: warning" not in done[1].stderr
    return *(json.loads(each.stdout) for each in done), recorded


@pytest.mark.parametrize("line", LINES)
def test_a_command_line_gives_the_same_status_streams_and_files(both, line):
    plain, recorded, _ = both
    assert recorded[line] == plain[line]


def test_the_lines_are_many_and_fail_in_many_ways_and_only_crashes_and_a_suspect_are_incidents(both):
    plain, _, workspace = both
    statuses = [step["status"] for line in LINES for step in plain[line]["steps"]]
    assert len(LINES) >= 100 and 127 not in statuses[: -len(LINES) // 10]
    assert len(set(statuses)) >= 8 and sum(map(bool, statuses)) >= 50
    assert len(workspace.spans("subprocess")) >= len(statuses)
    assert {each["signal"] for each in workspace.json("incidents")} == {"SIGSEGV", "SIGABRT", None}
    assert [each["program"] for each in workspace.json("why") if not each["signal"]] == ["no-such-program"]
    assert "[redacted:" not in str([span.texts(attr.COMMAND_ARGS) for span in workspace.spans("subprocess")])
    assert {run["status"] for run in workspace.json("runs")} == {"succeeded"}


TUTORIALS = ("arguments", "helloworld", "jobfunctions", "managing2", "multiplejobs", "promises")


@pytest.mark.parametrize("name", TUTORIALS)
def test_toils_tutorials_say_and_leave_the_same(tmp_path, name):
    results = []
    for folder, env in (("plain", OFF), ("recorded", {})):
        (tmp_path / folder).mkdir()
        workspace = Workspace(tmp_path / folder)
        done = workspace.run(sys.executable, SHIPPED / f"docs/scripts/tutorial_{name}.py", "store", env=env)
        said = sorted(re.findall(r"Got message from job at time [^:]*:\d+:\d+: (.*)", done.stderr))
        said = [line for line in said if "more CPU than" not in line]  # Toil says so of brief jobs by chance.
        results.append((done.stdout, said, set(os.listdir(workspace.path)) - {".otel-wf"}))
    assert results[0] == results[1] and "otel-wf: warning" not in done.stderr
    assert workspace.json("why") == workspace.json("incidents") == []


@pytest.mark.core
def test_the_program_around_a_workflow_has_the_same_interpreter_and_stops_at_a_breakpoint(
    workspace, receiver
):
    plain, recorded = (
        workspace.run(
            sys.executable, WORKFLOWS / "around_a_workflow.py", "store", *QUICK, env=env, input="continue\n"
        ).stdout.split("\n", 1)
        for env in (OFF, {"TOIL_OTEL_ENDPOINT": receiver.url})
    )
    assert json.loads(recorded[0]) == json.loads(plain[0]) and len(receiver.spans) == 5
    assert recorded[1] == plain[1] and recorded[1].endswith("(Pdb) past the breakpoint\n")


LIMITED = """
import resource, threading
def root(job):
    time.sleep(0.2)
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    limit = int(os.environ.get("LIMIT") or size + 110 * 2**20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    assert resource.getrlimit(resource.RLIMIT_AS) == (limit, limit)
    bytearray(100 * 2**20)
    try:
        bytearray(130 * 2**20)
    except MemoryError:
        return limit, len(threading.enumerate())
"""


@pytest.mark.parametrize("cores", [1, 2])
def test_a_job_has_all_the_address_space_that_it_allows_itself_and_sees_no_thread_of_ours(workspace, cores):
    plain = workspace.toil(LIMITED, f"--defaultCores={cores}", env=OFF, store="plain").stdout
    assert (
        workspace.toil(LIMITED, f"--defaultCores={cores}", env={"LIMIT": plain[1:].split(",")[0]}).stdout
        == plain
    )


def test_a_limit_on_address_space_from_outside_is_left_to_the_job(workspace):
    code = "import contextlib, otel_wf, time; block = {}\nwith block: time.sleep(0.2); print(open('/proc/self/statm').read().split()[0])"
    pages = [
        int(
            workspace.run(
                "sh", "-c", 'ulimit -v 900000; exec "$@"', "sh", sys.executable, "-c", code.format(block)
            ).stdout
        )
        for block in ("otel_wf.task('a') and contextlib.nullcontext()", "otel_wf.task('a')")
    ]
    assert (pages[1] - pages[0]) * os.sysconf("SC_PAGE_SIZE") < 8 * 2**20


@pytest.mark.parametrize("directory", [None, "runs"])
def test_a_workflow_that_a_job_starts_is_recorded_beside_its_parent(workspace, directory):
    body = """
    def root(job):
        if not os.environ.get("INNER"):
            words = [sys.executable, __file__, "store", "--defaultMemory=100M", "--defaultDisk=1M", "--logOff"]
            inner = subprocess.run(words, env={**os.environ, "INNER": "1"}, check=True, capture_output=True, text=True)
            return os.listdir(), "otel-wf" in inner.stderr
    """
    workspace.env.update({"OTEL_WF_DIR": directory} if directory else {})
    assert workspace.toil(body).stdout == "([], False)\n"
    outer, inner = workspace.json("runs")
    assert inner["trace_id"] == outer["trace_id"] and inner["parent"] == outer["id"]
    assert workspace.json("status")[0]["id"] == outer["id"]
