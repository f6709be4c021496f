"""Ends an attempt's job. Where no monitor saw the task, what Nextflow knows of it becomes its span."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from otel_wf.base.guard import warn_once
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.engines.nextflow import log as events
from otel_wf.engines.nextflow.attempts import Attempt
from otel_wf.engines.nextflow.rules import OVER_TIME
from otel_wf.engines.nextflow.work_folder import InputSizes, ended_the_run, remains_of, times_in
from otel_wf.engines.nextflow.wrapper import Wrapper, read_wrapper
from otel_wf.importing.work_folders import explained
from otel_wf.leader.batch_log import batch_log_facts
from otel_wf.leader.session import Session
from otel_wf.recording import journal
from otel_wf.recording.files import append
from otel_wf.recording.resolve.failures import failing_as
from otel_wf.recording.span import Span, Value, derived_span_id, known
from otel_wf.recording.usage import Request, Usage
from otel_wf.redaction import Redactor

_NS_PER_MS = 10**6
_UNWATCHED = "no monitor ran beside it, so this is all that Nextflow knows"
_MONITORS_NEEDS = "Its node must see the recording, have Python 3.10 and get BASH_ENV from Nextflow."
_IN_NEXTFLOW = "it ran inside Nextflow, which does not measure it"
_CACHED = "it came from the cache"
_OF_THE_JOB = (
    *(attr.JOB_ID, attr.JOB_ATTEMPT, attr.TASK_CACHED, attr.SUSPECT, attr.WORKING_DIRECTORY),
    *(attr.BATCH_SYSTEM, attr.BATCH_JOB_ID),
)


class Ended(NamedTuple):
    attempt: Attempt
    job: Span
    folder: str | None
    row: Mapping[str, Any]  # From Nextflow's cache. It is empty if that could not be read.
    was_watched: bool


def request_in(row: Mapping[str, Any]) -> Request:
    count, model = row.get("accelerator"), row.get("accelerator_type")
    return Request(
        row.get("cpus") and float(row["cpus"]),
        row.get("memory") or None,
        row.get("disk") or None,
        row["time"] / 1000 if row.get("time") else None,
        ":".join(filter(None, ("gpu", model, str(count)))) if count else None,
    )


def end_job(
    session: Session, ended: Ended, log: events.RunLog, maker_of: Callable[[str], str | None]
) -> None:
    attempt, job, done = ended.attempt, ended.job, ended.attempt.completed
    end_ns, code = _time_ns(done or attempt.fault or attempt.begun), done and done.exit_code
    has_failed = bool(attempt.fault or code or (done and done.error))
    facts: dict[str, Value | None] = {attr.JOB_EXIT_CODE: code, attr.HANDLED: attempt.is_ignored or None}
    if attempt.was_refused and attempt.fault:
        said = log.error_section("Command output") if ended_the_run(attempt, log) else None
        facts[attr.BATCH_REJECTION] = Redactor().text(said or attempt.fault.message)
    elif ended.was_watched and not (has_failed and code == 0):
        facts[attr.JOB_EXIT_REASON] = OVER_TIME if done and done.is_over_time else None
    elif spans := _spans(session, ended, end_ns, has_failed, log, maker_of):
        if ended.was_watched:  # Its script passed, and only Nextflow has found fault with it.
            facts.update(failing_as(spans[0], onto=job._replace(attributes={})).attributes)
            if attempt.fault and attr.MISSING_OUTPUT not in facts:
                facts[attr.EXCEPTION_TYPE], facts[attr.EXIT_CODE] = attempt.fault.exception, None
                facts[attr.EXCEPTION_MESSAGE] = Redactor().text(attempt.fault.message)
        else:
            facts[attr.QUEUE_DURATION] = spans[0].number(attr.QUEUE_DURATION)
            lines = [journal.encode(journal.Final(span)) for span in spans]
            lines.append(journal.encode(journal.Goodbye(len(spans), {})))
            append(session.folder.journals / session.jobs.assignment(job).new_journal_name(), b"".join(lines))
    if has_failed and ended.folder and not attempt.was_refused:
        facts.update(
            batch_log_facts(job.with_attributes({attr.BATCH_STDERR_PATH: f"{ended.folder}/.command.log"}))
        )
    session.jobs.finish(job.span_id, end_ns, facts, failed=has_failed)


def _time_ns(event: events.Event | None) -> int:
    """Give an event's time, unless the JVM has another zone than ours."""
    now_ns = time.time_ns()
    said_ns = events.time_ns(event.stamp, now_ns) if event else now_ns
    return said_ns if 0 <= now_ns - said_ns < 900 * NS_PER_S else now_ns


def _spans(
    session: Session,
    ended: Ended,
    end_ns: int,
    has_failed: bool,
    log: events.RunLog,
    maker_of: Callable[[str], str | None],
) -> list[Span]:
    """Make the task's span, and those that explain its failure. A job that never began has none."""
    attempt, folder = ended.attempt, ended.folder
    wrapper = read_wrapper(folder) if folder and not attempt.is_cached else None
    if wrapper and has_failed and not times_in(wrapper.folder)[0] and attempt.batch_id:
        return []
    task = _task_span(session, ended, wrapper, end_ns)
    if not has_failed:
        if wrapper or not (folder or attempt.is_cached):
            warn_once("unwatched", f"{task.name} was not measured. {_MONITORS_NEEDS}")
        return [task.with_attributes({attr.PIPELINE_TASK_RESULT: "success"})]
    code = attempt.completed and attempt.completed.exit_code
    task = task.with_attributes({attr.EXIT_CODE: code, attr.PIPELINE_TASK_RESULT: "failure"})
    remains = remains_of(attempt, wrapper, attempt.folder, log, maker_of)
    return explained(task._replace(error="failed"), remains, session.folder, session.settings.export)


def _task_span(session: Session, ended: Ended, wrapper: Wrapper | None, end_ns: int) -> Span:
    attempt, job = ended.attempt, ended.job
    row = {} if attempt.is_cached else ended.row
    start_ns = row.get("start", 0) * _NS_PER_MS or None
    if wrapper and all(marks := times_in(wrapper.folder)):
        start_ns, end_ns = marks[0], marks[1] or end_ns
    elif start_ns and "%cpu" in row:  # Its own clock is better than that of Nextflow's polling.
        start_ns = max(job.start_ns, end_ns - row.get("realtime", 0) * _NS_PER_MS)
    name, span_id = job.text(attr.TASK_NAME) or "", derived_span_id(job.span_id, kinds.TASK)
    is_native = ended.folder is not None and wrapper is None
    usage = Usage(
        cpu_s=row["%cpu"] / 100 * row["realtime"] / 1000 if {"%cpu", "realtime"} <= set(row) else None,
        peak_memory_bytes=row.get("peak_rss") or None,
        peak_rss_bytes=row.get("peak_rss") or None,
        read_bytes=row.get("rchar"),
        written_bytes=row.get("wchar"),
        input_bytes=_input_bytes(wrapper, end_ns) if wrapper else None,
        note=_CACHED if attempt.is_cached else _IN_NEXTFLOW if is_native else _UNWATCHED,
    )
    facts = {
        **{key: job.attributes.get(key) for key in _OF_THE_JOB},
        **Request.of(job.attributes).attributes(),
        **usage.attributes(),
        attr.TASK_ID: span_id,
        attr.JOB_SPAN_ID: job.span_id,
        attr.RETRIED: attempt.number > 1 or None,
        attr.PIPELINE_NAME: session.info.workflow,
        attr.PIPELINE_TASK_NAME: job.text(attr.STEP),
        attr.PIPELINE_TASK_RUN_ID: span_id,
        attr.HOST: row.get("hostname"),
        attr.CONTAINER_IMAGE: row.get("container"),
        attr.QUEUE_DURATION: start_ns and max(0, start_ns - job.start_ns) / NS_PER_S,
        attr.UNTIMED: None if start_ns else True,
    }
    task = job.child(kinds.TASK, name, start_ns or job.start_ns, known(facts))._replace(span_id=span_id)
    return task.ended(end_ns if start_ns else task.start_ns)


def _input_bytes(wrapper: Wrapper, end_ns: int) -> int | None:
    sizes = [InputSizes()(source, end_ns) for source in wrapper.staged.values()]
    return sum(filter(None, sizes)) if sizes and None not in sizes else None
