"""Submits the leader's jobs with their routes and requests, and tells the session what became of that.

The batch system gets a copy of a job. The job store keeps what was declared, and the job sees that.
"""

import copy
import os
import shlex
import sys
from dataclasses import dataclass
from typing import Any

from otel_wf import engines
from otel_wf.base.errors import StopRun
from otel_wf.base.guard import say, warn_once
from otel_wf.base.hooks import Call, Steps, patch_object
from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration
from otel_wf.conventions import attributes as attr
from otel_wf.engines.toil import context, descriptions, leader_hooks
from otel_wf.engines.toil.batch_systems import toils_batch_system
from otel_wf.engines.toil.descriptions import REQUESTS_STAMP, RETRY_STAMP, RULES_STAMP, overrides_of
from otel_wf.engines.toil.routing import demand_in, rules_in
from otel_wf.engines.toil.seams import SUBMIT_JOB
from otel_wf.leader.jobs import AttributeUpdates
from otel_wf.schedulers import NAMES, scheduler_named
from otel_wf.schedulers.commands import quoted, take
from otel_wf.schedulers.routes import GPU, Demand, Rule, accelerators_in, first_match
from otel_wf.schedulers.scheduler import Scheduler

_STATE = "otel_wf_cluster"  # Set on the batch system.
_entering: object = None  # The options of the run that is being set up.


@dataclass
class _Submission:
    demand: Demand
    rule: Rule | None
    span_id: str | None
    time_limit_s: float | None  # From the file of requests.
    toil_id: int | None = None

    def annotate(self, facts: AttributeUpdates) -> None:
        if self.span_id and (run := leader_hooks.active):
            run.session.jobs.annotate(self.span_id, facts)

    def follow(self, scheduler: Scheduler | None, batch_id: str) -> None:
        if self.span_id and scheduler and (run := leader_hooks.active):
            run.watch = run.session.follow(self.span_id, scheduler, batch_id)

    def refuse(self, said: str, retries_s: float | None = None) -> None:
        self.annotate({attr.BATCH_REJECTION: (said := quoted(said))})
        routed = f", sent to {self.rule.partition} by {self.rule.name}" if self.rule else ""
        message = f"submit_rejected: {self.demand.step}{routed}: {said}"
        if retries_s is not None:
            message += (
                f"\nToil tries again for {format_duration(retries_s)} (--statePollingTimeout) and submits "
                "nothing else meanwhile. If waiting cannot help, stop the run, correct this and use "
                "--restart."
            )
        warn_once(f"refused {self.demand.step} {said}", message)


class _Cluster:
    def __init__(self, leader: Any) -> None:
        name, self.store = leader.config.batchSystem, leader.jobStore
        self.system = toils_batch_system(name)
        self.scheduler = (usual := scheduler_named(name)) and usual.of_cluster(self.system.cluster())
        if name == "kubernetes":
            from otel_wf.schedulers.kubernetes import Kubernetes, cluster_of

            labels = f"toil_run={leader.batchSystem.run_id}"
            self.scheduler = Kubernetes(cluster_of(leader.batchSystem.namespace), labels)
        # By command, since the submit thread can have a job before issueBatchJob has returned its ID.
        self.waiting: dict[str, _Submission] = {}
        self.submitting: _Submission | None = None
        self.entries: dict[str, str | None] = {}  # Each issued step's, in the file of requests.


def enter(call: Call) -> Steps:
    """Note that a run begins, since `toil kill` makes a config too and a wrong file must not stop it."""
    global _entering
    _entering = call.instance.options
    yield
    _entering = None
    if isinstance(error := call.error, StopRun):  # A traceback would only bury the line to correct.
        usual, message = sys.excepthook, f"error: {error}\nNo job was submitted."
        sys.excepthook = lambda kind, value, tb: say(message) if value is error else usual(kind, value, tb)


def read_files(call: Call) -> Steps:
    """Read the user's files before the job store is made, so that the same command works once mended."""
    yield
    if call.argument("options") is not _entering or call.error is not None:
        return
    config, settings = call.instance, engines.current_settings()
    system, site_args = config.batchSystem, (getattr(config, "slurm_args", None) or "").split()
    for stamp in (RULES_STAMP, REQUESTS_STAMP):
        vars(config).pop(stamp, None)  # A restart has the earlier start's config.
    if settings.requests_file is not None:
        from otel_wf.engines.toil.request_file import stamp_requests

        stamp_requests(settings.requests_file, config, site_args)
    if (path := settings.routes) is not None:
        from otel_wf.schedulers.routes_file import check_rules, load_rules

        rules = load_rules(path)
        if (scheduler := scheduler_named(system)) is None:
            warn_once("routes", f"{path} has no effect on {system}. Routes are for {', '.join(NAMES)}.")
            return
        if unchecked := check_rules(rules, path, scheduler, site_args):
            warn_once("routes", f"the partitions in {path} could not be checked: {unchecked}")
        setattr(config, RULES_STAMP, list(map(tuple, rules)))  # A node without otel-wf must unpickle it.


def attach(call: Call) -> Steps:
    """Take part in this leader's submissions. Once all has passed, warn of requests that no job used."""
    cluster, config = _Cluster(call.instance), call.instance.config
    entries = getattr(config, REQUESTS_STAMP, ())
    if not (cluster.scheduler or cluster.system.facts_at_issue or entries):
        return
    setattr(call.instance.batchSystem, _STATE, cluster)
    patch_object(call.instance.batchSystem, SUBMIT_JOB)
    yield
    unused = [entry for entry in entries if entry not in cluster.entries.values()]
    if unused and call.error is None and not config.restart:
        from otel_wf.schedulers.toml_tables import nearest

        names = one_line(", ".join(f'"{entry}"' for entry in unused), 300)
        guess = nearest(unused[0], sorted(step for step, entry in cluster.entries.items() if entry != step))
        warn_once("requests", f"OTEL_WF_SIZING has requests that no job was submitted with: {names}.{guess}")


def issue(call: Call) -> Steps:
    """Choose a job's route and request. This runs inside the hook that opens its span, if there is one."""
    cluster: _Cluster = getattr(call.instance, _STATE)
    description, config, assignment = call.args[1], call.instance.config, context.in_process
    command, demand, rules = call.argument("command"), demand_in(description), rules_in(config)
    # Under --export=NONE, nothing else makes a worker heed the user's files.
    if assignment is None and (rules or hasattr(config, REQUESTS_STAMP)):
        call.replace("command", command := context.with_assignment(command, None, cluster.store))
    cluster.entries[demand.step] = descriptions.entry_for(description)
    if demand.hint and rules and not any(rule.hints and rule.takes_hint(demand.hint) for rule in rules):
        warn_once(f"hint {demand.hint}", f'no route takes the hint "{demand.hint}" of {demand.step}.')
    if descriptions.stays_with_leader(description, config):
        return
    rule, system = first_match(rules, demand), cluster.system
    changes: dict[str, Any] = overrides_of(description)
    job = _Submission(demand, rule, assignment and assignment.span_id, changes.get("walltime"))
    job.annotate({attr.BATCH_ROUTE: rule and rule.name})
    if assignment and assignment.reserved_bytes:
        changes["memory"] = assignment.reserved_bytes
    if rule and demand.accelerators and (system.submits_gpus or rule.accelerators):
        # The route asks for the other devices, which Toil would refuse or call GPUs.
        changes["accelerators"] = [*filter(_is_gpu, description.accelerators)] if system.submits_gpus else []
    if changes:  # By position, since batch systems differ in their name for this argument.
        call.args = (call.args[0], _with(copy.deepcopy(description), changes), *call.args[2:])
    if cluster.scheduler is not None:
        cluster.waiting[command] = job
    yield
    if call.error is not None:
        cluster.waiting.pop(command, None)
    elif system.facts_at_issue is not None:
        job.annotate(facts := system.facts_at_issue(call.instance, call.result))
        job.follow(cluster.scheduler, facts[attr.BATCH_JOB_ID])


def raise_for_retry(call: Call) -> Steps:
    """Let Toil raise the file's amounts after a failure, as by --doubleMem."""
    description = call.instance
    if not (amounts := overrides_of(description)):
        return
    declared = {name: getattr(description, name, None) for name in amounts}
    _with(description, amounts)
    yield
    # The others are not kept, since the file may ask for less at a restart.
    raised = {name: now for name in amounts if (now := getattr(description, name)) > amounts[name]}
    _with(description, declared)
    setattr(description, RETRY_STAMP, {**getattr(description, RETRY_STAMP, {}), **raised})


def route_pod(call: Call) -> Steps:
    cluster: _Cluster | None = getattr(call.instance, _STATE, None)
    job = cluster and cluster.waiting.pop(call.args[0], None)
    yield
    if job and job.rule and call.error is None:
        from otel_wf.schedulers import kubernetes

        kubernetes.route_pod(call.result, job.rule)


def prepare(call: Call) -> Steps:
    cluster: _Cluster | None = getattr(call.instance.boss, _STATE, None)
    if cluster is None or (scheduler := cluster.scheduler) is None:
        return
    # By value, since Toil 9.6.0 passes some batch systems one argument more than they take.
    command = next((word for word in call.args if isinstance(word, str) and word in cluster.waiting), "")
    cluster.submitting = job = cluster.waiting.pop(command, None)
    if job is None:
        return
    job.toil_id, config, system = call.argument("jobID"), call.instance.boss.config, cluster.system
    # --slurmTime beats a job's own walltime, and is all that older Toils have. Only this thread reads it.
    if job.time_limit_s:
        usual_s, config.slurm_time = config.slurm_time, job.time_limit_s
    yield
    if job.time_limit_s:
        config.slurm_time = usual_s
    if call.error is not None:
        return job.refuse(f"{type(call.error).__name__}: {call.error}")
    if system.submits_commands:
        return _route_commands(call.result, scheduler, job.rule) if job.rule else None
    line = call.result[0] if isinstance(call.result, tuple) else call.result  # LSF's has variables after it.
    end = len(line) - (len(shlex.split(command)) if system.splits_command else 1)
    options = line[:end]
    if job.rule is not None:
        line[:end] = options = scheduler.routed(options, job.rule, job.demand.accelerators)
    for partition in take(options, scheduler.partition_options)[1][-1:]:
        job.annotate({attr.BATCH_PARTITION_REQUESTED: partition})


def submit(call: Call) -> Steps:
    batch_system = call.instance.boss
    cluster: _Cluster | None = getattr(batch_system, _STATE, None)
    if cluster is None or (job := cluster.submitting) is None:
        return
    yield
    if call.error is not None:
        # The error's own text repeats the whole submit line, --setEnv values and all.
        if (said := getattr(call.error, "stderr", None)) is None:
            return job.refuse(str(call.error))
        return job.refuse(said or "no reason given", batch_system.config.state_polling_timeout)
    if (batch_id := str(call.result).strip()).startswith("NOT_SUBMITTED"):
        return job.refuse("bsub gave no job ID; Toil's log has its answer")
    streams = {attr.BATCH_STDOUT_PATH: "out", attr.BATCH_STDERR_PATH: cluster.system.stderr_log}
    logs = {key: batch_system.format_std_out_err_path(job.toil_id, batch_id, streams[key]) for key in streams}
    job.annotate({key: os.path.abspath(path) for key, path in logs.items() if path != os.devnull})
    job.follow(cluster.scheduler, batch_id)


def _route_commands(commands: Any, scheduler: Scheduler, rule: Rule) -> None:
    from otel_wf.schedulers.htcondor import commands_in

    own = ["-append", f"requirements = {commands.get('requirements', '')}"]
    for name, value in commands_in(scheduler.routed(own, rule)).items():
        commands[name] = value


def _is_gpu(wanted: Any) -> bool:
    return accelerators_in(f"{wanted['kind']}:{wanted.get('model', '')}:1")[0].kind == GPU


def _with(description: Any, requirements: dict[str, Any]) -> Any:
    for name, amount in requirements.items():
        setattr(description, name, amount)
    return description
