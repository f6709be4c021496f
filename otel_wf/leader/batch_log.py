"""The end of a cluster job's log, where a job that failed before its first task has said why."""

import os
import re

from otel_wf.base.engine import engine_named
from otel_wf.base.quiet_files import file_tail, tail_text
from otel_wf.conventions import attributes as attr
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
