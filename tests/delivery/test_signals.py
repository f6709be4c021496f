"""Which signal goes where, on real Toil."""

import sys

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.delivery.endpoint import endpoints_of
from tests.support.receiver import Receiver
from tests.support.secrets import assert_nowhere

FAILING = """
def root(job):
    subprocess.run(["sh", "-c", "echo dealt with >&2; exit 1"])
    print("starting with", os.environ["LIMS_TOKEN"], flush=True)
    subprocess.run(["ls", "/no/such/reads"], check=True, stderr=subprocess.PIPE)
"""
TOKEN = {"LIMS_TOKEN": "Zq7made4up9Value2x"}
PROVIDED = """
import json, subprocess
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from otel_wf.activation import Instrumentor

def shown(span):
    return f"span {span.context.span_id:016x} {span.resource.attributes['service.name']}\\n"

if sys.argv[0].endswith("flow.py"):
    provider = TracerProvider(resource=Resource.create({"service.name": "lab"}))
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(formatter=shown)))
    Instrumentor().instrument(tracer_provider=provider)

def root(job):
    subprocess.run(["true"])
"""


def paths_of(receiver):
    return {path for path, _, _ in receiver.requests}


def test_a_failed_commands_stderr_and_its_jobs_log_are_tied_to_their_spans(workspace, receiver):
    workspace.toil(FAILING, env={"TOIL_OTEL_ENDPOINT": receiver.url, **TOKEN}, status="fail")
    workspace.cli("send", "--endpoint", receiver.url)
    (job,), command = workspace.spans("job"), workspace.spans("subprocess")[-1]
    said = {
        (record.trace_id.hex(), record.span_id.hex()): record.body.string_value for record in receiver.logs
    }
    assert len(receiver.logs) == 2 and "/no/such/reads" in said[command.ref]
    assert "starting with [redacted:LIMS_TOKEN]" in said[job.ref] and "CalledProcessError" in said[job.ref]
    for span in (job, *workspace.spans("task")):
        with open(span.text(attr.WORKER_LOG_PATH)) as kept:
            assert kept.read() == said[job.ref]
    assert_nowhere(workspace, TOKEN.values(), receiver)


def test_a_killed_workers_log_is_kept_too(workspace):
    workspace.toil("def root(job): print('got this far', flush=True); os.kill(os.getpid(), 9)", status="fail")
    with open(workspace.spans("job")[0].text(attr.WORKER_LOG_PATH)) as kept:
        assert "got this far" in kept.read()


@pytest.fixture(scope="module")
def failed(module_workspace):
    module_workspace.toil(FAILING, env=TOKEN, status="fail")
    return module_workspace


@pytest.mark.parametrize(
    ("variable", "value", "left_out"),
    [
        ("OTEL_WF_SEND_TEXT", "0", "logs"),
        ("OTEL_LOGS_EXPORTER", "none", "logs"),
        ("OTEL_TRACES_EXPORTER", "none", "traces"),
        ("OTEL_METRICS_EXPORTER", "none", "metrics"),
    ],
)
def test_each_signal_can_be_turned_off(failed, receiver, variable, value, left_out):
    failed.cli("send", "--endpoint", receiver.url, env={variable: value})
    assert paths_of(receiver) == {f"/v1/{signal}" for signal in {"traces", "metrics", "logs"} - {left_out}}


def test_a_back_end_that_takes_no_logs_costs_one_quiet_line(workspace, receiver):
    receiver.answer = lambda path, body: 404 if path.endswith("logs") else 200
    said = workspace.toil(FAILING, env={"TOIL_OTEL_ENDPOINT": receiver.url, **TOKEN}, status="fail").stderr
    assert said.count("takes no logs") == 1
    assert not [word for word in ("otel-wf: warning", "otel-wf send", "Failed to export") if word in said]


def test_otlp_means_the_standard_variables(workspace, receiver):
    other = Receiver()
    env = {
        "TOIL_OTEL_ENDPOINT": "otlp",
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url.replace("//", "//me:login-31c0de@") + "/base/",
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": other.url + "/ingest",
    }
    workspace.toil(FAILING, env={**env, **TOKEN}, status="fail")
    other.close()
    assert (paths_of(receiver), paths_of(other)) == ({"/base/v1/traces", "/base/v1/metrics"}, {"/ingest"})
    assert receiver.requests[0][1]["authorization"].startswith("Basic ")
    assert not [p for p in workspace.path.rglob("*") if p.is_file() and b"login-31c0de" in p.read_bytes()]


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({}, "http://localhost:4318/v1/traces"),
        ({"PROTOCOL": "grpc"}, "grpc://localhost:4317/v1/traces"),
        ({"TRACES_PROTOCOL": "grpc", "ENDPOINT": "host:4317"}, "grpcs://host:4317/v1/traces"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "host:4317", "INSECURE": "true"}, "grpc://host:4317/v1/traces"),
        ({"TRACES_ENDPOINT": "https://host/v1/traces"}, "https://host:443/v1/traces"),
        ({"TRACES_ENDPOINT": "https://host", "ENDPOINT": "http://other"}, "https://host:443"),
    ],
)
def test_the_standard_variables_are_read_as_the_specification_has_them(variables, url):
    otel = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    assert endpoints_of("OTLP", otel)["traces"].url("traces") == url


def test_spans_go_to_the_instrumentors_tracer_provider(workspace):
    lines = workspace.toil(PROVIDED, env={"TOIL_OTEL_ENDPOINT": None}).stdout.splitlines()
    expected = [f"span {span.span_id} lab" for span in workspace.spans()]
    assert len(expected) > 4 and sorted(line for line in lines if line.startswith("span")) == sorted(expected)


def test_a_worker_and_a_run_that_is_only_recorded_load_no_sdk(workspace, receiver):
    loaded = "any(name.startswith('opentelemetry') for name in sys.modules)"
    done = workspace.toil(f"def root(job): return {loaded}", env={"TOIL_OTEL_ENDPOINT": receiver.url})
    assert done.stdout.strip() == "False"
    workspace.run(sys.executable, "-c", f"import sys, otel_wf.engines.toil.run_hooks; assert not {loaded}")
