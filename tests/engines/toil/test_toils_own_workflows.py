"""Workflows from Toil's wheel give the same output with and without us, and whole traces in real Jaeger."""

import json
import random
import sys
from pathlib import Path

import pytest
import toil

from otel_wf.conventions import attributes as attr
from tests.support.jaeger import running_jaeger
from tests.support.trees import assert_whole, linked
from tests.support.workspace import QUICK, wait_for

SHIPPED = Path(toil.__file__).parent / "test"
OFF = {"TOIL_OTEL_ENDPOINT": None}


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with running_jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


def assert_whole_in_jaeger(workspace, jaeger, done):
    assert "otel-wf: warning" not in done.stderr
    assert_whole(workspace.recording())
    ours = {span.span_id: span for span in workspace.spans()}
    trace_id = workspace.spans("run")[0].trace_id
    wait_for(lambda: len(jaeger.trace(trace_id)) >= len(ours), "Jaeger to have the trace")
    theirs = jaeger.trace(trace_id)
    assert sorted(span["spanID"] for span in theirs) == sorted(ours)
    for span in theirs:
        our = ours[span["spanID"]]
        assert (span["operationName"], span["tags"][attr.SPAN_TYPE]) == (our.name, our.type)
        related = {our.parent_id, *(link.span_id for link in our.links)} - {None}
        assert {reference["spanID"] for reference in span["references"]} == related


def test_sort_over_http(workspace, jaeger):
    dice = random.Random(0)
    workspace.write("in.txt", "".join(f"{dice.random()}\n" for _ in range(100)))

    def sort(name, env):
        options = [
            "--fileToSort=in.txt",
            f"--outputFile={name}",
            "--N=1500",
            "--sortMemory=200M",
            "--mergeMemory=200M",
        ]
        return workspace.run(sys.executable, SHIPPED / "sort/sort.py", f"{name}.store", *options, env=env)

    sort("plain", OFF)
    assert not (workspace.path / ".otel-wf").exists()
    done = sort("traced", {"TOIL_OTEL_ENDPOINT": f"localhost:{jaeger.http_port}/"})
    assert (workspace.path / "traced").read_bytes() == (workspace.path / "plain").read_bytes() != b""
    assert_whole_in_jaeger(workspace, jaeger, done)
    assert {task.step for task in workspace.recording().tasks()} == {"setup", "down", "up"}


def test_services_over_grpc(workspace, jaeger):
    command = [sys.executable, SHIPPED / "docs/scripts/tutorial_services.py"]
    # The tutorial takes no options, and by default a service looks up once a minute.
    workspace.write(
        "site/sitecustomize.py", "import time\nsleep = time.sleep\ntime.sleep = lambda s: sleep(min(s, 1))"
    )
    workspace.env["PYTHONPATH"] = str(workspace.path / "site")
    plain = workspace.run(*command, env=OFF)
    done = workspace.run(*command, env={"TOIL_OTEL_ENDPOINT": f"grpc://127.0.0.1:{jaeger.grpc_port}"})
    assert done.stdout == plain.stdout
    assert_whole_in_jaeger(workspace, jaeger, done)
    (service,) = workspace.spans("service")
    assert [event.name for event in service.events] == ["start", "ready", "stop"] and not service.failed
    users = [
        task.name for task in workspace.spans("task") if linked(task, "uses_service") == {service.span_id}
    ]
    assert users == ["dbFn"]


def test_revsort(workspace, jaeger):
    def revsort(name, env):
        files = (SHIPPED / "cwl/revsort.cwl", SHIPPED / "cwl/revsort-job.json")
        return workspace.run("toil-cwl-runner", "--no-container", f"--outdir={name}", *QUICK, *files, env=env)

    plain, done = (
        revsort("plain", OFF),
        revsort("traced", {"TOIL_OTEL_ENDPOINT": f"http://127.0.0.1:{jaeger.http_port}"}),
    )
    assert json.loads(done.stdout.replace("/traced/", "/plain/")) == json.loads(plain.stdout)
    assert_whole_in_jaeger(workspace, jaeger, done)
    assert [(s.text(attr.STEP), s.name) for s in workspace.spans("subprocess")] == [
        ("rev", "rev"),
        ("sorted", "sort"),
    ]
    assert workspace.recording().info.workflow == "revsort"
