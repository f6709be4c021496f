import math
import re
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_wf.base.units import GIB, MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, causes, metrics
from otel_wf.delivery.metric_tasks import MOST
from otel_wf.delivery.metrics import MAX_STEPS
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.span import Span, known, new_span_id
from otel_wf.recording.usage import Request, Usage
from tests.support.metrics import metrics_of, request_of
from tests.support.synthetic import synthetic_run

INFO = RunInfo("run-1", "exome", "toil", {attr.SERVICE_NAME: "toil"}, created_ns=time.time_ns())
TRACE = "ab" * 16


def span(
    kind, step="align", *, ago_s=0, seconds=10, open=False, cause=None, more=None, request=None, **usage
):
    end_ns = time.time_ns() - ago_s * NS_PER_S
    attributes = {
        **known({attr.SPAN_TYPE: kind, attr.STEP: step, attr.CAUSE: cause, attr.JOB_SPAN_ID: "0" * 16}),
        **Usage(**usage).attributes(),
        **(request or Request()).attributes(),
        **(more or {}),
    }
    start_ns = end_ns - seconds * NS_PER_S
    return Span(TRACE, new_span_id(), None, step, start_ns, None if open else end_ns, attributes, error=cause)


def fed(*spans):
    run = metrics_of(INFO)
    for each in spans:
        run.add(each)
    return run


class Snapshot:
    def __init__(self, run, *open_spans, status="running", **figures):
        self.request = request_of(run, open_spans, status=status, **figures)
        self.metrics = {each.name: each for each in self.request.resource_metrics[0].scope_metrics[0].metrics}

    def points(self, metric, *values):
        """Each point that has all these label values, with its labels."""
        message = self.metrics.get(metric.name)
        for point in getattr(message, message.WhichOneof("data")).data_points if message else ():
            labels = {pair.key: pair.value.string_value for pair in point.attributes}
            if set(values) <= set(labels.values()):
                yield labels, point

    def values(self, metric, *values):
        return [
            getattr(point, "sum", None) or getattr(point, "as_double", 0)
            for _, point in self.points(metric, *values)
        ]

    def total(self, metric, *values):
        return sum(self.values(metric, *values))

    def counters(self):
        return {
            (metric.name, *labels.values()): point.count if metric.bounds else point.as_double
            for metric in metrics.ALL
            if metric.kind in ("counter", "histogram")
            for labels, point in self.points(metric)
        }


def test_a_run_that_has_done_nothing_sends_every_count_as_zero():
    snapshot = Snapshot(fed())
    for metric in metrics.ALL:
        if metric.kind != "gauge":
            ((labels, _),) = snapshot.points(metric)
            assert labels == {attr.WORKFLOW: "exome", attr.RUN_ID: "run-1"}
            assert snapshot.values(metric) == [0]
    assert snapshot.values(metrics.RUN_STATUS, "running") == [1]


def test_totals_agree_with_the_task_table(tmp_path):
    recording = synthetic_run(tmp_path, 300).recording()
    snapshot, tasks = Snapshot(fed(*recording.spans()), status="succeeded"), recording.tasks()
    assert {task.status for task in tasks} == {"succeeded", "failed"}
    for (step, status), count in Counter((task.step, task.status) for task in tasks).items():
        assert snapshot.total(metrics.TASK_FINISHED, step, status) == count
    for metric, labels, figures in [
        (metrics.CPU_TIME, (), [task.usage.cpu_s for task in tasks]),
        (metrics.IO, ("read",), [task.usage.read_bytes for task in tasks]),
        (metrics.IO, ("write",), [task.usage.written_bytes for task in tasks]),
        (metrics.MEMORY_PEAK, (), [task.usage.peak_memory_bytes for task in tasks]),
        (metrics.TASK_DURATION, (), [task.duration_s for task in tasks]),
        (metrics.QUEUE_DURATION, (), [task.queue_s for task in tasks]),
        (metrics.TASK_FAILURES, (), [task.status == "failed" for task in tasks]),
    ]:
        assert 0 < snapshot.total(metric, *labels) == pytest.approx(sum(filter(None, figures))), metric.name


def test_what_was_not_measured_has_no_series():
    snapshot = Snapshot(
        fed(span("task", request=Request(cores=4, memory_bytes=GIB))), span("task", open=True)
    )
    assert snapshot.total(metrics.TASK_FINISHED, "align") == 1
    for metric in metrics.CPU_TIME, metrics.IO, metrics.MEMORY_PEAK, metrics.MEMORY_USAGE, metrics.CPU_SIZING:
        assert snapshot.values(metric, "align") == []


def test_requested_and_used_cover_the_same_tasks():
    request = Request(cores=4, memory_bytes=8 * GIB)
    measured = {"cpu_s": 10, "peak_memory_bytes": 2 * GIB}
    snapshot = Snapshot(
        fed(
            span("task", request=request, **measured), span("task", request=request), span("task", **measured)
        )
    )
    assert [snapshot.total(metrics.CPU_SIZING, side) for side in ("requested", "used")] == [40, 10]
    assert [snapshot.total(metrics.MEMORY_SIZING, side) / GIB for side in ("requested", "used")] == [80, 20]


def test_histograms_tell_days_from_hours_and_point_at_the_longest_task():
    longest = span("task", seconds=5 * 86400)
    snapshot = Snapshot(fed(span("task", seconds=3600), longest, span("task", seconds=3601)))
    ((_, point),) = snapshot.points(metrics.TASK_DURATION, "align")
    filled = [
        bound for bound, count in zip(point.explicit_bounds, point.bucket_counts, strict=False) if count
    ]
    assert filled == [3600, 7200, 7 * 86400]
    assert [exemplar.span_id.hex() for exemplar in point.exemplars] == [longest.span_id]


def test_a_running_task_counts_once_and_its_counters_never_go_down():
    run = fed()
    seen = [
        Snapshot(run, span("task", open=True, cpu_s=cpu_s)).total(metrics.CPU_TIME) for cpu_s in (3, 7, 6)
    ]
    seen.append(Snapshot(run).total(metrics.CPU_TIME))  # It has ended, and its job has not.
    run.add(span("task", cpu_s=9))
    assert [*seen, Snapshot(run).total(metrics.CPU_TIME)] == [3, 7, 7, 7, 9]


def test_levels_follow_open_work_and_return_to_zero():
    open_spans = [
        span("job", open=True, seconds=500, more={attr.BATCH_PARTITION_REQUESTED: "gpu"}),
        span("job", open=True, more={attr.QUEUE_DURATION: 1.0}),
        span("task", open=True, last_memory_bytes=100),
        span("task", open=True, last_memory_bytes=50),
    ]
    run = fed()
    live, ended = Snapshot(run, *open_spans), Snapshot(run, *open_spans, status="failed")
    assert live.values(metrics.JOB_ACTIVE, "queued", "gpu") == [1]
    assert live.values(metrics.JOB_ACTIVE, "running", metrics.NONE) == [1]
    assert live.total(metrics.QUEUE_WAIT) >= 500
    assert live.values(metrics.MEMORY_USAGE, "align") == [150]
    for metric in metrics.JOB_ACTIVE, metrics.QUEUE_WAIT, metrics.MEMORY_USAGE:
        assert set(ended.values(metric, "align")) == {0}


@pytest.mark.parametrize(
    ("how", "shares"),
    [({}, [0.95]), ({"ago_s": 3600}, []), ({"more": {attr.INTERNAL: True}}, []), ({"cause": "crash"}, [])],
)
def test_memory_near_the_request_is_told_of_a_task_that_no_snapshot_saw_running(how, shares):
    run = fed(span("task", request=Request(memory_bytes=100), peak_memory_bytes=95, **how))
    assert Snapshot(run).values(metrics.MEMORY_UTILIZATION, "align") == shares
    assert Snapshot(run).total(metrics.MEMORY_UTILIZATION) == 0


def test_failures_alike_share_a_series_that_leads_to_the_first():
    def crash(incident):
        more = {
            attr.FAILED_PROGRAM: "bwa",
            attr.INCIDENT_ID: incident,
            attr.INCIDENT_REPLAY: f"go {incident}",
        }
        return span("subprocess", cause="crash", more=more)

    snapshot = Snapshot(fed(crash("i1"), crash("i2")))
    assert snapshot.values(metrics.SUBPROCESS_FAILURES, "align", "bwa", "crash") == [2]
    ((labels, _),) = snapshot.points(metrics.FAILURE_LATEST)
    assert (labels[attr.INCIDENT_REPLAY], labels[metrics.TRACE_ID]) == ("go i1", TRACE)


def test_a_replay_command_that_does_not_fit_is_replaced_and_not_cut():
    more = {attr.INCIDENT_ID: "i1", attr.INCIDENT_REPLAY: "otel-wf replay " + "/deep" * 200}
    snapshot = Snapshot(fed(span("subprocess", cause="crash", more=more)))
    assert len(snapshot.values(metrics.FAILURE_LATEST, "otel-wf replay i1")) == 1


def test_handled_and_secondary_failures_raise_nothing():
    snapshot = Snapshot(
        fed(
            span("subprocess", cause="exit_status", more={attr.HANDLED: True}),
            span("subprocess", cause="killed", more={attr.SECONDARY: True}),
            span("task", cause="killed", more={attr.SECONDARY: True}),
        )
    )
    assert snapshot.values(metrics.FAILURE_LATEST) == []
    assert snapshot.total(metrics.SUBPROCESS_FAILURES) == snapshot.total(metrics.NODE_FAILURES) == 0
    assert snapshot.total(metrics.TASK_FAILURES) == 1  # It is a failed row of `otel-wf tasks` all the same.


def test_an_old_failure_keeps_its_time_and_an_untimed_one_has_none():
    old = span("task", "old", cause="crash", ago_s=86400)
    snapshot = Snapshot(fed(old, span("task", "imported", cause="crash", more={attr.UNTIMED: True})))
    assert snapshot.values(metrics.FAILURE_LATEST, "old") == [old.end_ns / NS_PER_S]
    assert snapshot.values(metrics.FAILURE_LATEST, "imported") == [0]


def test_a_failure_whose_span_was_held_back_counts_from_its_arrival():
    run = fed()
    failure = span("subprocess", cause="crash")
    time.sleep(0.01)
    arrived_s = time.time()
    run.add(failure)
    assert Snapshot(run).total(metrics.FAILURE_LATEST) >= arrived_s


def news_of(run):
    """How old the alert's sample is, and where it leads."""
    ((labels, point),) = Snapshot(run).points(metrics.FAILURE_LATEST)
    return round((time.time() - point.as_double) / 3600), labels[attr.INCIDENT_ID]


def crash(incident, hours_ago):
    return span("subprocess", cause="crash", ago_s=hours_ago * 3600, more={attr.INCIDENT_ID: incident})


def test_a_failure_of_a_watched_run_is_news_until_it_has_been_delivered():
    run = metrics_of(INFO, alerted={})
    run.add(crash("i1", 30))
    assert news_of(run) == (0, "i1")
    snapshot = run.snapshot([], status="failed")
    assert run.note_delivered(snapshot) and not run.note_delivered(snapshot)
    later = metrics_of(INFO, alerted=snapshot.failure_counts)
    later.add(crash("i1", 30))
    assert news_of(later) == (30, "i1")
    later.add(crash("i2", 2))
    assert news_of(later) == (0, "i2")


def test_an_alert_leads_to_the_failure_that_raised_it():
    run = fed(crash("monday", 48), crash("today", 0), crash("and_the_next", 0))
    assert news_of(run) == (0, "today")
    run.add(span("marker"))
    run.add(crash("after_the_restart", 0))
    assert news_of(run) == (0, "after_the_restart")


def test_every_failed_and_record_task_is_listed_when_the_first_places_are_taken():
    ordinary = [span("task", peak_memory_bytes=100) for _ in range(2 * MOST["first"])]
    large, failed = span("task", peak_memory_bytes=200), span("task", cause="crash")
    listed = [
        labels[attr.TASK_ID]
        for labels, _ in Snapshot(fed(*ordinary, large, failed)).points(metrics.LISTED_END)
    ]
    assert listed == [each.span_id for each in (*ordinary[: MOST["first"]], large, failed)]


def test_a_job_is_a_row_only_if_it_stands_in_for_a_task():
    lost = span("job", cause="node_lost", more={attr.JOB_STANDS_IN: True, attr.BATCH_NODE: "n7"})
    snapshot = Snapshot(fed(lost, span("job", cause="crash"), span("task", cause="crash")))
    assert snapshot.total(metrics.JOB_FAILURES) == snapshot.total(metrics.TASK_FINISHED, "failed") == 2
    assert snapshot.values(metrics.NODE_FAILURES, "n7", "node_lost") == [1]


def test_a_restart_arrives_at_the_same_counters_with_more_steps_than_names():
    steps = [f"step-{number}" for number in range(3 * MAX_STEPS)]
    live = fed()
    Snapshot(live, *(span("job", step, open=True) for step in reversed(steps)))
    finished = [span("task", step, cpu_s=1) for step in steps]
    for number, each in enumerate(finished):
        if number == MAX_STEPS - 10:
            Snapshot(live, span("task", steps[-1], open=True, cpu_s=0.5))
        live.add(each)
    assert Snapshot(live).counters() == Snapshot(fed(*finished)).counters()


def spans_with_new_names(numbers):
    all_causes = [value for name, value in vars(causes).items() if name.isupper() and isinstance(value, str)]
    for number in numbers:
        name = "é" * 200 + str(number)
        labels = attr.FAILED_PROGRAM, attr.BATCH_PARTITION, attr.BATCH_NODE, attr.INCIDENT_ID
        more = {**dict.fromkeys(labels, name), attr.INCIDENT_REPLAY: "r" * 300, attr.QUEUE_DURATION: 1}
        request = Request(cores=1, memory_bytes=GIB, accelerators=name)
        usage = {"cpu_s": 1, "peak_memory_bytes": 1, "read_bytes": 1, "written_bytes": 1, "gpu_percent": 1}
        cause = all_causes[number % len(all_causes)]
        for kind in "subprocess", "task", "job":
            yield span(kind, name, cause=cause, more=more, request=request, **usage)


def test_ten_thousand_long_names_fit_one_grpc_message_and_lose_no_count():
    run = metrics_of(RunInfo("r" * 200, "w" * 200, "toil"))
    for each in spans_with_new_names(range(10_000)):
        run.add(each)
    snapshot = Snapshot(run, *(span("job", "é" * 200 + str(number), open=True) for number in range(10_000)))
    assert snapshot.request.ByteSize() < 4 * MIB
    for metric in (
        metrics.TASK_FINISHED,
        metrics.CPU_TIME,
        metrics.JOB_ACTIVE,
        metrics.JOB_FAILURES,
        metrics.SUBPROCESS_FAILURES,
        metrics.NODE_FAILURES,
    ):
        assert snapshot.total(metric) == 10_000, metric.name
    assert len(snapshot.values(metrics.CPU_TIME)) == MAX_STEPS + 2  # With (other) and the run's own.
    assert snapshot.values(metrics.FAILURE_LATEST, metrics.OTHER, "task", "node_lost")


def test_the_causes_of_an_imported_table_are_any_text_and_make_few_series():
    spans = (span(kind, cause=f"error_{n}") for n in range(1000) for kind in ("task", "job"))
    snapshot = Snapshot(fed(*spans))
    for metric in (metrics.TASK_FAILURES, metrics.JOB_FAILURES, metrics.NODE_FAILURES):
        assert snapshot.total(metric) == 1000 and len(snapshot.values(metric)) < 40
    assert len(snapshot.values(metrics.FAILURE_LATEST)) < 40


def test_memory_stays_flat():
    run = fed()
    tracemalloc.start()
    try:
        held_bytes = []
        for first in (0, 1200):
            for each in spans_with_new_names(range(first, first + 1200)):
                run.add(each)
            held_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held_bytes[1] < 1.1 * held_bytes[0]


@settings(max_examples=50)
@given(st.text(st.characters(), max_size=300) | st.sampled_from(["\udcff", "a\nb", "\x1b[2J"]), st.floats())
def test_any_name_and_figure_can_be_sent(name, figure):
    run = metrics_of(RunInfo("r", name, "toil", {name: name}))
    run.add(span("task", name, cause=name or "crash", cpu_s=figure, more={attr.INCIDENT_ID: name}))
    snapshot = Snapshot(run)
    assert ExportMetricsServiceRequest.FromString(snapshot.request.SerializeToString()) == snapshot.request
    assert 0 <= snapshot.total(metrics.CPU_TIME) < math.inf
    for labels, _ in snapshot.points(metrics.FAILURE_LATEST):
        assert not re.search("[\x00-\x1f]", "".join(labels.values()))


def test_two_snapshots_never_share_a_millisecond(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 5 * NS_PER_S)
    run = fed()
    stamps = [next(Snapshot(run).points(metrics.RUN_STATUS))[1].time_unix_nano // 10**6 for _ in range(2)]
    assert stamps[0] < stamps[1]


def test_a_late_send_gives_the_duration_that_the_run_had():
    snapshot = Snapshot(fed(span("run", ago_s=86400, seconds=600)), status="succeeded")
    assert snapshot.values(metrics.RUN_DURATION) == [600]


def test_a_histogram_is_cumulative_and_leads_to_a_task():
    task = span("task")
    sent = Snapshot(fed(task)).request.resource_metrics[0].scope_metrics[0].metrics
    (histogram,) = (each.histogram for each in sent if each.name == "wf.task.duration")
    point = histogram.data_points[-1]
    assert (histogram.aggregation_temporality, point.count) == (2, 1)
    assert (point.exemplars[0].trace_id.hex(), point.exemplars[0].span_id.hex()) == (TRACE, task.span_id)


def test_the_reference_lists_every_metric():
    reference = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"^\| `(wf\.\S+)` \| (?:counter|histogram|gauge) ", reference, re.M)) == {
        metric.name for metric in metrics.ALL
    }
