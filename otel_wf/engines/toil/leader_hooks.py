"""Turns what Toil's leader does with jobs and services into calls on a session."""

import os
import time
from itertools import chain
from typing import Any

from otel_wf.base.hooks import Call, Steps
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.engines.toil import context
from otel_wf.engines.toil.descriptions import facts_of, identity_of, is_service, names_of, stays_with_leader
from otel_wf.leader.history import JobHistory
from otel_wf.leader.session import Session
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor

_STATUS_UNAVAILABLE = 255  # Toil's EXIT_STATUS_UNAVAILABLE_VALUE
DECLARED_STAMP = "otel_wf_declared"  # On a lowered copy: the description that routes must match.
_ON_THE_LEADERS_HOST = ("single_machine", "singleMachine")


class ToilRun:
    def __init__(self, leader: Any, session: Session) -> None:
        self.leader = leader
        self.session = session
        self.history = JobHistory()
        self.issued: dict[int, Span] = {}  # By Toil's batch ID, as they were at issue.
        self.services: dict[str, str] = {}  # Span IDs by job store ID.
        self.clients: dict[str, list[str]] = {}
        self.charged_failure = False
        self.finishing: Span | None = None  # The job that Toil is processing the end of.
        self.is_retry_free = False
        if session.is_restart:
            recording = Recording(session.folder)
            orphans = (span for span in recording.open_spans() if span.flag(attr.ORPHAN))
            latest_ns: dict[str | None, int] = {}
            for job in chain(recording.spans(kinds.JOB, failed_only=True), orphans):
                if job.start_ns >= latest_ns.get(key := job.text(attr.JOB_STORE_ID), 0):
                    latest_ns[key] = job.start_ns
                    self.note_failure(job)

    def note_failure(self, job: Span) -> None:
        key, attempt = job.text(attr.JOB_STORE_ID) or "", job.integer(attr.JOB_ATTEMPT) or 1
        self.history.failed(key, job.text(attr.JOB_ID), job.ref, attempt)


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
        from otel_wf.engines.toil.sizing import lowered

        if (smaller := lowered(description, config, run.session.sizing)) is not None:
            setattr(smaller, DECLARED_STAMP, description)
            replace_description(call, smaller)
            facts[attr.RESERVED_MEMORY] = smaller.memory
    name = f"{'clean up' if cleanup else 'job'} {names_of(description).task}"
    job = jobs.issue(name, facts, links, on_other_host=not stays)
    if is_service(description):
        service = jobs.start_service(
            f"service {names_of(description).task}", {**facts, attr.SERVICE_READY: False}
        )
        client = run.leader.toilState.service_to_client[key]
        run.services[key] = service.span_id
        run.clients.setdefault(client, []).append(key)
        run.history.serves(client, service.ref)
    context.in_process = assignment = jobs.assignment(job)
    call.replace("command", context.with_assignment(call.argument("command"), assignment))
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
    if key in run.services:
        service = run.session.jobs.get(run.services.pop(key))
        if service is not None:
            # One that we stopped has not failed, though Toil says so when its client has.
            told_to_stop = any(event.name == "stop" for event in service.events) and service.flag(
                attr.SERVICE_READY
            )
            run.session.jobs.finish(service.span_id, end_ns, facts, failed=failed and not told_to_stop)
    run.session.jobs.finish(job.span_id, end_ns, facts, failed=failed)
    if failed:
        run.note_failure(job)


def count_failure(call: Call) -> None:
    if (run := active) is None:
        return
    run.charged_failure = True
    if run.finishing and run.session.sizing:
        from otel_wf.engines.toil.sizing import earns_free_retry

        reason = getattr(call.argument("exit_reason"), "name", None)
        job = (
            run.session.jobs.get(run.finishing.span_id) or run.finishing
        )  # With the scheduler's word, if any.
        run.is_retry_free = earns_free_retry(job, reason, run.session.sizing)
        if run.is_retry_free:
            call.answer(None)  # Its tries, and its request, stay as they are.


def replace_description(call: Call, description: Any) -> None:
    """Change the job that ``issueBatchJob`` gets. Batch systems differ in their name for that argument."""
    call.args = (call.args[0], description, *call.args[2:])


def add_edge(call: Call) -> None:
    if active is not None:
        active.history.follows(call.argument("successor_id"), call.argument("predecessor_id"))


def end_subtree(call: Call) -> None:
    if active is not None:
        key = call.args[0]
        active.history.done(key, call.instance.toilState.successor_to_predecessors.get(key, ()))


def services_ready(call: Call) -> Steps:
    yield
    if (run := active) is not None:
        for key in run.clients.pop(call.result, ()):
            if key in run.services:
                run.session.jobs.annotate(run.services[key], {attr.SERVICE_READY: True}, "ready")


def stop_services(call: Call) -> None:
    if (run := active) is not None:
        for key in call.args[0]:
            service = run.session.jobs.get(run.services[key]) if key in run.services else None
            if service is not None and not any(event.name == "stop" for event in service.events):
                run.session.jobs.annotate(service.span_id, {}, "stop")
