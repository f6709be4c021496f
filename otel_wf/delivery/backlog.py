"""Sends what an endpoint lacks of one signal. The recording is the queue, and a file marks the place."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from otel_wf.base.guard import guard
from otel_wf.delivery.claim import claimed
from otel_wf.delivery.refusal import Receipt, Refused
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.selection import Selection
from otel_wf.recording.sent import Mark
from otel_wf.recording.span import Span
from otel_wf.recording.stored import read_spans, span_files

_BATCH_BYTES = 2**20  # Of MessagePack. As protobuf it is well under gRPC's usual 4 MiB.
_Batch = list[tuple[int, int, Span]]  # Each span after where it starts and ends in its file.


class Backlog:
    """The ``wanted`` spans that one endpoint lacks. A request holds at most ``most_spans`` of them."""

    def __init__(
        self,
        run: RunFolder,
        mark: Mark,
        export: Callable[[Sequence[Span]], Receipt],
        wanted: Selection = Selection(),  # noqa: B008
        most_spans: int = 10**6,
    ) -> None:
        self.sent = 0
        self.damaged: set[tuple[object, ...]] = set()  # Where each damaged part begins.
        self.rejected = Receipt()  # In partial successes: how many in all, and the latest reason.
        self.refusal: Refused | None = None  # Of the latest span that was set aside.
        self.mark = mark
        self._run, self._export, self._wanted, self._most_spans = run, export, wanted, most_spans
        self._refused_in_a_row = 0

    def is_behind(self) -> bool:
        return any(self.mark.refused.values()) or self._has_new()

    def send(self, *, again: bool, patience: int) -> None:
        """Send what is new, and with ``again`` also the spans that were refused before.

        It raises ``Refused`` if the endpoint fails, or refuses ``patience`` single spans in a row.
        """
        if not (self.is_behind() if again else self._has_new()):
            return
        with claimed(self.mark.path) as renew:
            self.mark.read()  # Another sender may have got further.
            paths, self._refused_in_a_row = span_files(self._run, self._wanted), 0
            stretches = [(path, self.mark.sent_bytes.get(path.name, 0), None) for path in paths]
            earlier = [(path, *each) for path in paths for each in self.mark.refused.get(path.name, ())]
            for path, start, end in (*stretches, *(earlier if again else ())):
                for batch, reached in self._batches(path, start, end):
                    self._send_batch(path, batch, patience, renew)
                    self.mark.passed(path.name, reached, reached)
            self._save()

    def _has_new(self) -> bool:
        """True if a wanted span is unsent. Others are stepped over, which needs no claim or write."""
        for path in span_files(self._run, self._wanted):
            offset = self.mark.sent_bytes.get(path.name, 0)
            unread = read_spans(path, self._wanted, offset) if path.stat().st_size > offset else ()
            for _, end, span in unread:
                if span is not None:
                    return True
                self.mark.sent_bytes[path.name] = end
        return False

    def _batches(self, path: Path, first: int, last: int | None) -> Iterator[tuple[_Batch, int]]:
        batch: _Batch = []
        size_bytes, reached = 0, first
        for start, end, span in read_spans(path, self._wanted, first, lambda *place: self.damaged.add(place)):
            if last is not None and start >= last:
                break
            reached = end
            if span is not None:
                batch.append((start, end, span))
                size_bytes += len(msgspec.msgpack.encode(span))
            if size_bytes >= _BATCH_BYTES or len(batch) >= self._most_spans:
                yield batch, reached
                batch, size_bytes, first = [], 0, reached
        if reached > first:
            yield batch, reached

    def _send_batch(self, path: Path, batch: _Batch, patience: int, renew: Callable[[], None]) -> None:
        """Send a batch. If its content is refused, halve it down to single spans, and set those aside."""
        if not batch:
            return
        starts, ends, spans = zip(*batch, strict=True)
        try:
            receipt = self._export(spans)
        except Refused as refusal:
            if refusal.kind != "content":
                raise
            if len(batch) > 1:
                for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                    self._send_batch(path, half, patience, renew)
                return
            self.refusal, self._refused_in_a_row = refusal, self._refused_in_a_row + 1
            self.mark.set_aside(path.name, starts[0], ends[0])
            self._save()
            if self._refused_in_a_row == patience:
                raise
        else:
            self._refused_in_a_row = 0
            self.sent += len(batch) - min(receipt.rejected, len(batch))
            if receipt.rejected:
                self.rejected = Receipt(self.rejected.rejected + receipt.rejected, receipt.reason)
            self.mark.passed(path.name, starts[0], ends[-1])
            self._save()
        renew()

    def _save(self) -> None:
        with guard("marking what has been sent"):
            self.mark.write()
