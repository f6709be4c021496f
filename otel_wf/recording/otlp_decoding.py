"""Reads the lines that ``otlp_json`` writes."""

from __future__ import annotations

import sys
from typing import Any

import msgspec

from otel_wf.recording.otlp_json import STATUS_ERROR, checked_id
from otel_wf.recording.span import Event, Link, Span, Value


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class _Array(_Message):
    values: list[_AnyValue]


class _AnyValue(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: _Array | None = None


class _KeyValue(_Message):
    key: str
    value: _AnyValue


class _Link(_Message):
    trace_id: str
    span_id: str
    attributes: list[_KeyValue]


class _Event(_Message):
    name: str
    time_unix_nano: int
    attributes: list[_KeyValue]


class _Status(_Message):
    code: int = 0
    message: str = ""


class _Span(_Message):
    trace_id: str
    span_id: str
    name: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    attributes: list[_KeyValue]
    parent_span_id: str | None = None
    links: tuple[_Link, ...] = ()
    events: tuple[_Event, ...] = ()
    status: _Status | None = None


class _ScopeSpans(_Message):
    spans: list[_Span]


class _ResourceSpans(_Message):
    scope_spans: list[_ScopeSpans]


class _Line(_Message):
    resource_spans: list[_ResourceSpans]


_decode = msgspec.json.Decoder(_Line, strict=False).decode  # OTLP spells large and odd numbers as text.


def decode_line(line: bytes) -> Span | None:
    """The span on a line, or None if the line is damaged."""
    try:
        body = _decode(line).resource_spans[0].scope_spans[0].spans[0]
        return Span(
            checked_id(body.trace_id, 16),
            checked_id(body.span_id, 8),
            body.parent_span_id and checked_id(body.parent_span_id, 8),
            body.name,
            body.start_time_unix_nano,
            body.end_time_unix_nano,
            _attributes(body.attributes),
            tuple(
                Link(checked_id(k.trace_id, 16), checked_id(k.span_id, 8), _plain(k.attributes[0].value))
                for k in body.links
            ),
            tuple(Event(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in body.events),
            body.status.message if body.status and body.status.code == STATUS_ERROR else None,
        )
    except (ValueError, IndexError, RecursionError, msgspec.DecodeError):
        return None


def _attributes(key_values: list[_KeyValue]) -> dict[str, Value]:
    return {sys.intern(pair.key): pair.value.string_value or _plain(pair.value) for pair in key_values}


def _plain(value: _AnyValue) -> Any:
    for scalar in (value.int_value, value.double_value, value.string_value, value.bool_value):
        if scalar is not None:
            return scalar
    if value.array_value is None:
        raise ValueError("a value of no known type")
    return tuple(map(_plain, value.array_value.values))
