"""Jobs that have outlived their leader."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from otel_wf.base.text import counted, one_line
from otel_wf.conventions import attributes as attr, outcomes, spans as kinds
from otel_wf.recording.records import status_of, title_of
from otel_wf.recording.span import Span

_MOST_NAMED = 10


class Orphan(NamedTuple):
    name: str
    status: str
    batch_id: str | None
    host: str | None
    cancel_command: str | None  # Without the ID. Only for a job that the scheduler has just confirmed.

    def row(self) -> dict[str, str | None]:
        cancel = self.cancel_command and f"{self.cancel_command} {shlex.quote(self.batch_id or '')}"
        return dict(zip(("name", "status", "batch_id", "host", "cancel"), (*self[:4], cancel), strict=True))


def orphans_among(open_spans: Iterable[Span]) -> list[Orphan]:
    return [
        Orphan(
            title_of(job),
            kinds.RUNNING if job.text(attr.BATCH_OUTCOME) == outcomes.RUNNING else status_of(job),
            job.text(attr.BATCH_JOB_ID),
            job.text(attr.HOST) or job.text(attr.BATCH_NODE),
            job.text(attr.ORPHAN_CANCEL),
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
    for command in dict.fromkeys(filter(None, (each.cancel_command for each in orphans))):
        ids = dict.fromkeys(each.batch_id or "" for each in orphans if each.cancel_command == command)
        lines.append(f"  To stop them: {command} {shlex.join(ids)}")
    return lines
