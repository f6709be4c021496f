"""The logs that a failed job leaves in its batch system: the scheduler's, and the worker's own."""

import os
import re
from collections.abc import Sequence

from otel_wf.base.engine import engine_named
from otel_wf.base.guard import guard
from otel_wf.base.quiet_files import file_tail, tail_text
from otel_wf.base.text import valid_unicode
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.files import make_folder, replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span, Value
from otel_wf.redaction import Redactor
from otel_wf.schedulers import scheduler_named

_MOST_LINES = 20


def batch_log_facts(job: Span) -> dict[str, Value | None]:
    """Read both streams, since some schedulers write their verdict in stdout, well above its end."""
    paths = filter(None, (job.text(attr.BATCH_STDERR_PATH), job.text(attr.BATCH_STDOUT_PATH)))
    tails, redactor = [file_tail(path) for path in paths], Redactor(os.environ)
    texts = [redactor.text(tail_text(tail).strip()) for tail in tails if tail]
    scheduler = scheduler_named(job.text(attr.BATCH_SYSTEM))
    said, closing = next(filter(None, texts), ""), engine_named(job.text(attr.ENGINE)).closing_lines
    if closing and (found := re.search(closing, said)):
        said = said[: found.start()] or said
    return {
        attr.BATCH_LOG_FOUND: any(tail is not None for tail in tails) if tails else None,
        attr.BATCH_STDERR_TAIL: "\n".join(said.splitlines()[-_MOST_LINES:]) or None,
        **(scheduler.verdict_in("\n".join(texts)) if scheduler else {}),
    }


def with_kept_log(run: RunFolder, spans: Sequence[Span], log: str) -> list[Span]:
    """Copy a failed job's worker log, which the engine is about to delete, and point its spans to that."""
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
