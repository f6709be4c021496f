"""Jobs that have outlived their leader."""

import shlex
from collections.abc import Iterable

from otel_wf.base.text import counted, one_line
from otel_wf.conventions import attributes as attr, outcomes, spans as kinds
from otel_wf.recording.records import status_of, title_of
from otel_wf.recording.span import Span

_MOST_NAMED = 10


def orphans_among(open_spans: Iterable[Span]) -> list[Span]:
    found = (span for span in open_spans if span.type == kinds.JOB and span.flag(attr.ORPHAN))
    return sorted(found, key=lambda job: job.start_ns)


def orphan_row(job: Span) -> dict[str, str | None]:
    """Describe an orphan. Only one that the scheduler has just confirmed has a command to cancel it."""
    batch_id, cancel = job.text(attr.BATCH_JOB_ID), job.text(attr.ORPHAN_CANCEL)
    return {
        "name": title_of(job),
        "status": kinds.RUNNING if job.text(attr.BATCH_OUTCOME) == outcomes.RUNNING else status_of(job),
        "batch_id": batch_id,
        "host": job.text(attr.HOST) or job.text(attr.BATCH_NODE),
        "cancel": cancel and f"{cancel} {shlex.quote(batch_id or '')}",
    }


def orphan_lines(orphans: list[Span]) -> list[str]:
    if not orphans:
        return []
    lines = [f"{counted(len(orphans), 'orphan')} of a dead leader. A restart runs the same work beside them:"]
    for name, status, batch_id, host, _ in (orphan_row(job).values() for job in orphans[:_MOST_NAMED]):
        place = [status, host and f"on {host}", batch_id and f"as job {batch_id}"]
        lines.append(f"  {one_line(name or '', 80)}: {' '.join(filter(None, place))}")
    if len(orphans) > _MOST_NAMED:
        lines.append(f"  and {len(orphans) - _MOST_NAMED:,} more")
    for command in dict.fromkeys(filter(None, (job.text(attr.ORPHAN_CANCEL) for job in orphans))):
        ids = (j.text(attr.BATCH_JOB_ID) or "" for j in orphans if j.text(attr.ORPHAN_CANCEL) == command)
        lines.append(f"  To stop them: {command} {shlex.join(dict.fromkeys(ids))}")
    return lines
