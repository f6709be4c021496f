"""Spans as OTLP JSON Lines, one span a line.

The spelling is fixed, so readers can pick lines by their bytes and parse only those. Users' text cannot
imitate such a mark, because its quotes are escaped.
"""

import json
import math
from typing import Any

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Attributes, Span, Value
from otel_wf.text import valid_unicode

SCOPE = "otel_wf"
STATUS_ERROR = 2
FAILED_MARK = b'"status":{"code":2'
_KIND_INTERNAL, _KIND_CLIENT = 1, 3
_SPAN_ID = b'"spanId":"'
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def attribute_mark(name: str, value: Value | None = None) -> bytes:
    """The bytes on the line of a span that has this attribute, with this value if one is given."""
    if value is None:
        return f'{{"key":"{name}",'.encode()
    return _compact(_key_values({name: value})[0]).encode()


def span_id_of(line: bytes) -> str:
    start = line.find(_SPAN_ID) + len(_SPAN_ID)
    return line[start : start + 16].decode("ascii", "replace")


def encode_line(span: Span, resource: Attributes) -> bytes:
    body: dict[str, Any] = {"traceId": span.trace_id, "spanId": span.span_id}
    if span.parent_id:
        body["parentSpanId"] = span.parent_id
    body["name"] = valid_unicode(span.name)
    body["kind"] = (
        _KIND_CLIENT if span.type == kinds.SUBPROCESS else _KIND_INTERNAL
    )  # As the CLI convention asks.
    if span.error is not None:
        body["status"] = {"code": STATUS_ERROR, "message": valid_unicode(span.error)}
    body["startTimeUnixNano"] = str(span.start_ns)
    body["endTimeUnixNano"] = str(span.end_ns or span.start_ns)
    body["attributes"] = _key_values(span.attributes)
    if span.links:
        body["links"] = [
            {"traceId": trace_id, "spanId": span_id, "attributes": _key_values({attr.LINK_TYPE: link_type})}
            for trace_id, span_id, link_type in span.links
        ]
    if span.events:
        body["events"] = [
            {"name": valid_unicode(name), "timeUnixNano": str(time_ns), "attributes": _key_values(values)}
            for name, time_ns, values in span.events
        ]
    scoped = [{"scope": {"name": SCOPE}, "spans": [body]}]
    line = {"resourceSpans": [{"resource": {"attributes": _key_values(resource)}, "scopeSpans": scoped}]}
    return _compact(line).encode() + b"\n"


def checked_id(text: str, size_bytes: int) -> str:
    if len(bytes.fromhex(text)) != size_bytes:
        raise ValueError(f"not an ID of {size_bytes} bytes")
    return text


def _key_values(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": valid_unicode(key), "value": _any_value(value)} for key, value in attributes.items()]


def _any_value(value: Value) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": valid_unicode(value)}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue" if -(2**63) <= value < 2**63 else "stringValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
    return {"arrayValue": {"values": [_any_value(item) for item in value]}}
