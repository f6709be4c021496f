"""Keeps the log of a failed job's worker, which the engine is about to delete."""

import os
from collections.abc import Sequence

from otel_wf.base.guard import guard
from otel_wf.base.quiet_files import file_tail, tail_text
from otel_wf.base.text import valid_unicode
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.files import make_folder, replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor


def with_kept_log(run: RunFolder, spans: Sequence[Span], log: str) -> list[Span]:
    """Return one job's spans, on which the log's path now leads to the copy."""
    job = next((span for span in spans if span.type == kinds.JOB and span.failed), None)
    if job is None:
        return list(spans)
    with guard("keeping a failed job's log"):
        # A worker that was killed has told nothing, but its log may still be where the leader sees it.
        text = log or Redactor(os.environ).text(tail_text(file_tail(job.text(attr.WORKER_LOG_PATH)) or b""))
        if text:
            make_folder(run.logs)
            replace_file(path := run.logs / f"{job.span_id}.log", valid_unicode(text).encode())
            kept = {attr.WORKER_LOG_PATH: str(path)}
            return [s.with_attributes(kept) if s.type in (kinds.JOB, kinds.TASK) else s for s in spans]
    return list(spans)
