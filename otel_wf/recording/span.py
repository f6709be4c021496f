"""A span as a plain record, the same in a journal, in the recording and on its way out."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr

Scalar = str | bool | int | float
Value = Scalar | Sequence[Scalar]
Attributes = Mapping[str, Value]


def new_span_id() -> str:
    return os.urandom(8).hex()  # Not from `random`: a job may have seeded it.


def new_trace_id() -> str:
    return os.urandom(16).hex()


def derived_span_id(span_id: str, purpose: str = "") -> str:
    """Make an ID from another, so that every reader and writer gives ``resolve``'s spans the same."""
    import hashlib

    return hashlib.sha256((span_id + purpose).encode()).hexdigest()[:16]


def file_key(file_id: str) -> str:
    """Hash a stored file's ID to a tenth of its length, for the span of the task that wrote it."""
    return derived_span_id(ascii(file_id))[:12]


def known(attributes: Mapping[str, Value | None]) -> dict[str, Value]:
    """Leave out what is unknown: a missing attribute is how a span says null."""
    return {name: value for name, value in attributes.items() if value is not None}


class SpanRef(NamedTuple):
    trace_id: str
    span_id: str

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-01"

    @staticmethod
    def from_traceparent(header: str | None) -> "SpanRef | None":
        match = re.fullmatch(r"\w\w-([0-9a-f]{32})-([0-9a-f]{16})-\w\w", (header or "").strip().lower())
        return SpanRef(match[1], match[2]) if match and int(match[1], 16) and int(match[2], 16) else None


class Link(NamedTuple):
    trace_id: str
    span_id: str
    type: str


class Event(NamedTuple):
    name: str
    time_ns: int
    attributes: Attributes


class Span(NamedTuple):
    """A span is never changed: each method returns a new one."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int | None = None  # None while it is open.
    attributes: Attributes = {}  # noqa: RUF012
    links: tuple[Link, ...] = ()
    events: tuple[Event, ...] = ()
    error: str | None = None  # The status message of a failed span.

    @property
    def ref(self) -> "SpanRef":
        return SpanRef(self.trace_id, self.span_id)

    @property
    def type(self) -> str:
        kind = self.attributes.get(attr.SPAN_TYPE)  # As text() would, but this is asked of every span.
        return kind if isinstance(kind, str) else ""

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def duration_s(self) -> float | None:
        return None if self.end_ns is None else (self.end_ns - self.start_ns) / NS_PER_S

    def text(self, name: str) -> str | None:
        value = self.attributes.get(name)
        return value if isinstance(value, str) else None

    def texts(self, name: str) -> tuple[str, ...]:
        value = self.attributes.get(name)
        return tuple(map(str, value)) if isinstance(value, list | tuple) else ()

    def number(self, name: str) -> float | None:
        value = self.attributes.get(name)
        return value if isinstance(value, int | float) else None

    def integer(self, name: str) -> int | None:
        value = self.number(name)
        return None if value is None else int(value)

    def flag(self, name: str) -> bool:
        return self.attributes.get(name) is True

    def with_attributes(self, attributes: Mapping[str, Value | None]) -> "Span":
        return self._replace(attributes={**self.attributes, **known(attributes)})

    def without(self, *names: str) -> "Span":
        if self.attributes.keys().isdisjoint(names):
            return self
        return self._replace(attributes={k: v for k, v in self.attributes.items() if k not in names})

    def with_link(self, target: SpanRef, link_type: str) -> "Span":
        return self._replace(links=(*self.links, Link(*target, link_type)))

    def with_event(self, name: str, time_ns: int, attributes: Attributes | None = None) -> "Span":
        return self._replace(events=(*self.events, Event(name, time_ns, attributes or {})))

    def ended(self, end_ns: int, error: str | None = None) -> "Span":
        return self._replace(end_ns=max(end_ns, self.start_ns), error=error)

    def child(
        self, span_type: str, name: str, start_ns: int, attributes: Mapping[str, Value | None] | None = None
    ) -> "Span":
        """Open a span below this one, which says what run, step and task it is part of."""
        inherited = {key: self.attributes[key] for key in _INHERITED if key in self.attributes}
        own = {attr.SPAN_TYPE: span_type, **inherited, **known(attributes or {})}
        return Span(self.trace_id, new_span_id(), self.span_id, name, start_ns, None, own)


_INHERITED = (attr.ENGINE, attr.RUN_ID, attr.WORKFLOW, attr.STEP, attr.TASK_NAME, attr.LABEL, attr.TASK_ID)
