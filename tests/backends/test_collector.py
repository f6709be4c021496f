"""The collector on its own, fed made-up runs: its queues, and what only a cluster would report."""

import re
import time

import pytest
import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_wf.conventions import attributes as attr, metrics
from otel_wf.delivery.sdk_records import readable_spans, sdk_resource
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.span import Span
from tests.backends.dashboards import Viewer
from tests.backends.stack import CONFIG, running_stack
from tests.support.metrics import metrics_of, request_of
from tests.support.synthetic import synthetic_run
from tests.support.workspace import wait_for


def post(stack, signal, message):
    headers, url = {"Content-Type": "application/x-protobuf"}, f"{stack.url('http')}/v1/{signal}"
    requests.post(url, message.SerializeToString(), headers=headers, timeout=60).raise_for_status()


def encoded(span, recording):
    resource = sdk_resource(recording.info.resource)
    return encode_spans(readable_spans([span], resource, recording.folder, send_text=True))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return synthetic_run(tmp_path_factory.mktemp("runs"), 40).recording()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, recording):
    """The collector took spans while Jaeger was down and was killed; then metrics while Prometheus was."""
    with running_stack(tmp_path_factory.mktemp("stack"), "collector") as stack:
        run = metrics_of(recording.info)
        for span in recording.spans():
            if span.text(attr.STEP) == "align":
                span = span.with_attributes({attr.REQUEST_ACCELERATORS: "gpu:1", attr.GPU_UTILIZATION: 25.0})
            run.add(span.with_attributes({attr.INCIDENT_ID: "i1"}))
            post(stack, "traces", encoded(span, recording))
        stack.stop("collector", kill=True)
        stack.start("jaeger", "collector")
        post(stack, "metrics", request_of(run, status="succeeded"))
        stack.start("prometheus")
        yield stack


def test_spans_outlive_a_killed_collector_and_a_restart_of_jaeger(stack, recording):
    arrived = stack.wait_for_trace(recording)
    stack.stop("jaeger")
    stack.start("jaeger")
    assert stack.wait_for_trace(recording).keys() == arrived.keys()


def test_a_search_in_jaeger_reaches_the_start_of_a_long_run(stack, recording):
    old = Span(
        "cd" * 16,
        "cd" * 8,
        None,
        "start old",
        time.time_ns() - 6 * 86400 * 10**9,
        time.time_ns() - 6 * 86400 * 10**9,
        attributes={attr.RUN_ID: "old"},
    )
    post(stack, "traces", encoded(old, recording))
    page = requests.get(stack.url("jaeger"), timeout=60).text
    days = int(re.search(r'"maxLookback": ?\{[^}]*"value": ?"(\d+)d"', page)[1])
    search = {
        "service": "toil",
        "tags": '{"wf.run.id": "old"}',
        "start": round((time.time() - days * 86400) * 1e6),
    }
    found = wait_for(
        lambda: requests.get(stack.url("jaeger") + "/api/traces", search, timeout=60).json()["data"], "it"
    )
    assert found[0]["traceID"] == old.trace_id


def test_a_runs_last_metrics_wait_for_prometheus(stack, recording):
    stack.wait_for_end(recording.info.id)
    assert Viewer(stack).number("runs", "Tasks succeeded") == recording.succeeded_tasks()


def test_a_write_that_prometheus_refuses_is_counted_and_holds_nothing_up(stack, recording):
    stack.wait_for_end(recording.info.id)
    ancient = request_of(metrics_of(RunInfo("ancient", "w", "toil")), status="failed")
    ancient.resource_metrics[0].scope_metrics[0].metrics[0].gauge.data_points[0].time_unix_nano = 10**18
    post(stack, "metrics", ancient)
    post(
        stack,
        "metrics",
        request_of(metrics_of(RunInfo("next", "w", "toil")), status="failed"),
    )
    stack.wait_for_end("next")
    wait_for(lambda: stack.query("wf:collector_dropped:sum > 0"), "the refusal to be counted")


def test_the_cluster_dashboard_shows_partitions_and_accelerators(stack, recording):
    stack.wait_for_end(recording.info.id)
    viewer, tasks = Viewer(stack), recording.tasks()
    partitions = {row["Partition"] for row in viewer.table("cluster", "Partitions")}
    assert len(partitions) > 1 and partitions == {task.partition or metrics.NONE for task in tasks}
    held_s = sum(task.duration_s for task in tasks if task.step == "align")
    assert sum(row["Held"] for row in viewer.table("cluster", "Accelerators held")) == pytest.approx(held_s)
    assert sum(row["Busy"] for row in viewer.table("cluster", "GPUs busy")) == pytest.approx(held_s / 4)


def test_every_name_in_the_alert_rules_is_one_that_prometheus_has(stack, recording):
    stack.wait_for_end(recording.info.id)
    wait_for(lambda: stack.query("otelcol_exporter_queue_size"), "a scrape of the collector")
    rules = (CONFIG / "alerts.yml").read_text()
    known = {*stack.api("label/__name__/values"), *stack.api("labels")}
    assert set(re.findall(r"\bwf_\w+", rules)) - known == set()
