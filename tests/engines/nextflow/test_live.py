"""Real Nextflow while it runs: what can be seen, and what signals do."""

import os
import signal

import psutil
import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from tests.support.live import by_name, running, status_when
from tests.support.nextflow import with_nextflow
from tests.support.workspace import wait_for

pytestmark = pytest.mark.long
COMMAND = ("otel-wf", "run", "--", "nextflow", "run", "main.nf")
WAITING = """
process BAD { errorStrategy 'ignore'; tag 's1'
    script: "exit 3" }
process WAIT {
    script: 'echo waiting >&2; while [ ! -e "$RELEASE" ]; do sleep 0.5; done' }
workflow { BAD(); WAIT() }
"""
# Its rows pass the 4 MB at which the cache begins a new file, and each crosses many blocks.
LARGE_ROWS = """
process LONG {
    tag "$name"
    queue "q-${name.size()}"
    memory "${100 + name.size()} MB"
    accelerator 1
    input: val name
    script: "#${'é' * 250_000}\\ntrue"
}
workflow { LONG(Channel.of('größe 🧬', "it's (1)", *(1..10).collect { '9' * it })) }
"""


def waits(workspace):
    return status_when(workspace, lambda now: "WAIT" in by_name(now) and now["failed"], "WAIT to run")


@pytest.fixture
def waiting(workspace):
    with_nextflow(workspace).write("main.nf", WAITING)
    return workspace


def test_spans_logs_and_messages_come_while_it_runs(waiting, receiver, inbox):
    settings = {"TOIL_OTEL_ENDPOINT": receiver.url, "OTEL_WF_NOTIFY": inbox.url}
    with running(waiting, *COMMAND, env=settings):
        assert by_name(waits(waiting))["WAIT"]["host"]
        wait_for(lambda: "waiting" in waiting.cli("logs", "WAIT").stdout, "its log")
        wait_for(lambda: "BAD" in inbox.text, "a message")
        wait_for(lambda: "BAD (s1)" in {span.name for span in receiver.spans}, "its span")
    assert "OTEL_WF_NOTIFY" not in "".join(
        path.read_text() for path in waiting.path.glob("work/*/*/.command.*")
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_as_it_stops_nextflow(waiting, number):
    waiting.env["RELEASE"] = "never"
    with waiting.start(*COMMAND[3:]) as plain:
        wait_for(lambda: any("waiting" in p.read_text() for p in waiting.path.glob("work/*/*/*.err")), "WAIT")
        plain.send_signal(number)
        plain.communicate()
    with running(waiting, *COMMAND, status=plain.returncode) as process:
        waits(waiting)
        process.send_signal(number)
        process.wait()
    assert {row["name"]: row["cause"] for row in waiting.json("tasks")}["WAIT"] == "cancelled"
    assert next(waiting.recording().spans("run")).text(attr.PIPELINE_RESULT) == "cancellation"


def test_the_tasks_of_a_killed_nextflow_are_not_called_cancelled(waiting):
    with running(waiting, *COMMAND, status=-signal.SIGKILL) as process:
        waits(waiting)
        os.kill(next(each.pid for each in psutil.Process(process.pid).children() if each.name() == "java"), 9)
        process.wait()
        assert "Nextflow died of SIGKILL" in waiting.cli("why").stdout
    wait_for(
        lambda: ("WAIT", "succeeded") in {(r["name"], r["status"]) for r in waiting.json("tasks")}, "WAIT"
    )


def test_in_the_background_it_returns_at_once_and_goes_on_recording(waiting):
    with running(waiting, *COMMAND, "-bg") as process:
        assert process.wait() == 0
        waits(waiting)
    status_when(waiting, lambda now: now["status"] == "succeeded", "the end")
    assert {row["name"]: row["status"] for row in waiting.json("tasks")}["WAIT"] == "succeeded"


def test_tags_and_requests_are_read_from_a_cache_of_any_size(workspace):
    with_nextflow(workspace).write("main.nf", LARGE_ROWS)
    workspace.run(*COMMAND, env={"LC_ALL": "C.UTF-8"})
    rows = workspace.json("tasks")
    assert {row["label"] for row in rows} == {"größe 🧬", "it's (1)", *("9" * n for n in range(1, 11))}
    assert all(row["requested_memory_bytes"] > 100 * MIB and row["cpu_s"] is not None for row in rows)
    assert list(workspace.path.glob(".nextflow/cache/*/db/*.sst"))
