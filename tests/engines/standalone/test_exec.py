import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from otel_wf.incidents.manifest import read_manifest
from tests.support.live import has_ended
from tests.support.workspace import wait_for

EXEC = ("otel-wf", "exec", "--name", "step")
HOLD_100_MIB = (
    "import time; held = b'x' * (100 * 2**20)\nwhile time.process_time() < 0.5: pass\ntime.sleep(0.3)"
)


def test_streams_descriptors_and_status_pass_through(workspace):
    script = "otel-wf exec -- sh -c 'cat; cat $0; echo said >&2; exit 7' <(echo substituted)"
    done = workspace.run("bash", "-c", script, input="fed\n", status=7)
    assert (done.stdout, done.stderr) == ("fed\nsubstituted\n", "said\n")
    [task] = workspace.json("tasks")
    assert (task["step"], task["status"], task["exit_code"]) == ("sh", "failed", 7)


def test_the_command_sees_only_traceparent_added(workspace):
    plain = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    for probe in (["env"], ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]):
        direct = workspace.run("nohup", *probe, env=plain).stdout.splitlines()
        wrapped = workspace.run("nohup", *EXEC, "--", *probe, env=plain).stdout.splitlines()
        assert sorted(line for line in wrapped if not line.startswith("TRACEPARENT=")) == sorted(direct)


def test_usage_inputs_and_request_are_recorded_with_no_endpoint_set(workspace):
    workspace.write("reads.fq", "x" * 1000)
    workspace.write("index/part", "y" * 234)
    declared = ("--input", "reads.fq", "--input", "index", "--cores", "2", "--memory", "1Gi", "--label", "a")
    workspace.run(
        *EXEC, *declared, "--", sys.executable, "-c", HOLD_100_MIB, env={"TOIL_OTEL_ENDPOINT": None}
    )
    [task] = workspace.json("tasks")
    assert (task["name"], task["status"], task["input_bytes"]) == ("step.a", "succeeded", 1234)
    assert (task["requested_cores"], task["requested_memory_bytes"]) == (2, 2**30)
    assert 100 * MIB < task["peak_memory_bytes"] < 160 * MIB
    assert 0.45 < task["cpu_s"] < 1.2
    [advice] = workspace.json("advise")
    assert advice["memory_base_bytes"] > 100 * MIB


def test_a_missing_input_makes_the_size_unknown(workspace):
    workspace.write("here", "x")
    done = workspace.run(*EXEC, "--input", "here", "--input", "gone", "--", "true")
    assert "gone is no file" in done.stderr
    assert workspace.json("tasks")[0]["input_bytes"] is None


def test_a_crash_ends_exec_with_the_same_signal_and_replays(workspace):
    sample = workspace.write("sample.txt", "poison\n")
    crash = ("sh", "-c", "grep -q poison sample.txt && kill -SEGV $$")
    workspace.run(*EXEC, "--", *crash, status=-signal.SIGSEGV)
    sample.unlink()
    [failure] = workspace.json("why")
    assert (failure["cause"], failure["signal"]) == ("crash", "SIGSEGV")
    workspace.cli("replay", failure["incident"], status=128 + signal.SIGSEGV)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command(workspace, number):
    script = f"trap 'exit 42' {number.value}; echo ready; while :; do sleep 0.05; done"
    with workspace.start(*EXEC, "--", "sh", "-c", script) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 42
    assert workspace.json("tasks")[0]["exit_code"] == 42


def test_an_interrupted_command_has_its_inputs_listed_and_not_copied(workspace):
    workspace.write("reads.fq", "ACGT")
    with workspace.start(*EXEC, "--input=reads.fq", "sh", "-c", "echo ready; exec sleep 600") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    incident = read_manifest(workspace.recording().folder.incidents / workspace.json("tasks")[0]["incident"])
    assert [entry.state for entry in incident.inputs] == ["listed"]


def test_ctrl_c_reaches_the_command_once(workspace):
    counter = """
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        print("ready", flush=True)
        signal.sigwait({signal.SIGINT})
        sys.exit(2 if signal.sigtimedwait({signal.SIGINT}, 1) else 0)
    """
    keyboard, terminal = pty.openpty()
    command = ("setsid", "--ctty", *EXEC, "--", sys.executable, workspace.write("count.py", counter))
    with workspace.start(*command, stdin=terminal) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)


def test_sigkill_takes_the_command_too_and_send_closes_the_task(workspace, receiver):
    with workspace.start(*EXEC, "--", "sh", "-c", "echo $$; exec sleep 600") as process:
        child = psutil.Process(int(process.stdout.readline()))
        process.kill()
        assert process.stdout.read() == ""  # The command held the pipe.
    wait_for(lambda: has_ended(child), "the command's end")
    workspace.cli("send", "--endpoint", receiver.url)
    [task] = workspace.json("tasks")
    assert (task["status"], task["usage_partial"]) == ("failed", True)
    assert task["id"] in receiver.span_ids


def test_a_reader_that_has_had_enough_is_no_failure(workspace):
    done = workspace.run("bash", "-c", "otel-wf exec -- yes | head -1; echo ${PIPESTATUS[0]}")
    assert done.stdout == "y\n141\n"
    [task] = workspace.json("tasks")
    assert (task["status"], task["incident"]) == ("succeeded", None)


def test_programs_start_or_fail_to_as_in_a_shell(workspace):
    script = workspace.write("no-shebang", "echo ran $1")
    assert "Permission denied" in workspace.run(*EXEC, "--", script, status=126).stderr
    script.chmod(0o755)
    assert workspace.run(*EXEC, "--", script, "it").stdout == "ran it\n"
    assert "cannot run no-such-tool" in workspace.run(*EXEC, "--", "no-such-tool", status=127).stderr
    assert workspace.json("why")[0]["cause"] == "command_not_found"


def test_the_command_runs_when_nothing_can_be_recorded(workspace):
    blocked = {"OTEL_WF_DIR": workspace.write("a-file", "") / "runs"}
    done = workspace.run(*EXEC, "--", "sh", "-c", "echo ran; exit 3", env=blocked, status=3)
    assert done.stdout == "ran\n"
    assert done.stderr.count("otel-wf: warning: cannot write") == 1


def test_nothing_is_recorded_when_the_sdk_is_disabled(workspace):
    assert workspace.run(*EXEC, "--", "echo", "ran", env={"OTEL_SDK_DISABLED": "true"}).stdout == "ran\n"
    assert not (workspace.path / ".otel-wf").exists()


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--run=a/b", "cannot name a run"),
        ("--memory=lots", "is not a size"),
        ("--cores=nan", "is not a number of cores"),
    ],
)
def test_a_bad_option_is_refused_before_the_command_runs(workspace, option, complaint):
    done = workspace.run(*EXEC, option, "--", "touch", "ran", status=1, stdout=subprocess.DEVNULL)
    assert complaint in done.stderr
    assert not (workspace.path / "ran").exists()


def test_a_run_of_its_own_is_sent_under_the_callers_span(workspace, receiver):
    trace, caller = "ab" * 16, "cd" * 8
    workspace.run(
        *EXEC, "--", "true", env={"OTEL_WF_ENDPOINT": receiver.url, "TRACEPARENT": f"00-{trace}-{caller}-01"}
    )
    task, command = workspace.spans()
    assert (task.trace_id, task.parent_id, command.parent_id) == (trace, caller, task.span_id)
    assert command.texts(attr.COMMAND_ARGS) == ("true",)
    assert receiver.span_ids == sorted([task.span_id, command.span_id])
    assert receiver.metrics
