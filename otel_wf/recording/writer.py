"""Appends finished spans and curves to a recording."""

import json
from collections.abc import Iterable, Mapping, Sequence

from otel_wf.recording.curve import thinned
from otel_wf.recording.files import append, replace_file
from otel_wf.recording.folder import RunFolder, new_writer_id
from otel_wf.recording.otlp_json import encode_line
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint

SPANS = "spans"
# A worker's own end of a span that had been closed on its behalf. Readers prefer it. It is not sent,
# because a back end would show the span twice.
CORRECTIONS = "corrections"
_CLOSING = "closed"
CURVES = "curves"


class RecordingWriter:
    def __init__(self, folder: RunFolder, writer_id: str | None = None) -> None:
        self.folder = folder
        self.id = writer_id or new_writer_id()
        self._resource = folder.info().resource

    def add_spans(self, spans: Iterable[Span], kind: str = SPANS) -> None:
        self._append(kind, b"".join(encode_line(span, self._resource) for span in spans))

    def next_closing(self) -> int:
        return len(self.folder.files(f"{SPANS}-{_CLOSING}"))

    def add_closing(self, number: int, spans: Iterable[Span]) -> bool:
        """False if another writer has made this closing first. Taking a file's name needs no lock."""
        path = self.folder.file(SPANS, f"{_CLOSING}-{number:06}")
        return replace_file(
            path, b"".join(encode_line(span, self._resource) for span in spans), only_if_new=True
        )

    def add_curves(self, curves: Mapping[str, Sequence[CurvePoint]]) -> None:
        lines = (
            json.dumps({"task": task_id, "points": thinned(points)}, separators=(",", ":")) + "\n"
            for task_id, points in curves.items()
        )
        self._append(CURVES, "".join(lines).encode())

    def _append(self, kind: str, lines: bytes) -> None:
        if lines:
            append(self.folder.file(kind, self.id), lines)
