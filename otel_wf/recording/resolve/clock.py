"""Puts a worker's spans on the leader's clock when the node's own is plainly wrong."""

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.span import Span

_TOLERANCE_NS = 2 * NS_PER_S


def offset_ns(job: Span, worker: JournalState) -> int:
    """Zero unless the worker claims to have started before its job was issued, or in the future."""
    if worker.started_ns is None or not worker.job_facts or attr.CLOSED_BY in job.attributes:
        return 0
    latest_ns = job.end_ns or worker.read_ns
    if job.start_ns - _TOLERANCE_NS <= worker.started_ns <= latest_ns + _TOLERANCE_NS:
        return 0
    # The file system stamped the last record with a clock that is more likely right.
    written_ns = min(worker.written_ns, latest_ns)
    return max(written_ns - worker.last_ns, job.start_ns - worker.started_ns)


def shifted(span: Span, by_ns: int) -> Span:
    if not by_ns:
        return span
    last_seen = span.number(attr.LAST_SEEN)
    changes = {
        attr.CLOCK_OFFSET: by_ns / NS_PER_S,
        attr.LAST_SEEN: last_seen and last_seen + by_ns / NS_PER_S,
    }
    return span.with_attributes(changes)._replace(
        start_ns=span.start_ns + by_ns,
        end_ns=span.end_ns and span.end_ns + by_ns,
        events=tuple(event._replace(time_ns=event.time_ns + by_ns) for event in span.events),
    )
