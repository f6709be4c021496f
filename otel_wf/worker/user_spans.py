"""Puts the spans that a job opens with the OpenTelemetry API under its task.

No global provider is ever set, so the job stays free to set its own. Until it does, its spans go to our
journal. The SDK is imported only for a job that opens a span.
"""

import os
from functools import cache
from typing import Any

from opentelemetry import trace

from otel_wf.base.guard import guard
from otel_wf.base.hooks import Call, Steps
from otel_wf.base.threads import no_fork
from otel_wf.conventions import spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.span import Event, Link, Span
from otel_wf.redaction import Redactor
from otel_wf.redaction.names import is_secret
from otel_wf.worker.task import current_task


def current_span(call: Call) -> Steps:
    yield
    task = current_task()
    if task is not None and call.result is trace.INVALID_SPAN and call.argument("context") is None:
        ids = int(task.span.trace_id, 16), int(task.span.span_id, 16)
        state = trace.TraceState.from_header([os.environ.get("TRACESTATE", "")])
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        call.result = trace.NonRecordingSpan(trace.SpanContext(*ids, False, sampled, state))


def start_span(call: Call) -> None:
    if current_task() is not None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        with no_fork:
            call.original = getattr(_tracer(), call.original.__name__)


@cache
def _tracer() -> trace.Tracer:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider, id_generator, sampling

    class SystemIds(id_generator.IdGenerator):
        """The default draws from ``random``, which would shift the numbers of a job that has seeded it."""

        def generate_span_id(self) -> int:
            return int.from_bytes(os.urandom(8), "big")

        def generate_trace_id(self) -> int:
            return int.from_bytes(os.urandom(16), "big")

    class ToJournal(SpanProcessor):
        def on_start(self, span: Any, parent_context: Any = None) -> None:
            _record(span, journal.Draft)

        def on_end(self, span: Any) -> None:
            _record(span, journal.Final)

    provider = TracerProvider(sampling.ALWAYS_ON, Resource.get_empty(), False, id_generator=SystemIds())
    provider.add_span_processor(ToJournal())
    return provider.get_tracer("otel_wf")


def _record(span: Any, kind: type[journal.Draft | journal.Final]) -> None:
    task = current_task()
    if task is None:
        return
    with guard("recording a job's own span"):
        redactor = task.worker.redactor
        ours = task.span.child(kinds.USER, span.name, span.start_time).attributes
        failed = span.status.status_code is trace.StatusCode.ERROR
        record = Span(
            *_ids(span.context),
            _ids(span.parent)[1] if span.parent else None,
            redactor.text(span.name),
            span.start_time,
            span.end_time,
            {**_redacted(span.attributes, redactor), **ours},
            tuple(Link(*_ids(link.context), kinds.USER) for link in span.links),
            tuple(Event(e.name, e.timestamp, _redacted(e.attributes, redactor)) for e in span.events),
            redactor.text(span.status.description or "") if failed else None,
        )
        task.worker.write(kind(record))


def _ids(context: trace.SpanContext) -> tuple[str, str]:
    return f"{context.trace_id:032x}", f"{context.span_id:016x}"


def _redacted(attributes: Any, redactor: Redactor) -> dict[str, Any]:
    def shown(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [item if isinstance(item, int | float) else redactor.text(str(item)) for item in value]
        if isinstance(value, str) and is_secret(name, value):
            return redactor.hidden(value, name)
        return value if isinstance(value, int | float) else redactor.text(str(value))

    return {name: shown(name, value) for name, value in (attributes or {}).items()}
