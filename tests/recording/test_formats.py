"""Properties of the journal, the recording's frames and curves."""

import math

from hypothesis import given, strategies as st

from otel_wf.recording import frames, journal
from otel_wf.recording.files import append
from otel_wf.recording.folder import RunInfo, create_run
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.reader import Recording
from otel_wf.recording.selection import Selection
from otel_wf.recording.span import Event, Link, Span
from otel_wf.recording.stored import read_spans, spans_in
from otel_wf.recording.usage import MOST_POINTS, CurvePoint, thinned
from otel_wf.recording.writer import RecordingWriter, spans_frame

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


@given(st.lists(spans(st.text(max_size=12), tuple), min_size=1, max_size=4), st.data())
def test_the_recording_keeps_any_span_and_can_be_read_from_any_of_them(tmp_path_factory, written, data):
    path = tmp_path_factory.mktemp("frames") / "spans-1.rec"
    path.write_bytes(spans_frame(written[:2]) + spans_frame(written[2:]))
    placed = [each for each in read_spans(path, Selection()) if each[2]]
    first = data.draw(st.integers(0, len(written) - 1))
    assert list(spans_in(path, Selection(), placed[first][0])) == written[first:]
    assert list(spans_in(path, Selection(), placed[first][1])) == written[first + 1 :]


def test_what_messagepack_lacks_becomes_text(tmp_path):
    odd = Span("a" * 32, "b" * 16, None, "caf\udce9", 1, 2, {"large": 2**70, "names": ["\udcff"]})
    (path := tmp_path / "spans-1.rec").write_bytes(spans_frame([odd]))
    (read,) = spans_in(path, Selection())
    assert (read.name, read.attributes) == ("caf\\xe9", {"large": str(2**70), "names": ("\\xff",)})


@given(st.data())
def test_damage_costs_only_its_frame_and_the_tally_goes_on_after_a_torn_one(tmp_path_factory, data):
    folder = create_run(tmp_path_factory.mktemp("runs"), RunInfo("r", "flow", "test"))
    writer, damaged = RecordingWriter(folder), []
    tasks = [Span("a" * 32, f"{n:016x}", None, "t", 1, 2, {"wf.span.type": "task"}) for n in range(4)]
    writer.add_spans(tasks[:1]), writer.add_spans(tasks[1:2])
    (path,) = folder.records("spans")
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(next(frames.backwards(path)).start + 1, len(content) - 1))
    content[at] ^= 1
    path.write_bytes(content[: data.draw(st.sampled_from([at, None]))])
    writer.add_spans(tasks[2:])
    assert list(spans_in(path, Selection(), 0, lambda *place: damaged.append(place))) == [
        tasks[0],
        *tasks[2:],
    ]
    assert len(damaged) == 1 and Recording(folder).succeeded_tasks() == 3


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
