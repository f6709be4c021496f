"""Takes a job's end from the answers that Toil gets from its scheduler, and notes when one crashes Toil."""

import os
import time

from otel_wf.base.hooks import Call, Steps
from otel_wf.conventions import attributes as attr, outcomes
from otel_wf.engines.toil import leader_hooks
from otel_wf.engines.toil.batch_systems import CRASHED_THE_LEADER
from otel_wf.redaction import Redactor
from otel_wf.schedulers import kubernetes
from otel_wf.schedulers.grid_engine import parse_qacct
from otel_wf.schedulers.scheduler import JobStatus

_LOG_CHARACTERS, _LOG_LINES = 20_000, 20


def read_qacct(call: Call) -> Steps:
    """Toil asks qacct about each job that has ended, and keeps only its exit status."""
    yield
    if (command := call.args[0])[0] == "qacct" and call.error is None:
        for job_id, status in parse_qacct(call.result, command[2:3]).items():
            _hear(job_id, status)


def read_pod(call: Call) -> Steps:
    """Toil deletes a pod as soon as it has seen its end, and with it all that Kubernetes knew."""
    yield
    job, pod = call.args[0], call.result
    if call.error is None and (job.status.succeeded or job.status.failed):
        _hear(job.metadata.name, kubernetes.status_of(pod) if pod else kubernetes.status_without_pod(job))


def note_stuck(call: Call) -> Steps:
    """Toil deletes a pod that it takes for stuck, which would otherwise read as a user's cancellation."""
    yield
    if call.result:
        pod = call.args[0]
        outcome, reason = outcomes.OUT_OF_MEMORY, "Toil deleted its pod, which was stuck at its memory limit"
        if waits_in := call.argument("reason"):
            outcome = outcomes.STOPPED
            reason = f"Toil deleted its pod, which was stuck in {waits_in}; `kubectl get events` says why"
        status = kubernetes.status_of(pod)._replace(outcome=outcome, reason=reason)
        _hear(pod.metadata.labels["job-name"], status)


def read_pod_log(call: Call) -> Steps:
    """A failed pod's log is all that tells of a worker that could not start."""
    yield
    run, job_name = leader_hooks.active, call.args[0].metadata.labels["job-name"]
    if call.error is None and run and run.watch and (span_id := run.watch.span_ids.get(job_name)):
        lines = Redactor(os.environ).text(str(call.result)[-_LOG_CHARACTERS:]).splitlines()
        run.session.jobs.annotate(span_id, {attr.BATCH_STDERR_TAIL: "\n".join(lines[-_LOG_LINES:]) or None})


def note_crash(call: Call) -> Steps:
    """An error in asking about one job ends Toil's thread, then its leader, and leaves the other jobs."""
    if getattr(call.args[0], "__name__", None) != "getJobExitCode":
        return
    yield
    if isinstance(call.error, Exception) and (run := leader_hooks.active) and run.watch:
        others, facts = run.watch.span_ids.copy(), {attr.JOB_EXIT_REASON: CRASHED_THE_LEADER}
        if span_id := others.pop(str(call.args[1]), None):
            run.session.jobs.finish(span_id, time.time_ns(), facts, failed=True)
            run.session.jobs.left_running.update(others.values())


def _hear(batch_id: str, status: JobStatus) -> None:
    if (run := leader_hooks.active) and run.watch:
        run.watch.hear(batch_id, status)
