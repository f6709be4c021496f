"""Kubernetes: what a Job and its pod say of how it stands, asked through the library that engines use."""

import re
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from otel_wf.base.guard import warn_once
from otel_wf.base.text import one_line
from otel_wf.conventions import outcomes
from otel_wf.schedulers.commands import PATIENCE_S, quoted, take
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.scheduler import JobStatus, Scheduler, between

_CREDENTIALS_LAST_S = 300
# By a pod's own reason, or that of its condition DisruptionTarget.
_DISRUPTIONS = {
    **dict.fromkeys(("Evicted", "EvictionByEvictionAPI", "TerminationByKubelet"), outcomes.EVICTED),
    **dict.fromkeys(("Preempting", "PreemptionByScheduler"), outcomes.PREEMPTED),
    **dict.fromkeys(
        ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "Terminated"), outcomes.NODE_LOST
    ),
    "DeadlineExceeded": outcomes.TIME_LIMIT,
}
_OWN_DISK_LIMIT = r"exceed(?:s|ed) (?:the|its) .*limit"  # An eviction has no code for this.
_NEVER_STARTS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_TOLERATION = r"([\w./-]+)(?:=([\w.-]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?"


class Kubernetes(Scheduler):
    name = "kubernetes"
    route_key = "node_selector"
    partition_options = ()
    answers_about_jobs = True

    def __init__(self, cluster: str = "default", labels: str = "") -> None:
        """``cluster`` is "NAMESPACE" or "NAMESPACE in CONTEXT". ``labels`` narrows each list to one run."""
        super().__init__(cluster)
        self._namespace, _, self._context = cluster.partition(" in ")
        self._labels = labels
        context = [f"--context={self._context}"] if self._context else []
        self.cancel_command = ("kubectl", *context, f"--namespace={self._namespace}", "delete", "job")

    def statuses(self, ended: Mapping[str, int], timeout_s: float) -> dict[str, JobStatus]:
        jobs = self._list("job", timeout_s, label_selector=self._labels)
        pods = self._list("pod", timeout_s, label_selector=self._labels or "job-name")
        if jobs is None or pods is None:
            return {}
        found = dict.fromkeys(ended, JobStatus(outcomes.GONE, "NotFound"))
        pod_of = {(pod.metadata.labels or {}).get("job-name"): pod for pod in pods}
        found |= {job.metadata.name: status_without_pod(job) for job in jobs}
        found |= {name: status_of(pod) for name, pod in pod_of.items() if name}
        if podless := {name for name in found.keys() - pod_of if found[name].outcome == outcomes.QUEUED}:
            for event in self._list("event", timeout_s, field_selector="reason=FailedCreate") or ():
                if (name := event.involved_object.name) in podless:
                    why = quoted(re.sub(r'Error creating: (?:pods ".*?" is )?', "", event.message or ""))
                    found[name] = found[name]._replace(pending_reason=event.reason, pending_meaning=why)
        return found

    def _list(self, kind: str, timeout_s: float, **selector: str) -> Sequence[Any] | None:
        try:
            api = _api("BatchV1Api" if kind == "job" else "CoreV1Api", self._context)
            method = getattr(api, f"list_namespaced_{kind}")
            return list(method(self._namespace, _request_timeout=(timeout_s, timeout_s), **selector).items)
        except Exception as error:  # The library may be absent, and its plug-ins may raise anything.
            warn_once(f"list {kind}", f"Kubernetes did not list its {kind}s: {_complaint(error)}")
            return None

    def why_unreachable(self) -> str | None:
        try:
            _api("VersionApi", self._context).get_code(_request_timeout=(PATIENCE_S, PATIENCE_S))
        except Exception as error:
            return _complaint(error)
        return None

    def refusal_of(self, rule: Rule, options: Sequence[str]) -> str | None:
        others, taints = take(rule.args, ["--toleration"])
        is_right = not others and all(re.fullmatch(_TOLERATION, taint) for taint in taints)
        return None if is_right else 'the only argument is "--toleration=KEY[=VALUE][:EFFECT]"'


def route_pod(spec: Any, rule: Rule) -> None:
    """Give a pod's specification the rule's node selector and tolerations."""
    from kubernetes.client import V1Toleration

    labels = dict(label.split("=") for label in rule.partition.split(","))
    spec.node_selector = {**(spec.node_selector or {}), **labels}
    for key, value, effect in re.findall(_TOLERATION, " ".join(take(rule.args, ["--toleration"])[1])):
        operator = "Equal" if value else "Exists"
        toleration = V1Toleration(key=key, value=value or None, effect=effect or None, operator=operator)
        spec.tolerations = [*(spec.tolerations or ()), toleration]


def cluster_of(namespace: str) -> str:
    """Name the namespace with the context in use, so that a later reader asks the same cluster."""
    from kubernetes import config

    try:
        return f"{namespace} in {config.list_kube_config_contexts()[1]['name']}"
    except config.ConfigException:  # This process is in a pod itself.
        return namespace


def status_without_pod(job: Any) -> JobStatus:
    if job.status.succeeded:
        return JobStatus(outcomes.COMPLETED, "Complete")
    if not job.status.failed:
        return JobStatus(outcomes.QUEUED)
    changes_s = [_seconds(each.last_transition_time) or 0 for each in job.status.conditions or ()]
    failed_s = min(changes_s, default=0) or None
    return JobStatus(outcomes.CANCELLED, "Failed", reason="its pod was deleted", ended_s=failed_s)


def status_of(pod: Any) -> JobStatus:
    """Read a pod with one container, which is never restarted."""
    state = next((container.state for container in pod.status.container_statuses or ()), None)
    began, end = state and (state.running or state.terminated), state and state.terminated
    start_s, deadline_s = began and _seconds(began.started_at), _seconds(pod.metadata.deletion_timestamp)
    outcome, reason = _verdict(pod, end)
    # A deleted pod runs on until its deadline, unless it heeds SIGTERM.
    is_ending = bool(start_s and deadline_s and not end)
    end_s = min(round(time.time()), deadline_s or 0) if is_ending else end and _seconds(end.finished_at)
    status = JobStatus(
        outcome or (outcomes.RUNNING if start_s else outcomes.QUEUED),
        "Terminating" if deadline_s and not end else pod.status.phase,
        exit=end and str(end.exit_code),
        reason=reason and quoted(reason),
        node=pod.spec.node_name,
        queue_s=between(_seconds(pod.metadata.creation_timestamp), start_s),
        elapsed_s=between(start_s, end_s),
        ended_s=end_s if start_s else None,
        time_limit_s=pod.spec.active_deadline_seconds,
        is_ending=is_ending,
        k8s_pod=pod.metadata.name,
        k8s_node=pod.spec.node_name,
    )
    if status.node:
        status = _with_allocation(status, pod.spec.containers[0].resources.requests or {})
    if status.outcome != outcomes.QUEUED:
        return status
    unscheduled = (c for c in pod.status.conditions or () if c.type == "PodScheduled" and c.status == "False")
    waits = (state and state.waiting) or next(unscheduled, None)
    if waits is None or waits.reason == "ContainerCreating":  # Every pod passes through that.
        return status
    why = quoted((waits.message or "").partition(" preemption:")[0])
    return status._replace(
        pending_reason=waits.reason,
        pending_meaning=why or None,
        will_never_start=waits.reason in _NEVER_STARTS,
    )


def _verdict(pod: Any, end: Any) -> tuple[str | None, str | None]:
    """Return a pod's outcome and the words for it, once it has ended or is being ended."""
    status, deadline_s = pod.status, _seconds(pod.metadata.deletion_timestamp)
    # An engine deletes each pod after its end, and that is no cancellation.
    asked_s = deadline_s and deadline_s - (pod.metadata.deletion_grace_period_seconds or 0)
    was_deleted = asked_s and (not end or (_seconds(end.finished_at) or 0) > asked_s)
    if end and not end.exit_code:
        return outcomes.COMPLETED, None
    if not (end or was_deleted or status.phase == "Failed"):
        return None, None
    disruptions = (c for c in status.conditions or () if c.type == "DisruptionTarget" and c.status == "True")
    if said := status if status.reason else next(disruptions, None):
        is_own_fault = said.reason == "Evicted" and re.search(_OWN_DISK_LIMIT, said.message or "")
        outcome = outcomes.OUT_OF_DISK if is_own_fault else _DISRUPTIONS.get(said.reason, outcomes.STOPPED)
        return outcome, ": ".join(filter(None, (said.reason, said.message)))
    if end and end.reason == "OOMKilled":
        return outcomes.OUT_OF_MEMORY, end.reason
    if was_deleted:
        return outcomes.CANCELLED, "its pod was deleted"
    if end and end.reason != "Error":  # Such as StartError, for an image that lacks the program.
        return outcomes.STOPPED, ": ".join(filter(None, (end.reason, end.message)))
    return outcomes.FAILED, None


def _with_allocation(status: JobStatus, requests: Mapping[str, str]) -> JobStatus:
    from kubernetes.utils import parse_quantity

    gpus = sum(int(amount) for name, amount in requests.items() if name.endswith("/gpu"))
    return status._replace(
        cores=float(parse_quantity(requests.get("cpu", "0"))) or None,
        memory_bytes=int(parse_quantity(requests.get("memory", "0"))) or None,
        accelerators=f"gpu:{gpus}" if gpus else None,
    )


def _seconds(moment: Any) -> int | None:
    """A container that could not start has the year 1970 for its start."""
    return (moment and round(moment.timestamp())) or None


def _complaint(error: Exception) -> str:
    return one_line(f"{type(error).__name__}: {getattr(error, 'reason', None) or error}", 200)


def _api(name: str, context: str) -> Any:
    from kubernetes import client

    return getattr(client, name)(_connection(context, int(time.monotonic() // _CREDENTIALS_LAST_S)))


@lru_cache(maxsize=4)
def _connection(context: str, period: int) -> Any:
    """Connect anew each period, since credentials expire. The library's defaults belong to the engine."""
    from kubernetes import client, config

    settings = client.Configuration()
    try:
        config.load_kube_config(context=context or None, client_configuration=settings, persist_config=False)
    except config.ConfigException:
        if context:
            raise
        config.load_incluster_config(client_configuration=settings)
    settings.retries = False
    return client.ApiClient(settings)


SCHEDULER = Kubernetes()
