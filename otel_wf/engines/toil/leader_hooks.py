"""Turns what Toil's leader does with jobs and services into calls on a session."""

import os
import time
from itertools import chain
from typing import Any

from otel_wf.base.hooks import Call, Steps
from otel_wf.base.quiet_files import TAIL_BYTES, tail_text
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.engines.toil import context
from otel_wf.engines.toil.descriptions import facts_of, identity_of, is_service, stays_with_leader
from otel_wf.leader.history import JobHistory
from otel_wf.leader.jobs import AttributeUpdates
from otel_wf.leader.scheduler_watch import SchedulerWatch
from otel_wf.leader.session import Session
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor

_STATUS_UNAVAILABLE = 255  # Toil's EXIT_STATUS_UNAVAILABLE_VALUE
_ON_THE_LEADERS_HOST = ("single_machine", "singleMachine")


class ToilRun:
    def __init__(self, leader: Any, session: Session) -> None:
        self.leader = leader
        self.session = session
        self.history = JobHistory()
        self.issued: dict[int, Span] = {}  # By Toil's batch ID, as they were at issue.
        self.services: dict[str, str] = {}  # Span IDs by job store ID.
        self.watch: SchedulerWatch | None = None
        self.charged_failure = False
        self.finishing: Span | None = None  # The job that Toil is processing the end of.
        self.is_retry_free = False
        if session.is_restart:
            recording = Recording(session.folder)
            orphans = (span for span in recording.open_spans() if span.flag(attr.ORPHAN))
            for job in chain(recording.spans(kinds.JOB, failed_only=True), orphans):
                self.history.failed(job.text(attr.JOB_STORE_ID) or "", job)

    def note_event(self, service_key: str, name: str, facts: AttributeUpdates) -> None:
        """Put an event on a service's span, unless it has had one of that name."""
        span = self.session.jobs.get(self.services.get(service_key, ""))
        if span is not None and not _has_event(span, name):
            self.session.jobs.change(span.span_id, lambda now: now.with_event(name, time.time_ns()))
            self.session.jobs.annotate(span.span_id, facts)


active: ToilRun | None = None


def issue_job(call: Call) -> Steps:
    if (run := active) is None:
        return
    description, config, jobs = call.args[1], run.leader.config, run.session.jobs
    key, cleanup = str(description.jobStoreID), not description.has_body()
    attempt, links = run.history.issue(key, identity_of(description))
    stays = config.batchSystem in _ON_THE_LEADERS_HOST or stays_with_leader(description, config)
    facts = {
        **facts_of(description, config.jobStore),
        attr.JOB_ATTEMPT: attempt,
        attr.JOB_CLEANUP: cleanup or None,
        attr.BATCH_SYSTEM: "single_machine" if stays else config.batchSystem,
        attr.BATCH_LOCAL: (stays and config.batchSystem not in _ON_THE_LEADERS_HOST) or None,
    }
    if run.session.sizing is not None and attempt == 1:
        from otel_wf.engines.toil.sizing import reservation_for

        facts[attr.RESERVED_MEMORY] = reservation_for(description, config, run.session.sizing)
    name = facts[attr.TASK_NAME]
    job = jobs.issue(f"{'clean up' if cleanup else 'job'} {name}", facts, links, on_other_host=not stays)
    if is_service(description):
        facts[attr.SERVICE_READY] = False
        service = run.session.run.child(kinds.SERVICE, f"service {name}", job.start_ns, facts)
        jobs.put(service.with_event("start", job.start_ns))
        run.services[key] = service.span_id
        run.history.serves(run.leader.toilState.service_to_client[key], service.ref)
    context.in_process = assignment = jobs.assignment(job)
    command = context.with_assignment(call.argument("command"), assignment, run.leader.jobStore)
    call.replace("command", command)
    yield
    context.in_process = None
    if call.error is None:
        run.issued[call.result] = job
    elif isinstance(call.error, Exception):
        refusal = {
            attr.BATCH_REJECTION: Redactor(os.environ).text(str(call.error)),
            attr.EXCEPTION_TYPE: type(call.error).__name__,
        }
        jobs.finish(job.span_id, time.time_ns(), refusal, failed=True)


def hide_context(call: Call) -> Steps:
    """Leave our long argument out of the command that Toil keeps, only to print if a local job fails."""
    yield
    if call.result in call.instance.jobs:
        call.instance.jobs[call.result] = call.args[0].partition(f" --context {context.PREFIX}")[0]


def finish_job(call: Call) -> Steps:
    if (run := active) is None or call.args[0] not in run.issued:
        return
    end_ns, status, reason = time.time_ns(), call.argument("result_status"), call.argument("exit_reason")
    job = run.issued.pop(call.args[0])
    key = job.text(attr.JOB_STORE_ID) or ""
    if not job.flag(attr.JOB_CLEANUP):
        run.history.ran(key, job.ref)  # Now, since Toil finishes a job with no successors within this call.
    run.charged_failure, run.is_retry_free, run.finishing = False, False, job
    yield
    run.finishing = None
    failed = status != 0 or run.charged_failure
    facts = {
        attr.JOB_EXIT_CODE: None if status == _STATUS_UNAVAILABLE else status,
        attr.JOB_EXIT_REASON: getattr(reason, "name", None),
        **dict.fromkeys((attr.OUTGROWN, attr.SECONDARY) if run.is_retry_free else (), True),
    }
    if service := run.session.jobs.get(run.services.pop(key, "")):
        # One that we stopped has not failed, though Toil says so when its client has.
        was_stopped = _has_event(service, "stop") and service.flag(attr.SERVICE_READY)
        run.session.jobs.finish(service.span_id, end_ns, facts, failed=failed and not was_stopped)
    run.session.jobs.finish(job.span_id, end_ns, facts, failed=failed)
    if failed:
        run.history.failed(key, job)


def keep_log(call: Call) -> Steps:
    """Give a failed job the log that its worker left in the job store, in case its records end early."""
    run, issued = active, call.argument("finished_job")
    if run is None or run.finishing is None or not call.argument("result_status"):
        return
    earlier_log = issued.logJobStoreFileID  # A worker that was killed leaves an earlier attempt's in place.
    yield
    state = run.leader.toilState
    if call.error is None and state.job_exists(issued.jobStoreID):
        job = state.get_job(issued.jobStoreID)
        if job.logJobStoreFileID not in (None, earlier_log):
            with job.getLogFileHandle(run.leader.jobStore) as log:  # Toil has cut it to --maxLogFileSize.
                text = Redactor(os.environ).text(tail_text(log.read()[-TAIL_BYTES:]))
            run.session.jobs.annotate(run.finishing.span_id, {journal_only.ENGINES_LOG: text})


def count_failure(call: Call) -> None:
    if (run := active) is None:
        return
    run.charged_failure = True
    if run.finishing and run.session.sizing:
        from otel_wf.engines.toil.sizing import earns_free_retry

        reason = getattr(call.argument("exit_reason"), "name", None)
        job = run.session.jobs.get(run.finishing.span_id) or run.finishing  # With the scheduler's word.
        run.is_retry_free = earns_free_retry(job, reason, run.session.sizing)
        if run.is_retry_free:
            call.answer(None)  # Its tries, and its request, stay as they are.


def add_edge(call: Call) -> None:
    if active is not None:
        active.history.follows(call.argument("successor_id"), call.argument("predecessor_id"))


def end_subtree(call: Call) -> None:
    if active is not None:
        key = call.args[0]
        active.history.done(key, call.instance.toilState.successor_to_predecessors.get(key, ()))


def services_ready(call: Call) -> Steps:
    yield
    if (run := active) is not None and call.result is not None:
        for key in run.services:
            if run.leader.toilState.service_to_client.get(key) == call.result:
                run.note_event(key, "ready", {attr.SERVICE_READY: True})


def stop_services(call: Call) -> None:
    if active is not None:
        for key in call.args[0]:
            active.note_event(key, "stop", {})


def _has_event(span: Span, name: str) -> bool:
    return any(event.name == name for event in span.events)
