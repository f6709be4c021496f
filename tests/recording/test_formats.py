"""Properties of the journal, the recording's lines and curves."""

import base64
import json
import math
from pathlib import Path

from google.protobuf import json_format
from hypothesis import given, strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_wf.delivery.sdk_records import readable_spans, sdk_resource
from otel_wf.recording import journal, otlp_decoding, otlp_json
from otel_wf.recording.curve import MOST_POINTS, thinned
from otel_wf.recording.files import append
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.span import Event, Link, Span
from otel_wf.recording.usage import CurvePoint

names = st.binary(max_size=12).map(lambda raw: raw.decode(errors="surrogateescape"))
times = st.integers(1, 2**62)


def ids(size):
    return st.binary(min_size=size, max_size=size).map(bytes.hex)


def spans(text, lists=list):
    values = (
        text
        | st.booleans()
        | st.integers(-(2**62), 2**62)
        | st.floats(allow_nan=False)
        | st.lists(text).map(lists)
    )
    attributes = st.dictionaries(text, values, max_size=4)
    links = st.lists(st.builds(Link, ids(16), ids(8), text), max_size=2).map(tuple)
    events = st.lists(st.builds(Event, text, times, attributes), max_size=2).map(tuple)
    return st.builds(
        Span,
        ids(16),
        ids(8),
        st.none() | ids(8),
        text,
        times,
        times,
        attributes,
        links,
        events,
        st.none() | text,
    )


@given(spans(names))
def test_a_journal_keeps_any_span_exactly(span):
    assert journal.decode(journal.encode(journal.Final(span), 5)) == (5, journal.Final(span))


@given(spans(names), st.data())
def test_a_changed_journal_line_is_never_believed(span, data):
    line = bytearray(journal.encode(journal.Final(span), 5))
    line[data.draw(st.integers(9, len(line) - 2))] ^= data.draw(st.integers(1, 255))
    assert journal.decode(bytes(line)) is None


@given(st.lists(spans(names), min_size=1, max_size=3, unique_by=lambda span: span.span_id), st.data())
def test_order_repeats_and_torn_lines_do_not_change_what_a_journal_says(tmp_path_factory, ended, data):
    lines = [journal.encode(kind(span), 5) for span in ended for kind in (journal.Draft, journal.Final)]
    state = JournalState(tmp_path_factory.mktemp("journal") / "a.journal")
    for piece in data.draw(st.permutations([*lines, *lines[:2], lines[0][:20]])):
        append(state.path, piece)
        state.read()
    assert state.finals == {span.span_id: span for span in ended} and not state.drafts()


@given(spans(st.text(max_size=12) | st.just('"status":{"code":2'), tuple))
def test_the_recording_keeps_any_span_and_text_cannot_fake_a_mark(span):
    line = otlp_json.encode_line(span, {})
    assert otlp_decoding.decode_line(line) == span
    assert (otlp_json.FAILED_MARK in line, otlp_json.span_id_of(line)) == (span.failed, span.span_id)


@given(spans(names))
def test_a_recorded_line_is_the_otlp_that_is_sent(span):
    fields = json.loads(otlp_json.encode_line(span, {"service.name": "toil"}))
    body = fields["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    for holder in (body, *body.get("links", ())):  # OTLP JSON has hex where protobuf's JSON has base64.
        for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
            holder[key] = base64.b64encode(bytes.fromhex(holder[key])).decode()
    parsed = json_format.ParseDict(fields, ExportTraceServiceRequest())
    read = [otlp_decoding.decode_line(otlp_json.encode_line(span, {}))]
    request = encode_spans(readable_spans(read, sdk_resource({}), RunFolder(Path("/none")), send_text=True))
    (sent,), (written,) = (each.resource_spans[0].scope_spans[0].spans for each in (request, parsed))
    for each in (sent, *sent.links):
        each.ClearField("flags")
    written.status.SetInParent()
    assert written == sent


def test_a_five_day_curve_stays_bounded_and_keeps_its_peaks(tmp_path):
    points = [CurvePoint(60.0 * n, int(1000 + 500 * math.sin(n)), None, n, 0, 0) for n in range(7200)]
    points[1234] = points[1234]._replace(memory_bytes=10**9, disk_bytes=7)
    state = JournalState(tmp_path / "a.journal")
    append(state.path, b"".join(journal.encode(journal.UsageSoFar("task", {}, (point,))) for point in points))
    assert len(state.read().curves["task"]) <= 2 * MOST_POINTS
    curve = thinned(state.curves["task"])
    peak = max(curve, key=lambda point: point.memory_bytes)
    assert MOST_POINTS / 2 < len(curve) <= MOST_POINTS and curve[-1].cpu_s == 7199
    assert (peak.memory_bytes, peak.disk_bytes) == (10**9, 7) and abs(peak.elapsed_s - 60 * 1234) < 3600
