"""An endpoint that misbehaves costs one warning, and nothing is lost or sent twice."""

import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_wf.conventions import attributes as attr
from otel_wf.delivery import background
from tests.support.jaeger import running_jaeger
from tests.support.leader import run_jobs, start_session
from tests.support.receiver import Receiver
from tests.support.servers import free_port
from tests.support.workspace import wait_for


@pytest.fixture(autouse=True)
def patience_for_a_loaded_machine(monkeypatch, request):
    if "hangs" not in request.node.name:
        monkeypatch.setattr(background, "PATIENCE_AT_END_S", 60)


def run(workspace, endpoint, jobs=3, **variables):
    session = start_session(workspace.path, endpoint, **variables)
    run_jobs(session, jobs)
    session.finish(None)
    return session


def recorded_ids(workspace):
    return sorted(span.span_id for span in workspace.spans())


def warnings(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if "warning" in line]


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        pytest.param(None, "does not answer", id="hangs"),
        (400, "400"),
        (401, "OTEL_EXPORTER_OTLP_HEADERS"),
        (404, "takes no OTLP traces"),
        (413, "smaller requests"),
        (503, "503"),
        ((302, {"Location": "/login"}, b""), "302"),
        ((202, {"Content-Type": "text/html"}, b"<html>"), "takes no OTLP traces"),
    ],
)
def test_a_refusal_gets_one_warning_and_send_delivers_later(workspace, receiver, capsys, answer, named):
    receiver.answer = lambda path, body: answer
    run(workspace, receiver.url)
    (warning,) = warnings(capsys)
    assert named in warning and "otel-wf send" in warning
    receiver.answer = lambda path, body: 200
    assert "Sent 14 spans" in workspace.cli("send", "--endpoint", receiver.url).stdout
    assert "Sent 0 spans" in workspace.cli("send", "--endpoint", receiver.url + "/v1/traces").stdout
    assert receiver.span_ids == recorded_ids(workspace) and receiver.metrics


def test_an_endpoint_that_comes_back_gets_everything_while_the_run_goes_on(workspace, capsys):
    port = free_port()
    session = start_session(workspace.path, f"localhost:{port}")
    run_jobs(session, 2)
    wait_for(lambda: "refused the connection" in capsys.readouterr().err, "the warning")
    receiver = Receiver(port)
    wait_for(lambda: len(receiver.spans) == 9, "the marker and both jobs")
    session.finish(None)
    receiver.close()
    assert receiver.span_ids == recorded_ids(workspace) and not warnings(capsys)


def test_retry_after_is_honoured(workspace, receiver):
    asked_at = []

    def answer(path, body):
        asked_at.extend([time.monotonic()] * path.endswith("traces"))
        return (429, {"Retry-After": "4"}, b"") if len(asked_at) < 2 else 200

    receiver.answer = answer
    session = start_session(workspace.path, receiver.url)
    wait_for(lambda: receiver.spans, "the second try")
    session.finish(None)
    assert asked_at[1] - asked_at[0] >= 4


def test_a_batch_that_is_too_large_is_split(workspace, receiver, capsys):
    receiver.answer = lambda path, body: 413 if path.endswith("traces") and len(body) > 2000 else 200
    run(workspace, receiver.url, jobs=20)
    assert receiver.span_ids == recorded_ids(workspace) and not warnings(capsys)


@pytest.mark.parametrize("status", [400, 413])
def test_one_refused_span_does_not_block_the_rest(workspace, receiver, capsys, status):
    receiver.answer = lambda path, body: status if b"poison" in body else 200
    session = start_session(workspace.path, receiver.url)
    run_jobs(session, 1, arguments=("poison",))
    run_jobs(session, 5)
    session.finish(None)
    assert len(receiver.spans) == len(recorded_ids(workspace)) - 1
    assert "rejected 1 span" in warnings(capsys)[0]


def test_a_partial_success_is_reported_and_never_sent_again(workspace, receiver, capsys):
    reply = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    receiver.answer = lambda path, body: (200, {}, reply)
    run(workspace, receiver.url)
    assert "rejected" in warnings(capsys)[0] and receiver.span_ids == recorded_ids(workspace)


def test_an_endpoint_without_metrics_is_asked_once_and_gets_all_spans(workspace, receiver, capsys):
    receiver.answer = lambda path, body: 404 if path.endswith("metrics") else 200
    run(workspace, receiver.url, OTEL_METRIC_EXPORT_INTERVAL="1")
    assert [status for _, _, status in receiver.requests].count(404) == 1
    assert receiver.span_ids == recorded_ids(workspace) and not warnings(capsys)


def test_the_standard_settings_apply(workspace, receiver):
    run(
        workspace,
        receiver.url,
        OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc==, x-team = genomics",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_SERVICE_NAME="cactus",
        OTEL_RESOURCE_ATTRIBUTES="site=north%20lab",
        TRACEPARENT=f"00-{'c' * 32}-{'d' * 16}-01",
    )
    headers = receiver.requests[0][1]
    assert [headers[name] for name in ("authorization", "x-team", "content-encoding")] == [
        "Bearer abc==",
        "genomics",
        "gzip",
    ]
    resource = {a.key: a.value.string_value for a in receiver.traces[0].resource_spans[0].resource.attributes}
    assert (resource["service.name"], resource["site"]) == ("cactus", "north lab")
    assert {span.trace_id.hex() for span in receiver.spans} == {"c" * 32}
    assert workspace.spans("run")[0].parent_id == "d" * 16


def test_long_text_is_cut_only_on_the_wire(workspace, receiver):
    session = start_session(workspace.path, receiver.url)
    run_jobs(session, 1, arguments=("bwa", "patient-7\udcff" + "é" * 5000))
    session.finish(None)
    assert workspace.spans("subprocess")[0].texts(attr.COMMAND_ARGS)[1] == "patient-7\\xff" + "é" * 5000
    (sent,) = [
        a.value.array_value.values[1]
        for s in receiver.spans
        for a in s.attributes
        if a.key == attr.COMMAND_ARGS
    ]
    assert sent.string_value.startswith("patient-7\\xffé") and len(sent.string_value.encode()) <= 2048


def test_the_wrong_protocol_for_a_port_names_the_right_one(workspace, capsys):
    with running_jaeger(workspace.path) as jaeger:
        run(workspace, f"http://127.0.0.1:{jaeger.grpc_port}")
        assert f"use grpc://127.0.0.1:{jaeger.grpc_port}" in warnings(capsys)[0]
        failed = workspace.cli("send", "--endpoint", f"grpc://127.0.0.1:{jaeger.http_port}", status=1)
        assert f"use http://127.0.0.1:{jaeger.http_port}" in failed.stderr


def test_a_bad_scheme_is_named_and_the_run_is_still_recorded(workspace, capsys):
    run(workspace, "tcp://localhost:4318")
    (warning,) = warnings(capsys)
    assert "scheme tcp" in warning and len(workspace.recording().tasks()) == 3
