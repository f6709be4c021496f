"""The end of a cluster job's log, where a job that failed before its first task has said why."""

import os
import re

from otel_wf.base.quiet_files import file_tail, tail_text
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span, Value
from otel_wf.redaction import Redactor

_MOST_LINES = 20
_LSFS_VERDICT = r"(?m)^TERM_[A-Z_]+: [\w ./]*$"


def batch_log_facts(job: Span) -> dict[str, Value | None]:
    """GridEngine joins stderr to stdout, and LSF writes its verdict there, well above the end."""
    paths = filter(None, (job.text(attr.BATCH_STDERR_PATH), job.text(attr.BATCH_STDOUT_PATH)))
    tails = [file_tail(path) for path in paths]
    text = Redactor(os.environ).text(
        next(filter(None, (tail_text(tail or b"").strip() for tail in tails)), "")
    )
    verdicts = re.findall(_LSFS_VERDICT, "\n".join(tail_text(tail or b"") for tail in tails))
    lines = text.splitlines()[-_MOST_LINES:]
    text = "\n".join([*lines, *(line for line in verdicts[-1:] if line not in lines)])
    return {
        attr.BATCH_LOG_FOUND: any(tail is not None for tail in tails) if tails else None,
        attr.BATCH_STDERR_TAIL: text or None,
    }
