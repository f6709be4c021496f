"""Makes the frames of format 2 from spans, curves and tasks' output. ``format_2`` reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack  # Loading msgspec instead would be a sixth of what each call of `exec` costs.

from otel_wf.base.text import valid_unicode
from otel_wf.conventions import spans as kinds
from otel_wf.recording import frames
from otel_wf.recording.journal import Output
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint


def spans_frame(spans: Sequence[Span], before: frames.Tally = frames.Tally()) -> bytes:  # noqa: B008
    """Encode spans as one frame, whose count is the number of tasks among them."""
    tasks = [span for span in spans if span.type == kinds.TASK]
    entries = [
        (
            s.type,
            s.failed,
            s.span_id,
            (s.trace_id, s.parent_id, s.name, s.start_ns, s.end_ns, s.attributes, s.links, s.events, s.error),
        )
        for s in spans
    ]
    return frames.framed(_encoded(entries), len(tasks), before)


def curves_frame(curves: Mapping[str, Sequence[CurvePoint]]) -> bytes:
    return frames.framed(_encoded(curves))


def outputs_frame(outputs: Sequence[Output]) -> bytes:
    return frames.framed(_encoded({each.task_id: each[1:] for each in outputs}))


def _encoded(value: object) -> bytes:
    try:
        return bytes(msgpack.packb(value))
    except (UnicodeEncodeError, OverflowError, TypeError):
        return bytes(msgpack.packb(_plain(value)))


def _plain(value: Any) -> Any:
    """Make a value encodable: bytes that are not UTF-8 become escapes, and huge numbers text."""
    if isinstance(value, str):
        return valid_unicode(str(value))
    if isinstance(value, Mapping):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(value)
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value
