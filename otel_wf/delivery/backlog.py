"""What one endpoint has not had of one signal. The recording is the queue, and a file marks the place."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from otel_wf.delivery.claim import claimed
from otel_wf.delivery.refusal import Receipt, Refused
from otel_wf.guard import guard
from otel_wf.recording.files import whole_lines
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.otlp_decoding import decode_line
from otel_wf.recording.sent import Mark
from otel_wf.recording.span import Span
from otel_wf.recording.writer import SPANS

_BATCH_BYTES = 2**21  # Of JSON. As protobuf it is well under gRPC's usual 4 MiB.


class _Line(NamedTuple):
    start: int
    end: int
    span: Span


class Backlog:
    """Only lines that hold ``wanted`` are sent, at most ``most_spans`` in one request."""

    def __init__(
        self,
        run: RunFolder,
        mark: Mark,
        export: Callable[[Sequence[Span]], Receipt],
        wanted: bytes = b"",
        most_spans: int = 10**6,
    ) -> None:
        self.sent = self.damaged_lines = 0
        self.rejected = Receipt()  # In partial successes: how many in all, and the latest reason.
        self.refusal: Refused | None = None  # Of the latest span that was set aside.
        self.mark = mark
        self._run, self._export, self._wanted, self._most_spans = run, export, wanted, most_spans
        self._patience = 0

    def is_behind(self) -> bool:
        return any(self.mark.refused.values()) or self._has_new()

    def send(self, *, again: bool, patience: int) -> None:
        """``again``: also what was set aside. Raises ``Refused``, as for ``patience`` lone spans in a row."""
        if not (self.is_behind() if again else self._has_new()):
            return
        with claimed(self.mark.path) as renew:
            self.mark.read()  # Another sender may have got further.
            paths, self._patience = self._run.files(SPANS), patience
            stretches = [(path, self.mark.sent_bytes.get(path.name, 0), None) for path in paths]
            earlier = [(path, *each) for path in paths for each in self.mark.refused.get(path.name, ())]
            for path, start, end in (*stretches, *(earlier if again else ())):
                for lines, reached in self._batches(path, start, end):
                    self._send_lines(path, lines, patience, renew)
                    self.mark.passed(path.name, reached, reached)
            self._save()

    def _has_new(self) -> bool:
        """Steps over what is not wanted, so that a healthy run's logs cost no claim and no mark."""
        for path in self._run.files(SPANS):
            offset = self.mark.sent_bytes.get(path.name, 0)
            for line in whole_lines(path, offset) if path.stat().st_size > offset else ():
                if self._wanted in line:
                    return True
                self.mark.sent_bytes[path.name] = offset = offset + len(line)
        return False

    def _batches(self, path: Path, start: int, end: int | None) -> Iterator[tuple[list[_Line], int]]:
        lines: list[_Line] = []
        offset = first = start
        for line in whole_lines(path, start):
            if end is not None and offset >= end:
                break
            if self._wanted in line and line.strip():
                span = decode_line(line)
                self.damaged_lines += span is None
                lines += [] if span is None else [_Line(offset, offset + len(line), span)]
            offset += len(line)
            if lines and (offset - first >= _BATCH_BYTES or len(lines) >= self._most_spans):
                yield lines, offset
                lines, first = [], offset
        if offset > first:
            yield lines, offset

    def _send_lines(self, path: Path, lines: list[_Line], patience: int, renew: Callable[[], None]) -> None:
        """A refused request is halved, down to the single spans that are set aside."""
        if not lines:
            return
        try:
            receipt = self._export([line.span for line in lines])
        except Refused as refusal:
            if refusal.kind != "content":
                raise
            if len(lines) > 1:
                for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
                    self._send_lines(path, half, patience, renew)
                return
            self.refusal, self._patience = refusal, self._patience - 1
            self.mark.set_aside(path.name, lines[0].start, lines[0].end)
            self._save()
            if not self._patience:
                raise
        else:
            self._patience = patience
            self.sent += len(lines) - min(receipt.rejected, len(lines))
            if receipt.rejected:
                self.rejected = Receipt(self.rejected.rejected + receipt.rejected, receipt.reason)
            self.mark.passed(path.name, lines[0].start, lines[-1].end)
            self._save()
        renew()

    def _save(self) -> None:
        with guard("marking what has been sent"):
            self.mark.write()
