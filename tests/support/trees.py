"""What must hold of every finished run's spans."""

from collections import Counter

from otel_wf.conventions import attributes as attr

PARENTS = {
    "marker": {"run"},
    "job": {"run"},
    "service": {"run"},
    "queue": {"job"},
    "task": {"job"},
    "transfer": {"task"},
    "subprocess": {"task"},
    "export": {"task"},
    "stage": {"subprocess"},
    "user": {"task", "user"},
}


def assert_whole(recording):
    """Every span is closed, is recorded once, and has its parent and the targets of its links."""
    spans = {span.span_id: span for span in recording.spans()}
    assert Counter(span.span_id for span in recording.recorded()) == Counter(spans.keys())
    assert not list(recording.folder.journals.iterdir())
    for span in spans.values():
        assert span.end_ns is not None and span.end_ns >= span.start_ns, span
        assert span.text(attr.RUN_ID) == recording.info.id
        if span.type != "run" and span.parent_id is None:
            assert "part_of" in [link.type for link in span.links]
        elif span.type != "run":
            assert spans[span.parent_id].type in PARENTS[span.type], span
            assert spans[span.parent_id].trace_id == span.trace_id
        for link in span.links:
            assert spans[link.span_id].trace_id == link.trace_id


def outline(spans, parent=None, depth=0):
    """The tree as indented names, each level sorted, with a ! after those that failed."""
    lines = []
    for span in sorted((s for s in spans if s.parent_id == parent), key=lambda s: (s.name, s.start_ns)):
        if span.type != "stage" and not span.flag(attr.JOB_CLEANUP):
            lines += ["  " * depth + span.name + " !" * span.failed, *outline(spans, span.span_id, depth + 1)]
    return lines


def linked(span, link_type):
    return {link.span_id for link in span.links if link.type == link_type}
