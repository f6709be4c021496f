"""The leader's own open spans, in a journal so that they can be closed if it is killed."""

import threading
from collections.abc import Callable, Iterable

from otel_wf.base.guard import guard
from otel_wf.recording import journal
from otel_wf.recording.assignment import JOURNAL_SUFFIX
from otel_wf.recording.files import append, replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import LEADER
from otel_wf.recording.span import Span

_SLACK_LINES = 1000


class OpenSpans:
    """Safe to use from any thread."""

    def __init__(self, folder: RunFolder, writer_id: str) -> None:
        self.path = folder.journals / f"{LEADER}.{writer_id}{JOURNAL_SUFFIX}"
        self._spans: dict[str, Span] = {}
        self._lock = threading.RLock()
        self._lines = 0

    def get(self, span_id: str) -> Span | None:
        return self._spans.get(span_id)

    def all(self) -> list[Span]:
        with self._lock:
            return list(self._spans.values())

    def put(self, span: Span) -> None:
        with self._lock, guard("writing the leader's journal"):
            self._spans[span.span_id] = span
            self._lines += 1
            append(self.path, journal.encode(journal.Draft(span)))

    def change(self, span_id: str, change: Callable[[Span], Span]) -> None:
        """Change an open span, unless it has been recorded meanwhile."""
        with self._lock:
            if span_id in self._spans:
                self.put(change(self._spans[span_id]))

    def forget(self, span_ids: Iterable[str]) -> None:
        """These are in the recording now. Their lines go when there are enough to be worth a rewrite."""
        with self._lock:
            for span_id in span_ids:
                self._spans.pop(span_id, None)
            if not self._spans:
                self.path.unlink(missing_ok=True)
            elif self._lines > 8 * len(self._spans) + _SLACK_LINES:
                replace_file(
                    self.path, b"".join(journal.encode(journal.Draft(s)) for s in self._spans.values())
                )
                self._lines = len(self._spans)
