"""Each cause, provoked for real and read through `otel-wf why`."""

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.culprit import culprit_of
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.stderr import own_lines
from tests.support.servers import program
from tests.support.tasks import Ran

TOOL = r"""
#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>
int main(int, char **argv) {
    getchar();
    if (!strcmp(argv[1], "segv")) *(volatile int *)0 = 1;
    if (!strcmp(argv[1], "ill")) raise(SIGILL);
    if (!strcmp(argv[1], "alloc")) return std::vector<char>(1ULL << 60)[0];
}
"""
BODY = r"""
def sh(script, shell="bash", **options):
    subprocess.run([shell, "-c", script], check=True, stderr=subprocess.PIPE, **options)

def task_mid_pipe():
    read_end, write_end = os.pipe()
    threading.Thread(target=lambda: (stages_seen(3), os.close(write_end))).start()
    sh("set -o pipefail; cat | ../tool segv | wc -l", stdin=read_end)

def task_under_time():
    sh("/usr/bin/time -v bash -c 'set -eo pipefail && yes | ../tool segv | wc -l'", "sh")

def task_hidden():
    with unsampled():
        sh("../tool segv | grep x")

def task_chained():
    writer = subprocess.Popen(["yes"], stdout=subprocess.PIPE)
    reader = subprocess.Popen(["../tool", "segv"], stdin=writer.stdout)
    writer.stdout.close()
    if any([reader.wait(), writer.wait()]):
        raise RuntimeError("the pipeline failed")

def task_sigill():
    subprocess.check_call(["../tool", "ill"])

def task_allocation():
    sh("exec ../tool alloc")

def task_at_the_limit():
    subprocess.check_call(python("import os, time; x = b'x' * (250 << 20); os.kill(os.getpid(), 9)"))

def task_killed():
    sh("kill -9 $$")

def task_missing():
    subprocess.check_call(["no-such-aligner"])

def task_missing_in_shell():
    sh("echo a | no-such-sorter", env={"PATH": "/usr/bin:/bin"})

def task_timeout():
    subprocess.run(["sleep", "60"], timeout=0.2)

def task_status():
    if subprocess.run("echo 'bad header' >&2; ls /no/such", shell=True, stderr=subprocess.PIPE).returncode:
        raise RuntimeError("tool failed")

def task_own_bug_after_handled_exit():
    subprocess.run(["grep", "x", "/dev/null"])
    {}["sample"]

def task_memory_only_mentioned():
    sh("echo java -XX:+HeapDumpOnOutOfMemoryError 'WARNING: may run out of memory' >&2; cat nothere.fa")

def task_memory_as_last_words():
    sh("echo 'sort: memory exhausted' >&2; exit 2")

def task_own_error_after_silent_no():
    subprocess.run(["grep", "x", "/dev/null"], capture_output=True)
    raise RuntimeError("config lacks a reference")

def task_culprit_among_many():
    first = subprocess.run("echo 'bad index' >&2; exit 2", shell=True, capture_output=True)
    for _ in range(70):
        subprocess.run(["grep", "x", "/dev/null"], capture_output=True)
    first.check_returncode()

def task_cleanup_looks_alike():
    try:
        subprocess.run(["cat", "x"], check=True, capture_output=True)
    finally:
        Path("x").touch()
        subprocess.run(["grep", "zzz", "x"])

def task_segfault_after_memory_words():
    sh("echo 'cannot allocate memory, using normal pages' >&2; exec ../tool segv")

def task_chosen_status():
    subprocess.check_call(python("raise SystemExit(132)"))

def task_script_relays_a_crash():
    Path("wrap").write_text("#!/bin/sh\n../tool segv\nexit $?")
    os.chmod("wrap", 0o755)
    with unsampled():
        subprocess.check_call(["./wrap"])

def task_timeout_program():
    subprocess.check_call(["timeout", "-s", "TERM", "0.2", "sleep", "60"])

def task_timeout_unseen():
    with unsampled():
        sh("echo a | sort; timeout 0.2 sleep 60 && cat result")

def task_xargs():
    sh("echo segv | xargs ../tool")

def task_buried_error():
    raise RuntimeError("script was:" + "\nvar x = 1;" * 100 + "\nwf.cwl:3: TypeError: x.y is undefined\n  at z")

def task_stops_its_helper():
    subprocess.run(["bash", "-c", "sleep 9 & kill -9 $!; wait $!"])

def task_binary_flood():
    import random
    Path("noise").write_bytes(random.Random(0).randbytes(99999))
    with open("log", "wb") as log:
        script = "dd of=/dev/stderr seek=2G bs=1 count=0 status=none; head -c 99999 noise >> log"
        subprocess.run(["bash", "-c", script + r"; printf '\n\033[2Jend' >> log; exit 4"], stderr=log, check=True)
"""


@pytest.fixture(scope="module")
def ran(module_workspace):
    module_workspace.run(program("g++"), module_workspace.write("tool.cc", TOOL), "-o", "tool")
    program("time")
    return Ran(module_workspace, BODY)


@pytest.fixture(scope="module")
def why(ran):
    return {entry["step"]: entry for entry in ran.workspace.json("why")}


@pytest.mark.parametrize(
    ("step", "cause", "culprit", "signal", "evidence"),
    [
        ("mid_pipe", "crash", "tool", "SIGSEGV", "exit status 139"),
        ("under_time", "crash", "tool", "SIGSEGV", "tool died"),
        ("chained", "crash", "tool", "SIGSEGV", "tool died"),
        ("sigill", "illegal_instruction", "tool", "SIGILL", "The CPU of"),
        ("allocation", "out_of_memory", "tool", "SIGABRT", "bad_alloc"),
        ("at_the_limit", "out_of_memory", "python", "SIGKILL", "of 200 MiB requested"),
        ("killed", "killed", "bash", "SIGKILL", "Nothing shows that memory"),
        ("missing", "command_not_found", "no-such-aligner", None, "PATH=/"),
        ("missing_in_shell", "command_not_found", "no-such-sorter", None, "PATH=/usr/bin:/bin"),
        ("timeout", "time_limit", "sleep", "SIGKILL", "200 ms"),
        ("status", "exit_status", "ls", None, "/no/such"),
        ("own_bug_after_handled_exit", "exception", None, None, "KeyError: 'sample'"),
        ("memory_only_mentioned", "exit_status", "cat", None, "nothere.fa"),
        ("memory_as_last_words", "out_of_memory", "bash", None, "memory exhausted"),
        ("own_error_after_silent_no", "exception", None, None, "config lacks a reference"),
        ("culprit_among_many", "exit_status", "sh", None, "bad index"),
        ("cleanup_looks_alike", "exit_status", "cat", None, "No such file"),
        ("segfault_after_memory_words", "crash", "tool", "SIGSEGV", "normal pages"),
        ("chosen_status", "exit_status", "python", None, "exited with status 132"),
        ("script_relays_a_crash", "crash", "wrap", "SIGSEGV", "exit status 139"),
        ("timeout_program", "time_limit", "sleep", None, "200 ms"),
        ("timeout_unseen", "time_limit", "sleep", None, "200 ms"),
        ("xargs", "crash", "tool", "SIGSEGV", "exit status 125"),
        ("buried_error", "exception", None, None, "TypeError: x.y is undefined"),
        ("status", "exit_status", "ls", None, "then raised RuntimeError: tool failed"),
        ("binary_flood", "exit_status", "bash", None, r"\x1b[2Jend"),
    ],
)
def test_why_names_the_cause_the_program_and_the_evidence(why, step, cause, culprit, signal, evidence):
    entry = why[step]
    assert (entry["cause"], entry["signal"], entry["count"]) == (cause, signal, 1)
    assert entry["program"] == culprit or entry["program"].startswith(culprit)
    assert evidence in " ".join(entry["evidence"])
    assert entry["advice"] and entry["incident"]


def test_a_crash_too_brief_to_be_seen_is_not_blamed_on_the_next_stage(why):
    entry = why["hidden"]
    assert (entry["cause"], entry["program"]) == ("exit_status", None)
    assert "One of tool, grep" in " ".join(entry["evidence"])


def test_the_failed_command_and_its_task_link_to_the_export(ran):
    task, command, (export,) = ran.tasks["mid_pipe"], ran.command("mid_pipe"), ran.below("mid_pipe", "export")
    for span in (task, command):
        assert span.links == ((*export.ref, "exported_by"),)
        assert span.text(attr.INCIDENT_URI).endswith(span.text(attr.INCIDENT_ID))
    assert command.text(attr.INCIDENT_REPLAY).startswith("otel-wf replay /")


def test_of_a_pipes_stages_only_the_crashed_one_is_an_error(ran):
    stages = {stage.name: stage.failed for stage in ran.below("mid_pipe", "stage")}
    assert stages == {"cat": False, "tool": True, "wc": False}


@pytest.mark.parametrize("step", ["mid_pipe", "under_time"])
def test_a_wrappers_report_is_not_quoted_as_the_tools_last_words(why, step):
    assert why[step]["evidence"] == ["tool died of SIGSEGV, reported as exit status 139."]


@pytest.mark.parametrize("pid", [7, 5212, 52120, 4000000])
def test_a_pipes_report_is_read_however_bash_pads_the_pid(pid):
    said = (
        f"bad record\nbash: line 1: {pid:5} Broken pipe             yes\n"
        f"     {pid + 1:5} Segmentation fault      | tool x\n"
    )
    assert own_lines(said) == ["bad record"]
    assert culprit_of(
        Facts(arguments=["bash", "-c", "yes | tool x"], exit_code=139, stderr=said, relays_signals=True)
    ) == (["tool"], "SIGSEGV")


def test_a_helper_that_a_healthy_job_kills_leaves_no_incident(ran):
    assert ran.passed("stops_its_helper") and not ran.below("stops_its_helper", "export")


def test_a_handled_exit_is_not_blamed_for_the_tasks_own_bug(ran):
    assert ran.command("own_bug_after_handled_exit").flag(attr.HANDLED)


def test_for_a_run_given_by_path_the_printed_command_works_from_elsewhere(ran, tmp_path):
    entries = ran.workspace.json("why", ran.workspace.path, cwd=tmp_path)
    (command,) = next(entry["commands"] for entry in entries if entry["step"] == "chosen_status")
    ran.workspace.run("sh", "-c", command, cwd=tmp_path, status=132)


def test_why_sends_no_escape_code_to_the_terminal(ran):
    assert "\x1b" not in ran.workspace.cli("why").stdout


def test_a_full_disk_is_named(workspace):
    (workspace.path / "small").mkdir()
    mounting = 'mount -t tmpfs -o size=64k tmpfs small && exec "$@"'
    workspace.prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mounting, "sh"]
    Ran(
        workspace,
        "def task_fill(): subprocess.run('head -c 1M /dev/zero > ../small/x', shell=True, check=True, stderr=-1)",
    )
    (entry,) = workspace.json("why")
    assert entry["cause"] == "disk_full"
    assert f"{workspace.path}/small (0 B free)" in " ".join(entry["evidence"])
