"""Appends finished spans and curves to a recording."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from otel_wf.conventions import spans as kinds
from otel_wf.recording import frames
from otel_wf.recording.curve import thinned
from otel_wf.recording.files import append, replace_file
from otel_wf.recording.folder import (
    CORRECTIONS,
    CURVES,
    FRAMES_SUFFIX,
    OUTPUTS,
    ROUTINE,
    SPANS,
    RunFolder,
    new_writer_id,
)
from otel_wf.recording.format_2_frames import curves_frame, outputs_frame, spans_frame
from otel_wf.recording.journal import Output
from otel_wf.recording.selection import is_notable
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint

_CLOSING = "closed"
_APART_FROM = 40
_MOST_A_FRAME = 500  # That many are lost to one damaged byte. More would hardly be smaller.


class RecordingWriter:
    def __init__(self, folder: RunFolder, writer_id: str | None = None) -> None:
        self.folder = folder
        self.id = writer_id or new_writer_id()
        self._has_written = False

    def add_spans(self, spans: Iterable[Span], written: list[Span] | None = None) -> None:
        """Record spans. ``written`` gains each that is safe, so a caller can go on after a full disk."""
        waiting = iter(spans)
        while batch := list(islice(waiting, _MOST_A_FRAME)):
            parts: dict[tuple[str, bool], list[Span]] = {}
            for span in batch:
                # Most readers want only tasks. Among few spans, that is not worth the room of another frame.
                is_apart = span.type == kinds.TASK and len(batch) >= _APART_FROM
                parts.setdefault(
                    (self.id if is_notable(span) else f"{self.id}-{ROUTINE}", is_apart), []
                ).append(span)
            for (name, _), part in parts.items():
                path = self._file(SPANS, name)
                append(path, spans_frame(part, frames.tally(path)), as_lines=False)
                if written is not None:
                    written += part

    def add_corrections(self, spans: Sequence[Span]) -> None:
        if spans:
            append(self._file(CORRECTIONS, self.id), spans_frame(spans), as_lines=False)

    def next_closing(self) -> int:
        return len(self.folder.records(f"{SPANS}-{_CLOSING}"))

    def add_closing(self, number: int, spans: Sequence[Span]) -> bool:
        """Record a closing, or give False if another writer was first. Taking a name needs no lock."""
        parts = (spans[first : first + _MOST_A_FRAME] for first in range(0, len(spans), _MOST_A_FRAME))
        path = self._file(SPANS, f"{_CLOSING}-{number:06}")
        return replace_file(path, b"".join(map(spans_frame, parts)), only_if_new=True)

    def add_curves(self, curves: Mapping[str, Sequence[CurvePoint]]) -> None:
        waiting = ((task_id, thinned(points)) for task_id, points in curves.items())
        while batch := dict(islice(waiting, _MOST_A_FRAME)):
            append(self._file(CURVES, self.id), curves_frame(batch), as_lines=False)

    def add_outputs(self, outputs: Iterable[Output]) -> None:
        waiting = iter(outputs)
        while batch := list(islice(waiting, _MOST_A_FRAME)):
            append(self._file(OUTPUTS, self.id), outputs_frame(batch), as_lines=False)

    def _file(self, kind: str, name: str) -> Path:
        if not self._has_written:
            self.folder.raise_format()
            self._has_written = True
        return self.folder.file(kind, name, FRAMES_SUFFIX)
