"""Spans as OTLP protobuf, cut to what back ends accept. The recording keeps the whole text."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.otlp_json import SCOPE, STATUS_ERROR, span_kind
from otel_wf.recording.span import Attributes, Span, Value
from otel_wf.text import valid_unicode
from otel_wf.version import __version__

_MOST_TEXT_BYTES = 2048  # Tempo's limit for an attribute.
_MOST_LIST_BYTES = 8192
_MOST_ITEMS = 128
_ENDS_MATTER = (attr.STDERR_TAIL, attr.BATCH_STDERR_TAIL, attr.EXCEPTION_STACKTRACE)
_CUT = "…"


def traces_request(
    spans: Iterable[Span], resource: Attributes, *, send_text: bool
) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    from_resource = request.resource_spans.add()
    _fill(from_resource.resource.attributes, resource, True)
    scoped = from_resource.scope_spans.add()
    scoped.scope.name, scoped.scope.version = SCOPE, __version__
    for span in spans:
        message = scoped.spans.add(
            trace_id=bytes.fromhex(span.trace_id),
            span_id=bytes.fromhex(span.span_id),
            parent_span_id=bytes.fromhex(span.parent_id or ""),
            name=_cut(span.name),
            kind=span_kind(span),
            start_time_unix_nano=span.start_ns,
            end_time_unix_nano=span.end_ns,
        )
        _fill(message.attributes, span.attributes, send_text)
        if span.error is not None:
            message.status.code = STATUS_ERROR
            # A job's own span has its exception's text there.
            message.status.message = _cut(span.error) if send_text or span.type != kinds.USER else ""
        for link in span.links[:_MOST_ITEMS]:
            linked = message.links.add(
                trace_id=bytes.fromhex(link.trace_id), span_id=bytes.fromhex(link.span_id)
            )
            _fill(linked.attributes, {attr.LINK_TYPE: link.type}, True)
        for event in span.events[:_MOST_ITEMS]:
            added = message.events.add(name=_cut(event.name), time_unix_nano=event.time_ns)
            _fill(added.attributes, event.attributes, send_text)
    return request


def _fill(key_values: Any, attributes: Attributes, send_text: bool) -> None:
    for name, value in attributes.items():
        if send_text or name not in attr.FREE_TEXT:
            _set(key_values.add(key=name).value, value, name in _ENDS_MATTER)


def _set(target: Any, value: Value, keep_end: bool = False) -> None:
    if isinstance(value, str):
        target.string_value = _cut(value, keep_end)
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and abs(value) < 2**63:
        target.int_value = value
    elif isinstance(value, int | float):
        target.double_value = value
    else:
        items, room_bytes = target.array_value.values, _MOST_LIST_BYTES
        target.array_value.SetInParent()
        for item in value:
            if room_bytes <= 0 or len(items) == _MOST_ITEMS:
                items.add().string_value = _CUT
                break
            _set(items.add(), item)
            room_bytes -= min(len(str(item)), _MOST_TEXT_BYTES)


def _cut(text: str, keep_end: bool = False) -> str:
    text = valid_unicode(text)
    if len(text) * 4 <= _MOST_TEXT_BYTES or len(encoded := text.encode()) <= _MOST_TEXT_BYTES:
        return text
    room = _MOST_TEXT_BYTES - len(_CUT.encode())
    return (
        _CUT + encoded[-room:].decode(errors="ignore")
        if keep_end
        else encoded[:room].decode(errors="ignore") + _CUT
    )
