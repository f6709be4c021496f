"""Turns what Snakemake's main process does into a run and its jobs."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from otel_wf import engines
from otel_wf.base import bundle
from otel_wf.base.guard import guard, warn_once
from otel_wf.base.hooks import Call, Steps
from otel_wf.base.settings import Settings
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.conventions.environment import PARENT_VARIABLE
from otel_wf.engines.snakemake import descriptions
from otel_wf.engines.snakemake.descriptions import facts_of, members, name_of, request_of
from otel_wf.engines.snakemake.handover import Handover, given_handovers, with_own_start
from otel_wf.engines.snakemake.seams import VERSIONS, installed_version
from otel_wf.leader.history import MOST_DEPENDENCIES
from otel_wf.leader.runner_exit import RunEnding
from otel_wf.recording.span import Link, Span, SpanRef, Value
from otel_wf.recording.usage import Request
from otel_wf.redaction import Redactor
from otel_wf.redaction.credentials import credentials_withheld
from otel_wf.schedulers import scheduler_named

if TYPE_CHECKING:
    from otel_wf.leader.session import Session
    from otel_wf.schedulers.scheduler import Scheduler


class JobsFailed(Exception):
    """Snakemake's scheduler only returns False."""


@dataclass
class SnakemakeRun:
    session: Session
    shares_stderr: bool  # Jobs run side by side on this host.
    scheduler: Scheduler | None = None
    last_end_ns: int = 0
    open_jobs: dict[str, Span] = field(default_factory=dict)  # By name, as is the next.
    last_attempts: dict[str, tuple[int, SpanRef]] = field(default_factory=dict)  # With when they ended.
    at_work: dict[str, Future[None]] = field(default_factory=dict)  # Rules on this host, by their job's span.

    def handovers(self, job: Any) -> dict[str, Handover]:
        assignment_of, shares = self.session.jobs.assignment, self.shares_stderr
        return {
            span.name: Handover(assignment_of(span), Request.of(span.attributes).attributes(), shares)
            for span in self.spans_of(job)
        }

    def has_overlap(self, since_ns: int) -> bool:
        return len(self.open_jobs) > 1 or self.last_end_ns > since_ns

    def annotate(self, job: Any, facts: Mapping[str, Value | None]) -> None:
        for span in self.spans_of(job):
            self.session.jobs.annotate(span.span_id, facts)

    def finish(self, job: Any, *, failed: bool) -> None:
        spans, self.last_end_ns = self.spans_of(job), time.time_ns()
        for span in spans:
            del self.open_jobs[span.name]
            self.last_attempts[span.name] = (time.time_ns(), span.ref)
        self._end(job, spans, failed)

    def spans_of(self, job: Any) -> list[Span]:
        return list(filter(None, map(self.open_jobs.get, map(name_of, members(job)))))

    def _end(self, job: Any, spans: list[Span], failed: bool) -> None:
        """End jobs once their rules have. Snakemake fails a group for whichever rule returns first."""
        from otel_wf.engines.snakemake.groups import group_facts
        from otel_wf.leader.batch_log import batch_log_facts

        if rule := next(filter(None, (self.at_work.get(span.span_id) for span in spans)), None):
            rule.add_done_callback(lambda _: self._end(job, spans, failed))
            return
        with guard("ending a job"):
            spans = [self.session.jobs.get(span.span_id) or span for span in spans]
            of_group = group_facts(job, spans, self.session.folder, failed=failed) if job.is_group() else {}
            for span in spans:
                facts = {**of_group.get(span.name, {}), **(batch_log_facts(span) if failed else {})}
                self.session.jobs.finish(span.span_id, time.time_ns(), facts, failed=failed)


active: SnakemakeRun | None = None
_settings: Settings | None = None
_locks = Path()
_is_dry = False
_ending = RunEnding("snakemake")


def run_runner(call: Call) -> Steps:
    """The ``snakemake`` command can still fail after its workflow, as in making a report."""
    yield from _ending.in_runner()
    _ending.leave(call.error)


def read_options(call: Call) -> None:
    """Older releases do not tell their API of a dry run until its graph is made."""
    global _is_dry
    _is_dry = call.argument("args").dryrun


def start(call: Call) -> None:
    """Before --directory is entered, so that the run is where the user will look for it."""
    global _settings
    _settings = engines.neutral_settings()
    if _settings.endpoint is not None and not given_handovers():
        VERSIONS.warn_unless_fitting(installed_version())


def load(call: Call) -> None:
    is_real = not (getattr(call.instance.output_settings, "dryrun", False) or _is_dry or given_handovers())
    path = os.path.abspath(call.argument("snakefile") or "Snakefile")
    _ending.workflow_without_run = _workflow_name(path) if is_real else None


def report(call: Call) -> Steps:
    """Snakemake reads its rules and makes its graph before it has a scheduler."""
    yield
    if _settings is not None:
        facts = {}
        if type(call.argument("ex")).__name__ == "LockException":
            from otel_wf.engines.snakemake.locks import holder_facts

            facts = holder_facts(_settings.directory, _locks)
        _ending.note_failed_start(_settings, call.argument("ex"), facts)
    _ending.leave(call.argument("ex"))


def lead(call: Call) -> Steps:
    global active
    _ending.workflow_without_run = None
    scheduler, settings = call.instance, _settings or engines.neutral_settings()
    workflow = scheduler.workflow
    if settings.endpoint is None or not workflow.is_main_process or workflow.dryrun or workflow.touch:
        return
    if workflow.remote_execution_settings.immediate_submit:
        warn_once("immediate", "with --immediate-submit Snakemake sees no job end, so nothing is recorded.")
        return
    from otel_wf.engines.snakemake.locks import stamps_of
    from otel_wf.leader.invocation import Start
    from otel_wf.leader.session import Session

    facts = {
        attr.ENGINE_VERSION: installed_version(),
        attr.BATCH_SYSTEM: workflow.executor_plugin.name,
        attr.RUN_LOCKS: stamps_of(getattr(workflow.persistence, "_lockfile", {}).values()) or None,
    }
    _ending.conclude()
    start = Start(os.path.abspath(workflow.main_snakefile), workflow.config, _source_files(workflow.dag))
    name = _workflow_name(workflow.main_snakefile)
    session = Session(settings, os.urandom(6).hex(), name, "snakemake", facts, start)
    active = SnakemakeRun(session, workflow.local_exec and (workflow.resource_settings.cores or 2) > 1)
    active.scheduler = scheduler_named("slurm") if _submits_to_slurm(workflow) else None
    with guard("reading the workflow's plan"):  # A checkpoint adds jobs as the run goes, so it has none.
        if not any(job.is_checkpoint for job in workflow.dag.needrun_jobs()):
            jobs = [job for job in workflow.dag.needrun_jobs() if not job.is_norun]
            session.plan(Counter(job.rule.name for job in jobs), descriptions.first_steps(workflow.dag, jobs))
    outer = {name: os.environ.pop(name) for name in [PARENT_VARIABLE] if name in os.environ}
    os.environ[PARENT_VARIABLE] = str(session.folder.path)
    with credentials_withheld(unless_named=workflow.envvars):  # Snakemake insists on passing those on.
        yield
    active, error = None, call.error
    if error is None and not call.result:
        # It swallows Ctrl-C and SIGTERM too.
        error = JobsFailed() if scheduler.failed or scheduler._executor_error else KeyboardInterrupt()
    del os.environ[PARENT_VARIABLE]
    os.environ.update(outer)
    # The scheduler's own exception, as for an unknown name in a command, is no job's. `execute` records it.
    _ending.end_jobs(session, None if isinstance(call.error, Exception) else error)
    targets = (file for job in workflow.dag.targetjobs for file in job.output or job.input)
    session.outputs = [os.path.abspath(file) for file in targets] if error is None else ()


def execute(call: Call) -> Steps:
    """Its onsuccess handler runs after the last job."""
    global _locks
    _locks = Path(".snakemake", "locks").absolute()  # Within --directory.
    yield
    _ending.leave(call.error)


def stop(call: Call) -> Steps:
    """Rules run in threads, which see no Ctrl-C or SIGTERM."""
    from otel_wf.worker.watchdog import copies_stopped

    with copies_stopped():
        yield


def issue_jobs(call: Call) -> None:
    if active is None:
        return
    is_local, attempts = call.instance.workflow.local_exec, active.last_attempts
    for submitted, job in ((each, member) for each in call.argument("jobs") for member in members(each)):
        earlier = filter(None, map(attempts.get, map(name_of, job.dag.dependencies.get(job, ()))))
        links = [Link(*span, kinds.DEPENDS_ON) for _, span in sorted(earlier)[-MOST_DEPENDENCIES:]]
        if (name := name_of(job)) in attempts:
            links.append(Link(*attempts[name][1], kinds.RETRY_OF))
        facts = {**facts_of(job), **request_of(job).attributes(), attr.JOB_ATTEMPT: submitted.attempt}
        facts[attr.BATCH_LOCAL] = (submitted.is_local and not is_local) or None
        is_elsewhere = not (is_local or submitted.is_local)
        active.open_jobs[name] = active.session.jobs.issue(name, facts, links, on_other_host=is_elsewhere)


def note_submission(call: Call) -> None:
    """Note what the submit command printed, and have the scheduler asked about the job that it names."""
    submitted = call.argument("job_info")
    if active is None or submitted.external_jobid is None:
        return
    job, answer = submitted.job, str(submitted.external_jobid)
    paths = dict.fromkeys((attr.BATCH_STDOUT_PATH, attr.BATCH_STDERR_PATH), _slurm_log(submitted))
    active.annotate(job, {attr.BATCH_JOB_ID: answer, **paths})
    if active.scheduler and (match := re.fullmatch(active.scheduler.job_id_in_answer, answer.strip())):
        active.annotate(job, {attr.BATCH_SHARE: 1 / len(members(job)) if job.is_group() else None})
        scheduler = active.scheduler.of_cluster(match["cluster"] or descriptions.cluster_of(job))
        for span in active.spans_of(job):
            active.session.follow(span.span_id, scheduler, match[1])


def note_refusal(call: Call) -> None:
    """The Slurm plugin tells of a job that it could not submit with a message, and with no ID."""
    refused, message = call.argument("job_info"), call.argument("msg")
    if active is not None and active.scheduler and message and refused.external_jobid is None:
        said = re.findall(r"sbatch: .*?(?='\.$|$)", message, re.MULTILINE) or message.splitlines()[:1]
        active.annotate(refused.job, {attr.BATCH_REJECTION: Redactor(os.environ).text(" ".join(said))})


def start_job(call: Call) -> Steps:
    """A group's process passes on only the one job's assignment, so that its process knows it is alone."""
    yield
    job, given = call.argument("job"), given_handovers()
    if call.error is not None or not (active or given):
        return
    own = {name: given[name] for name in map(name_of, members(job)) if name in given}
    loader = bundle.folder and bundle.name and bundle.loader_from(bundle.folder, bundle.name)
    if active is not None:
        own, folder = active.handovers(job), active.session.folder.path
        with guard("putting the workers' code in the run's folder"):  # Nodes may have it installed.
            from otel_wf.base.bundling import bundle_in

            loader = bundle.loader_from(str(folder), bundle_in(folder, "snakemake"))
    secrets = call.instance.workflow.remote_execution_settings.envvars or ()
    call.result = with_own_start(call.result, call.instance.get_python_executable(), own, secrets, loader)


def finish_job(call: Call) -> None:
    if active is not None:
        active.finish(call.argument("job"), failed=False)


def fail_job(call: Call) -> None:
    if active is not None:
        active.finish(call.argument("job"), failed=True)


def _slurm_log(submitted: Any) -> str | None:
    """Name the file to which the Slurm plugin sends both streams. For an array's job it reports another."""
    if not (reported := (submitted.aux or {}).get("slurm_logfile")):
        return None
    log, job = Path(reported), submitted.job
    if "_" not in str(submitted.external_jobid):
        return str(log)
    of_rule = next((each for each in log.parents if each.name == f"rule_{job.rule.name}"), log.parent)
    return str(of_rule / log.name)


def _submits_to_slurm(workflow: Any) -> bool:
    command = getattr(workflow.executor_settings, "submit_cmd", None) or ""
    return bool(workflow.executor_plugin.name == "slurm" or re.search(r"\bsbatch\b", command))


def _source_files(dag: Any) -> list[str]:
    """Return the inputs that no job makes, also of jobs that need not run."""
    made = {file for job in dag.jobs for file in job.output}
    return [os.path.abspath(file) for file in {file for job in dag.jobs for file in job.input} - made]


def _workflow_name(snakefile: Any) -> str:
    """Most are called Snakefile and many lie in workflow/, so then the folder above names them."""
    path = PurePath(snakefile)
    names = (path.stem, path.parent.name, path.parent.parent.name)
    return next((name for name in names if name.lower() not in ("snakefile", "workflow", "")), "workflow")
