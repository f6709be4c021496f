"""Jobs that have outlived their leader."""

from collections.abc import Iterable
from typing import NamedTuple

from otel_wf.base.text import counted, one_line
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.records import status_of, title_of
from otel_wf.recording.span import Span
from otel_wf.scheduler_queries.slurm import slurm_id_of

_MOST_NAMED = 10


class Orphan(NamedTuple):
    name: str
    status: str
    batch_id: str | None
    host: str | None
    cancel: str | None  # Only for a job that the scheduler has just confirmed.


def orphans_among(open_spans: Iterable[Span]) -> list[Orphan]:
    return [
        Orphan(
            title_of(job),
            kinds.RUNNING if job.text(attr.BATCH_STATE) == "RUNNING" else status_of(job),
            job.text(attr.BATCH_JOB_ID),
            job.text(attr.HOST) or job.text(attr.BATCH_NODE),
            f"scancel {slurm_id_of(job.attributes)}" if job.flag(attr.ORPHAN_CONFIRMED) else None,
        )
        for job in sorted(open_spans, key=lambda span: span.start_ns)
        if job.type == kinds.JOB and job.flag(attr.ORPHAN)
    ]


def orphan_lines(orphans: list[Orphan]) -> list[str]:
    if not orphans:
        return []
    lines = [f"{counted(len(orphans), 'orphan')} of a dead leader. A restart runs the same work beside them:"]
    for each in orphans[:_MOST_NAMED]:
        place = [each.status, each.host and f"on {each.host}", each.batch_id and f"as job {each.batch_id}"]
        lines.append(f"  {one_line(each.name, 80)}: {' '.join(filter(None, place))}")
    if len(orphans) > _MOST_NAMED:
        lines.append(f"  and {len(orphans) - _MOST_NAMED:,} more")
    if ids := dict.fromkeys(each.cancel.split()[1] for each in orphans if each.cancel):
        lines.append(f"  To stop them: scancel {' '.join(ids)}")
    return lines
