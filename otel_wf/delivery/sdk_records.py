"""Turns recorded spans into the SDK's spans and log records, cut to what back ends accept."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from opentelemetry import trace
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_wf.base.quiet_files import small_content
from otel_wf.base.text import valid_unicode
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Attributes, Link, Span, Value
from otel_wf.version import __version__

OUR_SCOPE = InstrumentationScope("otel_wf", __version__)
_MOST_TEXT_BYTES = 2048  # Tempo's limit for an attribute.
_SURELY_SHORT = _MOST_TEXT_BYTES // 4
_MOST_LIST_BYTES = 8192
_MOST_ITEMS = 128
_ENDS_MATTER = (attr.STDERR_TAIL, attr.BATCH_STDERR_TAIL, attr.EXCEPTION_STACKTRACE)
_ON_LOGS = (attr.SPAN_TYPE, attr.RUN_ID, attr.WORKFLOW, attr.STEP, attr.TASK_NAME, attr.CAUSE, attr.HOST)
_CUT = "…"
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_UNSET = trace.Status()


class _HashedOnce(Resource):
    """A resource with a cheap hash. The SDK's own writes itself out as JSON for each span sent."""

    def __hash__(self) -> int:
        return id(self)


def sdk_resource(recorded: Attributes, own: Resource | None = None) -> Resource:
    """Make the SDK's resource for a run. The values in ``own``, a program's resource, win."""
    made = Resource.create(dict(recorded)).merge(own or Resource.get_empty())
    valid = {
        valid_unicode(k): valid_unicode(v) if isinstance(v, str) else v for k, v in made.attributes.items()
    }
    return _HashedOnce(valid, made.schema_url)


def readable_spans(
    spans: Sequence[Span], resource: Resource, run: RunFolder, *, send_text: bool
) -> list[Any]:
    states = {key: trace.TraceState.from_header([text]) for key, text in run.trace_states().items()}
    return [_readable(span, resource, states.get(span.trace_id), send_text) for span in spans]


def log_records(spans: Sequence[Span], resource: Resource, run: RunFolder) -> list[Any]:
    """Make log records of failed commands' stderr and of failed jobs' logs."""
    records = []
    for span in spans:
        context = trace.set_span_in_context(trace.NonRecordingSpan(_context(*span.ref)))
        for source, text in _logs_of(span, run).items():
            record = LogRecord(
                timestamp=span.end_ns,
                context=context,
                severity_text="ERROR",
                severity_number=SeverityNumber.ERROR,
                body=text,
                attributes={attr.LOG_SOURCE: source, **{k: v for k in _ON_LOGS if (v := span.text(k))}},
            )
            records.append(ReadableLogRecord(record, resource, OUR_SCOPE))
    return records


def _logs_of(span: Span, run: RunFolder) -> dict[str, str]:
    found = {}
    if span.type == kinds.SUBPROCESS and not span.flag(attr.HANDLED):
        found = {"stderr": span.text(attr.STDERR_TAIL)}
    elif span.type == kinds.JOB:
        kept = small_content(run.logs / PurePath(span.text(attr.WORKER_LOG_PATH) or "").name)
        found = {"worker": (kept or b"").decode(errors="replace"), "batch": span.text(attr.BATCH_STDERR_TAIL)}
    return {source: text for source, text in found.items() if text}


def _readable(
    span: Span, resource: Resource, state: trace.TraceState | None, send_text: bool
) -> ReadableSpan:
    status, span = _UNSET, span if send_text else _without_label(span)
    events = span.events[:_MOST_ITEMS]
    if span.error is not None:  # A job's own span has its exception's text there.
        message = _cut(span.error) if send_text or span.type != kinds.USER else ""
        status = trace.Status(trace.StatusCode.ERROR, message)
    return ReadableSpan(
        _cut(span.name),
        _context(span.trace_id, span.span_id, state),
        _context(span.trace_id, span.parent_id, state) if span.parent_id else None,
        resource,
        _attributes(span.attributes, send_text),
        [Event(_cut(e.name), _attributes(e.attributes, send_text), e.time_ns) for e in events],
        list(map(_link, span.links[:_MOST_ITEMS])),
        trace.SpanKind.CLIENT if span.type == kinds.SUBPROCESS else trace.SpanKind.INTERNAL,
        status=status,
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=OUR_SCOPE,
    )


def _without_label(span: Span) -> Span:
    """Name a task by its step where its own name holds its label, which may identify a sample."""
    name, step = span.text(attr.TASK_NAME), span.text(attr.STEP) or ""
    if name is None or attr.LABEL not in span.attributes or title_of(span) != name:
        return span
    plain = span.with_attributes({attr.TASK_NAME: step}).without(attr.JOB_ID)
    return plain._replace(name=span.name.replace(name, step))


@lru_cache(maxsize=1024)  # The jobs of a scatter wait for the same ones.
def _link(link: Link) -> trace.Link:
    return trace.Link(_context(link.trace_id, link.span_id), {attr.LINK_TYPE: link.type})


def _context(trace_id: str, span_id: str, state: trace.TraceState | None = None) -> trace.SpanContext:
    return trace.SpanContext(
        int(trace_id, 16), int(span_id, 16), False, _SAMPLED, state or trace.DEFAULT_TRACE_STATE
    )


def _attributes(attributes: Attributes, send_text: bool) -> dict[str, Any]:
    sent: dict[str, Any] = {k: v for k, v in attributes.items() if send_text or k not in attr.FREE_TEXT}
    for name, value in sent.items():
        if isinstance(value, tuple | list) or (isinstance(value, str) and len(value) > _SURELY_SHORT):
            sent[name] = _cut(value, name in _ENDS_MATTER) if isinstance(value, str) else _cut_list(value)
    return sent


def _cut_list(items: Sequence[Value]) -> list[Value]:
    kept: list[Value] = []
    room_bytes = _MOST_LIST_BYTES
    for item in items:
        if room_bytes <= 0 or len(kept) == _MOST_ITEMS:
            return [*kept, _CUT]
        kept.append(_cut(item) if isinstance(item, str) else item)
        room_bytes -= min(len(str(item)), _MOST_TEXT_BYTES)
    return kept


def _cut(text: str, keep_end: bool = False) -> str:
    if len(text) <= _SURELY_SHORT or len(encoded := text.encode()) <= _MOST_TEXT_BYTES:
        return text
    room = _MOST_TEXT_BYTES - len(_CUT.encode())
    kept = (encoded[-room:] if keep_end else encoded[:room]).decode(errors="ignore")
    return _CUT + kept if keep_end else kept + _CUT
