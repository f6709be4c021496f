"""Appends finished spans, curves and output to a recording, as frames that ``format_2`` reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgpack  # Loading msgspec instead would be a sixth of what each call of `exec` costs.

from otel_wf.base.text import valid_unicode
from otel_wf.conventions import spans as kinds
from otel_wf.recording import folder as layout, frames
from otel_wf.recording.files import append, replace_file
from otel_wf.recording.journal import Output
from otel_wf.recording.selection import is_notable
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint, thinned

_CLOSING = "closed"
_APART_FROM = 40
_MOST_A_FRAME = 500  # That many are lost to one damaged byte. More would hardly be smaller.
_Item = TypeVar("_Item")


class RecordingWriter:
    def __init__(self, folder: layout.RunFolder, writer_id: str | None = None) -> None:
        self.folder = folder
        self.id = writer_id or layout.new_writer_id()
        self._has_written = False

    def add_spans(self, spans: Iterable[Span], written: list[Span] | None = None) -> None:
        """Record spans. ``written`` gains each that is safe, so a caller can go on after a full disk."""
        for batch in _batches(spans):
            parts: dict[tuple[str, bool], list[Span]] = {}
            for span in batch:
                name = self.id if is_notable(span) else f"{self.id}-{layout.ROUTINE}"
                # Most readers want only tasks. Among few spans, that is not worth the room of another frame.
                is_apart = span.type == kinds.TASK and len(batch) >= _APART_FROM
                parts.setdefault((name, is_apart), []).append(span)
            for (name, _), part in parts.items():
                path = self._file(layout.SPANS, name)
                append(path, spans_frame(part, frames.tally(path)), as_lines=False)
                if written is not None:
                    written += part

    def add_corrections(self, spans: Sequence[Span]) -> None:
        if spans:
            append(self._file(layout.CORRECTIONS, self.id), spans_frame(spans), as_lines=False)

    def next_closing(self) -> int:
        return len(self.folder.records(f"{layout.SPANS}-{_CLOSING}"))

    def add_closing(self, number: int, spans: Sequence[Span]) -> bool:
        """Record a closing, or give False if another writer was first. Taking a name needs no lock."""
        path = self._file(layout.SPANS, f"{_CLOSING}-{number:06}")
        return replace_file(path, b"".join(map(spans_frame, _batches(spans))), only_if_new=True)

    def add_curves(self, curves: Mapping[str, Sequence[CurvePoint]]) -> None:
        self._add_by_task(layout.CURVES, ((task_id, thinned(points)) for task_id, points in curves.items()))

    def add_outputs(self, outputs: Iterable[Output]) -> None:
        self._add_by_task(layout.OUTPUTS, ((each.task_id, each[1:]) for each in outputs))

    def _add_by_task(self, kind: str, entries: Iterable[tuple[str, object]]) -> None:
        for batch in _batches(entries):
            append(self._file(kind, self.id), frames.framed(_encoded(dict(batch))), as_lines=False)

    def _file(self, kind: str, name: str) -> Path:
        if not self._has_written:
            self.folder.raise_format()
            self._has_written = True
        return self.folder.file(kind, name, layout.FRAMES_SUFFIX)


def spans_frame(spans: Sequence[Span], before: frames.Tally = frames.Tally()) -> bytes:  # noqa: B008
    """Encode spans as one frame, whose count is the number of tasks among them."""
    entries = [(span.type, span.failed, span.span_id, (span.trace_id, *span[2:])) for span in spans]
    return frames.framed(_encoded(entries), sum(kind == kinds.TASK for kind, *_ in entries), before)


def _batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    waiting = iter(items)
    while batch := list(islice(waiting, _MOST_A_FRAME)):
        yield batch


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
