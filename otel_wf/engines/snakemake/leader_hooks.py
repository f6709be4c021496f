"""Turns what Snakemake's main process does into a run and its jobs."""

from __future__ import annotations

import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from otel_wf import engines
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import spans as kinds
from otel_wf.engines.snakemake.descriptions import facts_of, members, name_of
from otel_wf.engines.snakemake.handover import with_assignments
from otel_wf.guard import guard, say, warn_once
from otel_wf.hooks import Call, Steps
from otel_wf.leader.history import MOST_DEPENDENCIES
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import Link, Span, SpanRef
from otel_wf.settings import Settings

if TYPE_CHECKING:
    from otel_wf.leader.session import Session


class JobsFailed(Exception):
    """Snakemake's scheduler only returns False."""


@dataclass
class SnakemakeRun:
    session: Session
    open_jobs: dict[str, Span] = field(default_factory=dict)  # By name, as is the next.
    last_attempts: dict[str, tuple[int, SpanRef]] = field(default_factory=dict)  # With when they ended.

    def assignments(self, job: Any) -> dict[str, Assignment]:
        spans = {name: self.open_jobs.get(name) for name in map(name_of, members(job))}
        return {name: self.session.jobs.assignment(span) for name, span in spans.items() if span}

    def issue(self, job: Any, attempt: int, *, on_other_host: bool) -> None:
        name = name_of(job)
        earlier = filter(None, map(self.last_attempts.get, map(name_of, job.dag.dependencies.get(job, ()))))
        links = [Link(*span, kinds.DEPENDS_ON) for _, span in sorted(earlier)[-MOST_DEPENDENCIES:]]
        if name in self.last_attempts:
            links.append(Link(*self.last_attempts[name][1], kinds.RETRY_OF))
        facts = {**facts_of(job), attr.JOB_ATTEMPT: attempt}
        self.open_jobs[name] = self.session.jobs.issue(name, facts, links, on_other_host=on_other_host)

    def finish(self, job: Any, *, failed: bool) -> None:
        for name in map(name_of, members(job)):
            if span := self.open_jobs.pop(name, None):
                self.last_attempts[name] = (end_ns := time.time_ns(), span.ref)
                # A group fails as a whole. Its root failure is the task that failed.
                facts = {attr.SECONDARY: (failed and job.is_group()) or None}
                self.session.jobs.finish(span.span_id, end_ns, facts, failed=failed)


active: SnakemakeRun | None = None
_settings: Settings | None = None


def start(call: Call) -> None:
    """Before --directory is entered, so that the run is where the user will look for it."""
    global _settings
    _settings = engines.settings_beyond_toil()


def lead(call: Call) -> Steps:
    global active
    scheduler, settings = call.instance, _settings or engines.settings_beyond_toil()
    workflow = scheduler.workflow
    if settings.endpoint is None or not workflow.is_main_process or workflow.dryrun or workflow.touch:
        return
    if workflow.remote_execution_settings.immediate_submit:
        warn_once("immediate", "with --immediate-submit Snakemake sees no job end, so nothing is recorded.")
        return
    from snakemake import __version__

    from otel_wf.leader.farewell import farewell
    from otel_wf.leader.session import Session

    facts = {
        attr.ENGINE_VERSION: __version__,
        attr.BATCH_SYSTEM: workflow.executor_plugin.name,
        attr.HOST: socket.gethostname(),
    }
    session = Session(settings, os.urandom(6).hex(), _workflow_name(workflow), "snakemake", facts)
    active = SnakemakeRun(session)
    yield
    active, error = None, call.error
    if error is None and not call.result:
        # It swallows Ctrl-C and SIGTERM too.
        error = JobsFailed() if scheduler.failed or scheduler._executor_error else KeyboardInterrupt()
    session.finish(error)
    with guard("summing up the run"):
        say(farewell(session, succeeded=error is None))


def issue_jobs(call: Call) -> None:
    if active is not None:
        for job in call.argument("jobs"):
            on_other_host = not (call.instance.workflow.local_exec or job.is_local)
            for member in members(job):
                active.issue(member, job.attempt, on_other_host=on_other_host)


def note_submission(call: Call) -> None:
    submitted = call.argument("job_info")
    if active is not None and submitted.external_jobid is not None:
        for assignment in active.assignments(submitted.job).values():
            active.session.jobs.annotate(
                assignment.span_id, {attr.BATCH_JOB_ID: str(submitted.external_jobid)}
            )


def pass_assignments(call: Call) -> Steps:
    yield
    if active is not None and call.error is None:
        python = call.instance.get_python_executable()
        call.result = with_assignments(call.result, python, active.assignments(call.argument("job")))


def finish_job(call: Call) -> None:
    if active is not None:
        active.finish(call.argument("job"), failed=False)


def fail_job(call: Call) -> None:
    if active is not None:
        active.finish(call.argument("job"), failed=True)


def _workflow_name(workflow: Any) -> str:
    """Most are called Snakefile and many lie in workflow/, so then the folder above names them."""
    path = PurePath(workflow.main_snakefile)
    names = (path.stem, path.parent.name, path.parent.parent.name)
    return next((name for name in names if name.lower() not in ("snakefile", "workflow", "")), "workflow")
