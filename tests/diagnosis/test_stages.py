"""Crashes that a pipe hides, stages that only a replay can tell apart, pools, and probes."""

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.tasks import Ran
from tests.support.watched import NAME_THE_WATCHER, WAIT_UNTIL_SEEN

DIES = f"sh -c 'echo one; {WAIT_UNTIL_SEEN}; kill -{{}} $$'"
BODY = f"""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
DIES = {DIES!r}
{NAME_THE_WATCHER}

def bash(script): subprocess.run(["bash", "-c", script], check=True, stderr=subprocess.PIPE)

def task_segv(): bash(DIES.format("SEGV") + " | sort > sorted")
def task_killed(): bash(DIES.format("KILL") + " | sort > sorted")
def task_ignored_status(): subprocess.run(["bash", "-c", DIES.format("ABRT") + " | grep two"])
def task_under_dash(): subprocess.run("sh -c 'kill -SEGV $$' | sort", shell=True, check=True, stderr=subprocess.PIPE)

def script_dies(interpreter):
    Path("aligner").write_text(f"#!{{interpreter}}\\n{WAIT_UNTIL_SEEN}; kill -SEGV $$")
    os.chmod("aligner", 0o755)
    bash("./aligner | sort")

def task_script(): script_dies("/bin/bash")
def task_script_with_option(): script_dies("/bin/bash -u")
def task_script_by_env(): script_dies("/usr/bin/env bash")

def task_ok_head(): bash("yes | (sleep 0.5; head -1)")
def task_ok_helper(): bash("sleep 9 | cat & sleep 0.5; kill -9 $(jobs -p); wait")
def task_ok_timeout(): bash("timeout -s KILL 0.5 sleep 9 | cat")
def task_ok_fallback(): bash(DIES.format("ILL") + " || echo portable build")
def task_ok_tested(): bash("set -o pipefail; if " + DIES.format("ILL") + " | cat; then :; else echo portable; fi")
def task_ok_words(): subprocess.run("echo 'Segmentation fault' >&2 | cat", shell=True, stderr=subprocess.PIPE)
def descriptors():
    with unsampled(): return os.listdir("/proc/self/fd")  # A sample opens files for a moment.

def task_ok_descriptors():
    before = descriptors()
    bash("{WAIT_UNTIL_SEEN} | cat")
    assert descriptors() == before

def task_silent_stages():
    Path("quiet").write_text("#!/bin/sh\\nexit $1")
    os.chmod("quiet", 0o755), os.link("quiet", "later")
    script = "set -eo pipefail && ./quiet 4 | (cat; ./later 5)"
    subprocess.run(["sh", "-c", f"/usr/bin/time bash -c '{{script}}'"], check=True, stderr=subprocess.DEVNULL)

def in_pool(kind):
    Path("in.txt").write_text("x")
    with multiprocessing.get_context(kind).Pool(1) as pool:
        pool.map(subprocess.call, [["grep", "y", "in.txt"]])
        pool.map(subprocess.check_call, [["sh", "-c", "cat in.txt 2> log && ls absent 2> log"]])

def task_fork(): in_pool("fork")
def task_spawn(): in_pool("spawn")
def task_ok_pool():
    with ProcessPoolExecutor(1) as pool:
        assert pool.submit(subprocess.check_call, ["ls", "/absent"]).exception()

def task_probe():
    version = subprocess.run(["git", "-C", "/absent", "rev-parse"], capture_output=True)
    if version.returncode:
        version = "unknown"
    raise RuntimeError("sample NA1 failed QC")

def task_own_status():
    subprocess.run(["ls", "/absent"], capture_output=True)
    status = "FAIL"
    if status != "PASS":
        raise ValueError("sample failed QC")

def task_bug_in_fallback():
    try: subprocess.run(["ls", "/absent"], check=True)
    except subprocess.CalledProcessError: int("cpu")

def task_optional_tool():
    try: subprocess.run(["no-such-profiler"])
    except FileNotFoundError: pass
    raise RuntimeError("no reads")
"""


@pytest.fixture(scope="module")
def ran(module_workspace):
    return Ran(module_workspace, BODY)


@pytest.fixture(scope="module")
def why(ran):
    return {entry["step"]: entry for entry in ran.workspace.json("why")}


@pytest.mark.parametrize(
    ("step", "signal"),
    [("segv", "SIGSEGV"), ("killed", "SIGKILL"), ("ignored_status", "SIGABRT"), ("under_dash", "SIGSEGV")],
)
def test_a_stage_that_dies_unseen_is_reported_and_replays(ran, why, step, signal):
    entry = why[step]
    assert (entry["hidden"], entry["signal"]) == (True, signal) and ran.passed(step)
    said = ran.workspace.cli("replay", entry["incident"], status=None).stderr
    assert f"The stage that failed first is sh ({signal})" in said


@pytest.mark.parametrize("step", ["script", "script_with_option", "script_by_env"])
def test_a_script_that_dies_is_not_called_by_the_name_of_its_interpreter(why, step):
    assert (why[step]["program"], why[step]["signal"]) == ("aligner", "SIGSEGV")


def test_signals_that_a_job_sends_or_expects_raise_nothing(ran, why):
    healthy = [name for name in ran.tasks if name.startswith("ok_")]
    assert len(healthy) == 8 and why.keys().isdisjoint(healthy)
    assert all(ran.passed(name) and not ran.below(name, "export") for name in healthy)


def test_without_the_kernels_help_only_what_sh_reports_is_found(workspace):
    off = "from otel_wf.worker.usage import stage_exits\nstage_exits.SUPPORTED = False\n"
    Ran(workspace, off + BODY.split("def script_dies")[0].replace(WAIT_UNTIL_SEEN, "sleep 0.2"))
    assert [(entry["step"], entry["hidden"]) for entry in workspace.json("why")] == [("under_dash", True)]


def test_a_replay_tells_which_stage_failed_first(ran, why):
    said = ran.workspace.cli("replay", why["silent_stages"]["incident"], status=5).stderr
    assert "The stage that failed first is quiet (exit 4)" in said


@pytest.mark.parametrize("kind", ["fork", "spawn"])
def test_a_pools_command_has_its_span_stderr_and_replay(ran, why, kind):
    assert [span.flag(attr.HANDLED) for span in ran.below(kind)] == [True, False]
    assert why[kind]["program"] == "ls" and "absent" in why[kind]["evidence"][1]
    assert "The same failure" in ran.workspace.cli("replay", why[kind]["incident"], status=2).stderr


@pytest.mark.parametrize("step", ["probe", "optional_tool", "own_status", "bug_in_fallback"])
def test_a_failure_that_the_job_let_pass_is_only_mentioned(why, step):
    assert (why[step]["cause"], why[step]["program"]) == ("exception", None)
    assert why[step]["evidence"][-1].startswith("Earlier, the job went on")


@pytest.mark.parametrize(
    ("script", "suspects"),
    [
        ("set -e; grep -q a f; test -s result", ["grep", "bash"]),
        ("set -e; i=0; mkdir d; ((i++)); echo done", ["bash"]),
        ("sort f && [ -s result ]", ["bash"]),
        ("set -e; python -c 'import cupy' || echo CPU; diff f /dev/null", ["diff"]),
        ("set -e; python -c 'import cupy' || echo CPU; python -c 'exit(\"too few reads\")'", ["python"]),
        ("set -e; cat absent || cat f; python -c 'exit(2)'", ["python"]),
    ],
)
def test_neither_a_program_that_passed_nor_a_handled_error_is_blamed(workspace, script, suspects):
    workspace.write("f", "a")
    if "grep" in suspects:  # A sample might see it pass. With so few descriptors, no stage's end is watched.
        workspace.prefix = ["prlimit", "--nofile=200"]
    workspace.cli("exec", "--", "bash", "-c", script, status="fail")
    (task,) = workspace.spans("task")
    assert list(task.texts(attr.CANDIDATES) or [task.text(attr.FAILED_PROGRAM)]) == suspects
    assert task.text(attr.REASON) is None
