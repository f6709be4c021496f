"""How a failed span leads to its incident."""

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import rerun_command
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span, Value, derived_span_id


def export_span_id(failed_span_id: str) -> str:
    return derived_span_id(failed_span_id, kinds.EXPORT)


def with_incident(failed: Span, task: Span, run: RunFolder, start_ns: int) -> tuple[Span, Span]:
    """Give a failed span the way to its incident, and open the span of saving that."""
    span_id = export_span_id(failed.span_id)
    folder = run.incidents / span_id[:8]
    has_command = failed.type == kinds.SUBPROCESS
    facts: dict[str, Value | None] = {
        attr.INCIDENT_ID: folder.name,
        attr.INCIDENT_URI: folder.as_uri(),
        attr.INCIDENT_HAS_COMMAND: has_command,
        attr.INCIDENT_REPLAY: rerun_command(str(folder), task.text(attr.JOB_STORE), replays=has_command),
    }
    export = task.child(kinds.EXPORT, "export inputs", start_ns, facts)._replace(span_id=span_id)
    return failed.with_attributes(facts).with_link(export.ref, kinds.EXPORTED_BY), export
