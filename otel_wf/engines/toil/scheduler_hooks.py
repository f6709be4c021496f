"""Takes a job's end from the answers that Toil gets from its scheduler, and notes when one crashes Toil."""

import os
import time

from otel_wf.base.hooks import Call, Steps
from otel_wf.conventions import attributes as attr, outcomes
from otel_wf.engines.toil import cluster_hooks
from otel_wf.engines.toil.batch_systems import CRASHED_THE_LEADER
from otel_wf.redaction import Redactor

_LOG_CHARACTERS, _LOG_LINES = 20_000, 20


def read_qacct(call: Call) -> Steps:
    """Toil asks qacct about each job that has ended, and keeps only its exit status."""
    command = call.args[0]
    if command[0] != "qacct":
        return
    yield
    if call.error is None and (cluster := cluster_hooks.active):
        from otel_wf.schedulers.grid_engine import parse_qacct

        for job_id, status in parse_qacct(call.result, command[2:3]).items():
            cluster.hear(job_id, status)


def read_pod(call: Call) -> Steps:
    """Toil deletes a pod as soon as it has seen its end, and with it all that Kubernetes knew."""
    yield
    job = call.args[0]
    if (
        call.error is None
        and (cluster := cluster_hooks.active)
        and (job.status.succeeded or job.status.failed)
    ):
        from otel_wf.schedulers import kubernetes

        pod = call.result
        cluster.hear(
            job.metadata.name, kubernetes.status_of(pod) if pod else kubernetes.status_without_pod(job)
        )


def note_stuck_pod(call: Call) -> Steps:
    """Toil deletes a pod that it takes for stuck, which would otherwise read as a user's cancellation."""
    yield
    if call.result and (cluster := cluster_hooks.active):
        from otel_wf.schedulers import kubernetes

        pod = call.args[0]
        outcome, reason = outcomes.OUT_OF_MEMORY, "Toil deleted its pod, which was stuck at its memory limit"
        if waits_in := call.argument("reason"):
            outcome = outcomes.STOPPED
            reason = f"Toil deleted its pod, which was stuck in {waits_in}; `kubectl get events` says why"
        status = kubernetes.status_of(pod)._replace(outcome=outcome, reason=reason)
        cluster.hear(pod.metadata.labels["job-name"], status)


def read_pod_log(call: Call) -> Steps:
    """A failed pod's log is all that tells of a worker that could not start."""
    yield
    cluster, job_name = cluster_hooks.active, call.args[0].metadata.labels["job-name"]
    if call.error is None and cluster and cluster.session and (span_id := cluster.submitted.get(job_name)):
        lines = Redactor(os.environ).text(str(call.result)[-_LOG_CHARACTERS:]).splitlines()
        tail = "\n".join(lines[-_LOG_LINES:]) or None
        cluster.session.jobs.annotate(span_id, {attr.BATCH_STDERR_TAIL: tail})


def note_crash(call: Call) -> Steps:
    """An error in asking about one job ends Toil's thread, then its leader, and leaves the other jobs."""
    if getattr(call.args[0], "__name__", None) != "getJobExitCode":
        return
    yield
    cluster, batch_id = cluster_hooks.active, str(call.args[1])
    if not isinstance(call.error, Exception) or not cluster or not cluster.session:
        return
    if span_id := cluster.submitted.pop(batch_id, None):
        facts = {attr.JOB_EXIT_REASON: CRASHED_THE_LEADER}
        cluster.session.jobs.finish(span_id, time.time_ns(), facts, failed=True)
        cluster.session.jobs.left_running.update(cluster.submitted.values())
