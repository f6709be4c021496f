"""Reads spans, curves and tasks' output from frames. docs/architecture.md describes the format."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from otel_wf.conventions import spans as kinds
from otel_wf.recording import frames
from otel_wf.recording.journal import Output
from otel_wf.recording.selection import Selection, StoredSpan
from otel_wf.recording.span import Event, Link, Scalar, Span
from otel_wf.recording.usage import CurvePoint

_PackedAttributes = dict[str, Scalar | tuple[Scalar, ...]]
_Events = tuple[tuple[str, int, _PackedAttributes], ...]
_Body = tuple[str, str | None, str, int, int, _PackedAttributes, tuple[Link, ...], _Events, str | None]
# Links are most of a job that gathers a scatter, and few readers want them.
_BodyButLinks = tuple[str, str | None, str, int, int, _PackedAttributes, msgspec.Raw, _Events, str | None]
# What readers choose by stands before each body, which is parsed only if it is chosen.
_decode_heads = msgspec.msgpack.Decoder(list[tuple[str, bool, str, msgspec.Raw]]).decode
_decode_body = msgspec.msgpack.Decoder(_Body).decode
_decode_but_links = msgspec.msgpack.Decoder(_BodyButLinks).decode
_decode_by_task = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode
_decode_points = msgspec.msgpack.Decoder(list[tuple[Any, ...]]).decode


def read_outputs(path: Path, task_ids: Collection[str], damaged: frames.Damaged) -> Iterator[Output]:
    for _, content in frames.contents(path, 0, damaged):
        for task_id, raw in _decode_by_task(content).items():
            if task_id in task_ids:
                yield Output(task_id, *msgspec.msgpack.decode(raw))


def read_spans(path: Path, wanted: Selection, offset: int, damaged: frames.Damaged) -> Iterator[StoredSpan]:
    """Read spans with their places: the frame's offset plus the span's number in it, which is unique."""
    types, ids, failed_only, words = wanted.types, wanted.ids, wanted.failed_only, wanted.words
    only_tasks = list(types) == [kinds.TASK]
    decode: Any = _decode_body if wanted.links else _decode_but_links
    for frame, content in frames.contents(path, offset, damaged, counted_only=only_tasks):
        heads = _decode_heads(content) if not words or any(word in content for word in words) else []
        last = frame.start + len(heads) - 1
        for place, (kind, failed, span_id, raw) in enumerate(heads, frame.start):
            if (types and kind not in types) or (failed_only and not failed) or place < offset:
                continue
            if ids is None or span_id in ids:
                trace_id, parent_id, name, start_ns, end_ns, attributes, links, events, error = decode(raw)
                links = links if wanted.links else ()
                happened = tuple(map(Event._make, events)) if events else ()
                span = Span(
                    trace_id, span_id, parent_id, name, start_ns, end_ns, attributes, links, happened, error
                )
                yield place, frame.end if place == last else place + 1, span
        yield frame.end, frame.end, None


def read_curves(
    path: Path, task_ids: Collection[str] | None, damaged: frames.Damaged
) -> Iterator[tuple[str, list[CurvePoint]]]:
    for _, content in frames.contents(path, 0, damaged):
        for task_id, raw in _decode_by_task(content).items():
            if task_ids is None or task_id in task_ids:
                yield task_id, list(map(CurvePoint._make, _decode_points(raw)))
