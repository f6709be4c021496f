"""An endpoint that misbehaves costs one warning, and nothing is lost or sent twice."""

import contextlib
import itertools
import random
import threading
import time

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_wf.base.settings import read_settings
from otel_wf.conventions import attributes as attr
from otel_wf.delivery import background, backlog
from otel_wf.delivery.connect import open_exporter
from otel_wf.delivery.endpoint import parse_endpoint
from otel_wf.delivery.refusal import Refused
from otel_wf.delivery.sender import Sender
from tests.support.grpc_receiver import grpc_receiver
from tests.support.jaeger import running_jaeger
from tests.support.leader import run_jobs, start_session
from tests.support.receiver import Receiver
from tests.support.servers import free_port
from tests.support.workspace import wait_for


@pytest.fixture(autouse=True)
def pace(monkeypatch, request):
    """Shorten the pauses between tries. The end waits as long as it takes, unless the endpoint hangs."""
    monkeypatch.setattr(background, "_EVERY_S", 0.2)
    monkeypatch.setattr(background, "PATIENCE_AT_END_S", 0.5 if "hangs" in request.node.name else 120)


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
    again = workspace.cli("send", "--endpoint", receiver.url + "/v1/traces")
    assert "Sent 0 spans" in again.stdout and "has had them already" in again.stderr
    assert receiver.span_ids == recorded_ids(workspace) and receiver.metrics


def test_an_endpoint_that_hangs_gets_one_warning_and_send_delivers_later(workspace, receiver):
    receiver.answer = lambda path, body: None
    env = {
        "OTEL_WF_ENDPOINT": receiver.url,
        "TOIL_OTEL_ENDPOINT": None,
        "OTEL_WF_END_WAIT": None,
        "OTEL_EXPORTER_OTLP_TIMEOUT": 999_000,
    }
    said = workspace.cli("exec", "--", "true", env=env).stderr
    (warning,) = said.splitlines()
    assert "does not answer" in warning and "otel-wf send" in warning
    receiver.answer = lambda path, body: 200
    assert "Sent 2 spans" in workspace.cli("send", "--endpoint", receiver.url).stdout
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
        return (429, {"Retry-After": "2"}, b"") if len(asked_at) < 2 else 200

    receiver.answer = answer
    session = start_session(workspace.path, receiver.url)
    wait_for(lambda: receiver.spans, "the second try")
    session.finish(None)
    assert asked_at[1] - asked_at[0] >= 2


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
    assert "`otel-wf send` offers again" in warnings(capsys)[0]
    assert f"answered {status}" in workspace.cli("send", "--endpoint", receiver.url, status=1).stderr
    assert "no endpoint has had" in workspace.cli("clean", "run", status=1).stderr
    receiver.answer = lambda path, body: 200
    assert "Sent 1 span " in workspace.cli("send", "--endpoint", receiver.url).stdout
    assert receiver.span_ids == recorded_ids(workspace)


@pytest.mark.parametrize("status", [400, 500])
def test_an_endpoint_that_refuses_all_for_a_while_loses_nothing(workspace, receiver, status):
    session = start_session(workspace.path, receiver.url)
    wait_for(lambda: receiver.spans, "the marker")
    receiver.answer = lambda path, body: status if body else 200
    run_jobs(session, 10)
    session.finish(None)
    workspace.cli("send", "--endpoint", receiver.url, status=1)
    receiver.answer = lambda path, body: 200
    assert "Sent 41 spans" in workspace.cli("send", "--endpoint", receiver.url).stdout
    assert receiver.span_ids == recorded_ids(workspace)


@pytest.mark.parametrize("seed", range(5))
def test_under_any_mix_of_refusals_each_span_arrives_once(workspace, receiver, seed, monkeypatch):
    monkeypatch.setattr(backlog, "_BATCH_BYTES", 9000)
    folder, dice = run(workspace, "local", jobs=20).folder, random.Random(seed)
    receiver.answer = lambda path, body: dice.choice([200, 200, 400, 400, 413, 429, 500, 503])
    settings = read_settings({"OTEL_WF_ENDPOINT": receiver.url})
    while (spans := Sender(folder, settings).backlogs["traces"]).is_behind():
        with contextlib.suppress(Refused):
            spans.send(again=dice.random() < 0.5, patience=2)
    assert receiver.span_ids == recorded_ids(workspace)


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "INVALID_ARGUMENT", "INTERNAL"])
def test_what_grpc_refuses_stays_pending(workspace, code):
    run(workspace, "local", jobs=10)
    with grpc_receiver() as receiver:
        receiver.refusal = lambda request: code
        said = workspace.cli("send", "--endpoint", receiver.url, status=1).stderr
        assert code in said and "Failed to export" not in said
        receiver.refusal = lambda request: None
        workspace.cli("send", "--endpoint", receiver.url)
    assert sorted(receiver.span_ids) == recorded_ids(workspace)


def test_spans_that_grpc_rejects_are_told_of_and_not_sent_again(workspace):
    run(workspace, "local")
    with grpc_receiver() as receiver:
        receiver.partial_success, requests = {"rejected_spans": 1, "error_message": "too old"}, []
        receiver.refusal = requests.append
        done = workspace.cli("send", "--endpoint", receiver.url, status=1)
        assert f"Sent {len(receiver.span_ids) - len(requests)} spans" in done.stdout
        assert f"rejected {len(requests)} spans for good: too old" in done.stderr
        assert "Sent 0 spans" in workspace.cli("send", "--endpoint", receiver.url).stdout
    assert sorted(receiver.span_ids) == recorded_ids(workspace)


def grpc_exporter(url):
    return open_exporter("traces", parse_endpoint(url, {}), {})


@pytest.mark.parametrize("code", ["UNAVAILABLE", "RESOURCE_EXHAUSTED"])
def test_the_pause_that_grpc_asks_for_is_kept(code, caplog):
    info, status = RetryInfo(retry_delay={"seconds": 40, "nanos": 5 * 10**8}), Status()
    status.code, status.message = grpc.StatusCode[code].value[0], "no"
    status.details.add().Pack(info)
    answers = [
        ([("grpc-status-details-bin", status.SerializeToString())], 40.5),  # As the collector sends it.
        ([("google.rpc.retryinfo-bin", info.SerializeToString())], 40.5),
        ([("google.rpc.retryinfo-bin", b"\xff")], None),
        ([], None),
    ]
    with grpc_receiver() as receiver:
        exporter, requests = grpc_exporter(receiver.url), []
        receiver.refusal = lambda request: requests.append(request) or code
        for receiver.trailers, pause_s in answers:
            with pytest.raises(Refused, match=code) as refused:
                exporter.export([])
            assert pause_s is None or "(busy)" in str(refused.value)
            assert (refused.value.kind, refused.value.retry_after_s) == ("passing", pause_s)
    assert len(requests) == len(answers) and not caplog.records


def test_a_grpc_endpoint_that_comes_up_is_reached_at_the_next_try(workspace):
    exporter = grpc_exporter(f"grpc://127.0.0.1:{(port := free_port())}")
    with pytest.raises(Refused, match="is the collector running"):
        exporter.export([])
    with grpc_receiver(port=port):
        assert exporter.export([]).rejected == 0


def test_a_header_that_grpc_forbids_is_named_and_not_quoted():
    with grpc_receiver() as receiver:
        otel = {"OTEL_EXPORTER_OTLP_HEADERS": "key=PLANTED%0Avalue"}
        with pytest.raises(
            Refused, match=r"^OTEL_EXPORTER_OTLP_HEADERS holds a character that gRPC forbids$"
        ):
            open_exporter("traces", parse_endpoint(receiver.url, {}), otel).export([])


def test_two_sends_at_once_deliver_once(workspace, receiver):
    run(workspace, "local", jobs=50)
    released, send = threading.Event(), ("otel-wf", "send", "--endpoint", receiver.url)
    receiver.answer = lambda path, body: 200 if not path.endswith("traces") or released.wait(120) else None
    senders = [workspace.start(*send, env={"OTEL_EXPORTER_OTLP_TIMEOUT": 999_000})]
    wait_for(lambda: list(workspace.path.glob(".otel-wf/run/claim-*")), "the first one's claim")
    senders += [workspace.start(*send) for _ in range(2)]
    assert all("waiting for it" in each.stderr.readline() for each in senders[1:])
    released.set()
    for each in senders:
        assert each.communicate() and each.returncode == 0
    assert receiver.span_ids == recorded_ids(workspace)
    assert not list(workspace.path.glob(".otel-wf/run/claim-*"))


def test_the_end_waits_for_an_endpoint_that_hangs_as_long_as_it_is_told_to(workspace, receiver, capsys):
    receiver.answer = lambda path, body: time.sleep(1) or 200  # Longer than the default, which is 0.5 s here.
    run(workspace, receiver.url, OTEL_WF_END_WAIT="2m")
    assert not warnings(capsys) and receiver.span_ids == recorded_ids(workspace)


def test_the_claim_of_a_killed_send_holds_nothing_up(workspace, receiver):
    run(workspace, "local")
    receiver.answer = lambda path, body: None if path.endswith("traces") else 200
    with workspace.start("otel-wf", "send", "--endpoint", receiver.url) as killed:
        wait_for(lambda: list(workspace.path.glob(".otel-wf/run/claim-*")), "its claim")
        killed.kill()
    receiver.answer = lambda path, body: 200
    assert "Sent 14 spans" in workspace.cli("send", "--endpoint", receiver.url).stdout


def test_send_goes_on_when_every_second_request_is_throttled(workspace, receiver):
    run(workspace, "local", jobs=2500)
    answers = itertools.cycle([429, 200])
    receiver.answer = lambda path, body: next(answers)
    workspace.cli("send", "--endpoint", receiver.url)
    assert len(receiver.traces) > 3 and receiver.span_ids == recorded_ids(workspace)
    assert receiver.requests[0][0] == "/v1/metrics"


def test_a_partial_success_is_reported_with_its_reason_and_never_sent_again(workspace, receiver, capsys):
    reply = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "too old"})
    receiver.answer = lambda path, body: (200, {}, reply.SerializeToString())
    run(workspace, receiver.url)
    assert "for good: too old" in warnings(capsys)[0] and receiver.span_ids == recorded_ids(workspace)
    assert "too old" in workspace.cli("send", "--endpoint", receiver.url + "/other", status=1).stderr


def test_an_endpoint_without_metrics_costs_one_line_and_gets_all_spans(workspace, receiver, capsys):
    receiver.answer = lambda path, body: 404 if path.endswith("metrics") else 200
    run(workspace, receiver.url, OTEL_METRIC_EXPORT_INTERVAL="1")
    assert capsys.readouterr().err == "otel-wf: the endpoint takes no metrics, so none were sent\n"
    assert receiver.span_ids == recorded_ids(workspace)


def test_metrics_go_on_after_a_404(workspace, receiver, capsys):
    answers = iter([404])
    receiver.answer = lambda path, body: next(answers, 200) if path.endswith("metrics") else 200
    session = start_session(workspace.path, receiver.url)
    wait_for(lambda: receiver.metrics, "the next metrics")
    session.finish(None)
    assert not capsys.readouterr().err


def test_the_last_metrics_do_not_wait_for_spans_while_that_request_hangs(workspace, receiver):
    receiver.answer = lambda path, body: None if path.endswith("traces") else 200
    run(workspace, receiver.url, OTEL_EXPORTER_OTLP_TIMEOUT="999000")

    def last_status():
        sent = receiver.metrics[-1].resource_metrics[0].scope_metrics[0].metrics
        points = next(each.gauge.data_points for each in sent if each.name == "wf.run.status")
        return [point.attributes[-1].value.string_value for point in points if point.as_double]

    wait_for(lambda: receiver.metrics and last_status() == ["succeeded"], "the last metrics")


def test_a_proxy_does_not_capture_a_loopback_endpoint(workspace, receiver):
    run(workspace, "local")
    proxy = f"http://127.0.0.1:{free_port()}"
    env = {"no_proxy": None, "NO_PROXY": None, "http_proxy": proxy, "https_proxy": proxy, "all_proxy": proxy}
    with grpc_receiver() as other:
        for endpoint in (receiver.url.replace("127.0.0.1", "localhost"), other.url):
            assert "Sent 14 spans" in workspace.cli("send", "--endpoint", endpoint, env=env).stdout


def test_sending_leaves_a_seeded_programs_numbers_alone(workspace, receiver):
    state = random.getstate()
    run(workspace, receiver.url)
    with grpc_receiver() as busy, pytest.raises(Refused):
        busy.refusal = lambda request: "UNAVAILABLE"
        grpc_exporter(busy.url).export([])
    assert receiver.spans and random.getstate() == state


def test_the_standard_settings_apply(workspace, receiver):
    run(
        workspace,
        receiver.url,
        OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc==, x-team = genomics",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_SERVICE_NAME="cactus",
        OTEL_RESOURCE_ATTRIBUTES="site=north%20lab",
        TRACEPARENT=f"00-{'c' * 32}-{'d' * 16}-01",
        TRACESTATE="lims=42",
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
    assert {span.trace_state for span in receiver.spans} == {"lims=42"}
    assert resource["telemetry.sdk.name"] == "opentelemetry"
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
