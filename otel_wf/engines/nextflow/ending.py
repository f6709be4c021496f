"""Ends an attempt's job. Where no monitor saw the task, what Nextflow knows of it becomes its span."""

import os
import re
import time
from collections.abc import Mapping

from otel_wf.base.guard import warn_once
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.engines.nextflow.attempts import Attempt
from otel_wf.engines.nextflow.log import RunLog, time_ns
from otel_wf.engines.nextflow.rules import OVER_TIME
from otel_wf.engines.nextflow.work_folder import record_of, remains_of, timed_by_marks, times_in
from otel_wf.engines.nextflow.wrapper import read_wrapper
from otel_wf.importing.cells import Row
from otel_wf.importing.importer import task_attributes
from otel_wf.importing.work_folders import explained
from otel_wf.leader.batch_log import batch_log_facts
from otel_wf.leader.session import Session
from otel_wf.recording import journal
from otel_wf.recording.files import append
from otel_wf.recording.resolve.failures import failing_as
from otel_wf.recording.span import Span, Value, derived_span_id
from otel_wf.redaction import Redactor

_UNWATCHED = "no monitor ran beside it, so this is all that Nextflow knows"
_MONITORS_NEEDS = "Its node must see the recording, have Python 3.10 and get BASH_ENV from Nextflow."
_IN_NEXTFLOW = "it ran inside Nextflow, which does not measure it"
_CACHED = "it came from the cache"
# The local executor may fail in asking a process that it has stopped for its status.
_WAS_STOPPED = "exceeded running time limit|process hasn't exited"


def end_job(
    session: Session,
    job: Span,
    attempt: Attempt,
    row: Row,
    log: RunLog,
    makers: Mapping[str, Attempt],
    was_watched: bool,
) -> None:
    """End the job. ``row`` is from Nextflow's cache, and is empty if that could not be read."""
    job, code = job.ended(_time_ns(attempt.ended)), attempt.exit_code
    facts: dict[str, Value | None] = {attr.JOB_EXIT_CODE: code, attr.HANDLED: attempt.is_ignored or None}
    if attempt.was_refused:
        facts[attr.BATCH_REJECTION] = Redactor().text(
            log.reported(attempt, "Command output") or attempt.message
        )
    elif was_watched and not (attempt.has_failed and code == 0):
        facts[attr.JOB_EXIT_REASON] = OVER_TIME if re.search(_WAS_STOPPED, attempt.error) else None
    elif spans := _spans(session, job, attempt, row, log, makers):
        if was_watched:  # Its script passed, and only Nextflow has found fault with it.
            facts.update(failing_as(spans[0], onto=job._replace(attributes={})).attributes)
            if attempt.exception and attr.MISSING_OUTPUT not in facts:
                facts[attr.EXCEPTION_TYPE], facts[attr.EXIT_CODE] = attempt.exception, None
                facts[attr.EXCEPTION_MESSAGE] = Redactor().text(attempt.message)
        else:
            facts[attr.QUEUE_DURATION] = spans[0].number(attr.QUEUE_DURATION)
            lines = [journal.encode(journal.Final(span)) for span in spans]
            lines.append(journal.encode(journal.Goodbye(len(spans), {})))
            append(session.folder.journals / session.jobs.assignment(job).new_journal_name(), b"".join(lines))
    if attempt.has_failed and not attempt.was_refused and os.path.isdir(attempt.folder or ""):
        facts.update(
            batch_log_facts(job.with_attributes({attr.BATCH_STDERR_PATH: f"{attempt.folder}/.command.log"}))
        )
    session.jobs.finish(job.span_id, job.end_ns or 0, facts, failed=attempt.has_failed)


def _time_ns(stamp: str | None) -> int:
    """Give the time of a stamp, unless the JVM has another zone than ours."""
    now_ns = time.time_ns()
    said_ns = time_ns(stamp, now_ns) if stamp else now_ns
    return said_ns if 0 <= now_ns - said_ns < 900 * NS_PER_S else now_ns


def _spans(
    session: Session, job: Span, attempt: Attempt, row: Row, log: RunLog, makers: Mapping[str, Attempt]
) -> list[Span]:
    """Make the task's span, and those that explain its failure. A job that never began has none."""
    wrapper = read_wrapper(attempt.folder) if attempt.folder and not attempt.is_cached else None
    if wrapper and attempt.has_failed and attempt.batch_id and not times_in(wrapper.folder)[0]:
        return []
    is_native = wrapper is None and os.path.isdir(attempt.folder or "")
    note = _CACHED if attempt.is_cached else _IN_NEXTFLOW if is_native else _UNWATCHED
    task = record_of(attempt, {} if attempt.is_cached else row, wrapper, Redactor(os.environ))
    task = timed_by_marks(task, wrapper, job.start_ns, job.end_ns or 0)
    task = task._replace(label=job.text(attr.LABEL), suspect=job.flag(attr.SUSPECT), usage_note=note)
    span_id, start_ns = derived_span_id(job.span_id, kinds.TASK), task.start_ns or job.start_ns
    facts = {attr.JOB_SPAN_ID: job.span_id, attr.PIPELINE_NAME: session.info.workflow}
    span = job.child(kinds.TASK, task.name, start_ns, task_attributes(task, span_id) | facts)
    span = span._replace(span_id=span_id).ended(start_ns + round((task.duration_s or 0) * NS_PER_S))
    if task.failed:
        remains = remains_of(attempt, wrapper, log, makers)
        return explained(span._replace(error="failed"), remains, session.folder, session.settings.export)
    if note == _UNWATCHED:
        warn_once("unwatched", f"{task.name} was not measured. {_MONITORS_NEEDS}")
    return [span]
