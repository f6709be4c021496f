"""Which spans a reader wants. A format uses it to skip what it need not parse."""

from collections.abc import Collection
from typing import NamedTuple

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Span

NOTABLE_TYPES = (kinds.RUN, kinds.MARKER, kinds.SERVICE)
NOTABLE_ATTRIBUTES = (attr.RETRIED, attr.CLOSED_BY, attr.INCIDENT_ID, attr.RECORDS_MISSING, attr.SUSPECT)
# Where it starts and ends in its file. Without a span, it only tells how far the reading has come.
StoredSpan = tuple[int, int, Span | None]


class Selection(NamedTuple):
    types: Collection[str] = ()  # None means all.
    failed_only: bool = False
    notable_only: bool = False
    ids: Collection[str] | None = None
    words: Collection[bytes] = ()  # A hint: spans that hold none of these may be left out.
    links: bool = True  # A hint: if False, they may be left out.

    def has(self, span: Span) -> bool:
        return (
            (not self.types or span.type in self.types)
            and (span.failed or not self.failed_only)
            and (self.ids is None or span.span_id in self.ids)
            and (not self.notable_only or is_notable(span))
        )


def is_notable(span: Span) -> bool:
    """True if ``status`` and ``why`` need the span, which is then kept apart from the routine millions."""
    if span.error is not None and not (span.type == kinds.SUBPROCESS and span.flag(attr.HANDLED)):
        return True
    return span.type in NOTABLE_TYPES or not span.attributes.keys().isdisjoint(NOTABLE_ATTRIBUTES)
