"""Reads format 1: spans as OTLP JSON Lines, and curves as JSON Lines.

The spelling is fixed, so lines are picked by their bytes and few are parsed.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.files import whole_lines
from otel_wf.recording.frames import Damaged
from otel_wf.recording.selection import NOTABLE_ATTRIBUTES, NOTABLE_TYPES, Selection, StoredSpan
from otel_wf.recording.span import Event, Link, Span, Value
from otel_wf.recording.usage import CurvePoint

_STATUS_ERROR = 2
_FAILED = b'"status":{"code":2'
_TYPE = f'{{"key":"{attr.SPAN_TYPE}","value":{{"stringValue":"'.encode()
_SPANS = b'"spans":['  # Each line has one, inside its resource and its scope.
_SPAN_ID = b'"spanId":"'
_NOTABLE = (_FAILED, *(f'{{"key":"{name}",'.encode() for name in NOTABLE_ATTRIBUTES))


class _AnyValue(msgspec.Struct, rename="camel", gc=False):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: dict[str, list[_AnyValue]] | None = None


class _KeyValue(msgspec.Struct, gc=False):
    key: str
    value: _AnyValue


class _Part(msgspec.Struct, rename="camel", gc=False):
    """A span, or one of its links or events. Each has some of these fields."""

    attributes: list[_KeyValue]
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    name: str = ""
    start_time_unix_nano: int = -1
    end_time_unix_nano: int = -1
    time_unix_nano: int = 0
    links: tuple[_Part, ...] = ()
    events: tuple[_Part, ...] = ()
    status: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Part, strict=False).decode  # OTLP spells large and odd numbers as text.


def read_spans(path: Path, wanted: Selection, offset: int, damaged: Damaged) -> Iterator[StoredSpan]:
    for start, line in _lines(path, offset, damaged):
        span = None
        if _may_be(wanted, line) and (span := _decode_line(line)) is None:
            damaged(path, start)
        yield start, start + len(line), span


def succeeded_task_ids(path: Path, damaged: Damaged) -> Iterator[str]:
    lines = (line for _, line in _lines(path, 0, damaged) if _FAILED not in line)
    return (_text_after(_SPAN_ID, line) for line in lines if _text_after(_TYPE, line) == kinds.TASK)


def read_curves(
    path: Path, task_ids: Collection[str] | None, damaged: Damaged
) -> Iterator[tuple[str, list[CurvePoint]]]:
    for start, line in _lines(path, 0, damaged):
        if task_ids is None or _text_after(b'"task":"', line) in task_ids:
            try:
                curve = json.loads(line)
                yield curve["task"], [CurvePoint(*point) for point in curve["points"]]
            except (ValueError, TypeError, KeyError):
                damaged(path, start)


def _lines(path: Path, offset: int, damaged: Damaged) -> Iterator[tuple[int, bytes]]:
    size_bytes = path.stat().st_size
    for line in whole_lines(path, offset):
        if line.strip() and not (line.startswith(b'{"') and line.endswith(b"]}\n")):
            damaged(path, offset)
        yield offset, line
        offset += len(line)
    if offset < size_bytes == path.stat().st_size:
        damaged(path, offset)


def _may_be(wanted: Selection, line: bytes) -> bool:
    if not line.strip() or (wanted.failed_only and _FAILED not in line):
        return False
    kind = _text_after(_TYPE, line)
    return (
        (not wanted.types or kind in wanted.types)
        and (wanted.ids is None or _text_after(_SPAN_ID, line) in wanted.ids)
        and (not wanted.words or any(word in line for word in wanted.words))
        and (not wanted.notable_only or kind in NOTABLE_TYPES or any(mark in line for mark in _NOTABLE))
    )


def _text_after(mark: bytes, line: bytes) -> str:
    start = line.find(mark) + len(mark)
    return line[start : line.find(b'"', start)].decode(errors="replace") if start >= len(mark) else ""


def _decode_line(line: bytes) -> Span | None:
    """Decode the span on a line, or give None if the line is damaged."""
    try:
        body = _decode(line[line.index(_SPANS) + len(_SPANS) : -len(b"]}]}]}\n")])
        if -1 in (body.start_time_unix_nano, body.end_time_unix_nano):
            return None
        return Span(
            *_ids(body),
            body.parent_span_id and _checked_id(body.parent_span_id, 8),
            body.name,
            body.start_time_unix_nano,
            body.end_time_unix_nano,
            _attributes(body.attributes),
            tuple(Link(*_ids(link), _plain(link.attributes[0].value)) for link in body.links),
            tuple(Event(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in body.events),
            body.status.get("message", "") if body.status and body.status["code"] == _STATUS_ERROR else None,
        )
    except (ValueError, LookupError, RecursionError, msgspec.DecodeError):
        return None


def _ids(part: _Part) -> tuple[str, str]:
    return _checked_id(part.trace_id, 16), _checked_id(part.span_id, 8)


def _checked_id(text: str, size_bytes: int) -> str:
    if len(bytes.fromhex(text)) != size_bytes:
        raise ValueError(f"not an ID of {size_bytes} bytes")
    return text


def _attributes(key_values: list[_KeyValue]) -> dict[str, Value]:
    return {sys.intern(pair.key): pair.value.string_value or _plain(pair.value) for pair in key_values}


def _plain(value: _AnyValue) -> Any:
    for scalar in (value.int_value, value.double_value, value.string_value, value.bool_value):
        if scalar is not None:
            return scalar
    return tuple(map(_plain, (value.array_value or {})["values"]))
