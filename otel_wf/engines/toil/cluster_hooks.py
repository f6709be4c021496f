"""Routes the leader's jobs as they are submitted, and tells the session what the scheduler made of them."""

import copy
import os
import shlex
import sys
from dataclasses import dataclass, field
from typing import Any

from otel_wf import engines
from otel_wf.base.errors import StopRun
from otel_wf.base.guard import say, warn_once
from otel_wf.base.hooks import Call, Steps, patch_object
from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration
from otel_wf.conventions import attributes as attr
from otel_wf.engines.toil import context, leader_hooks
from otel_wf.engines.toil.batch_systems import ToilsBatchSystem, toils_batch_system
from otel_wf.engines.toil.chaining import RULES_STAMP, demand_in
from otel_wf.engines.toil.descriptions import stays_with_leader
from otel_wf.engines.toil.seams import ROUTE_JOB
from otel_wf.leader.jobs import AttributeUpdates
from otel_wf.leader.scheduler_watch import SchedulerWatch
from otel_wf.leader.session import Session
from otel_wf.redaction import Redactor
from otel_wf.schedulers import NAMES, scheduler_named
from otel_wf.schedulers.options import take
from otel_wf.schedulers.routes.rules import (
    GPU,
    Demand,
    Rule,
    accelerators_in,
    first_match,
    from_text,
    to_text,
)
from otel_wf.schedulers.scheduler import JobStatus, Scheduler

_STATE = "otel_wf_cluster"  # Set on the batch system.
_SWEEP_EVERY = 1000  # Jobs, after which those that are recorded are forgotten.
_entering: object = None  # The options of the run that is being set up.


@dataclass
class _Submission:
    demand: Demand
    rule: Rule | None
    span_id: str | None
    toil_id: int | None = None


@dataclass
class _Cluster:
    system: ToilsBatchSystem
    scheduler: Scheduler | None
    rules: list[Rule]
    name: str | None = None  # Where it is not the local scheduler's.
    # By command, since the submit thread can have a job before issueBatchJob has returned its ID.
    waiting: dict[str, _Submission] = field(default_factory=dict)
    submitting: _Submission | None = None
    submitted: dict[str, str] = field(default_factory=dict)  # Span IDs, by the scheduler's IDs.
    session: Session | None = None
    watch: SchedulerWatch | None = None

    def annotate(self, job: _Submission, facts: AttributeUpdates) -> None:
        if self.session is not None and job.span_id is not None:
            self.session.jobs.annotate(job.span_id, facts)

    def follow(self, job: _Submission, batch_id: str) -> None:
        if self.session and self.scheduler and job.span_id is not None:
            self.annotate(job, {attr.BATCH_JOB_ID: batch_id, attr.BATCH_CLUSTER: self.name})
            self.watch = self.session.follow(job.span_id, self.scheduler, batch_id)
            self.submitted[batch_id] = job.span_id
            if len(self.submitted) % _SWEEP_EVERY == 0:
                self.submitted = {key: at for key, at in self.submitted.items() if self.session.jobs.get(at)}

    def hear(self, batch_id: str, status: JobStatus) -> None:
        if self.watch and batch_id in self.submitted:
            self.watch.hear(self.submitted[batch_id], status)


active: _Cluster | None = None  # That of the latest batch system.


def enter(call: Call) -> Steps:
    """`toil kill` and its like make a config too, and wrong rules must not stop those."""
    global _entering
    _entering = call.instance.options
    yield
    _entering = None
    if isinstance(call.error, StopRun):
        _show_plainly(call.error)


def load_routes(call: Call) -> Steps:
    """Read the routes before the job store is made, so that the same command works once they are mended."""
    yield
    config = call.instance
    if call.argument("options") is not _entering or call.error is not None:
        return
    vars(config).pop(RULES_STAMP, None)  # A restart has the earlier start's config.
    if (path := engines.current_settings().routes) is None:
        return
    from otel_wf.schedulers.partitions import check_rules
    from otel_wf.schedulers.routes.file import load_rules

    rules, system = load_rules(path), config.batchSystem
    if (scheduler := scheduler_named(system)) is None:
        warn_once("routes", f"{path} has no effect on {system}. Routes are for {', '.join(NAMES)}.")
        return
    site_args = (getattr(config, "slurm_args", None) or "").split()
    if unchecked := check_rules(rules, path, scheduler, site_args):
        warn_once("routes", f"the partitions in {path} could not be checked: {unchecked}")
    setattr(config, RULES_STAMP, to_text(rules))


def attach(call: Call) -> Steps:
    global active
    yield
    if call.error is not None:
        return
    config, batch_system = call.argument("config"), call.result
    system, scheduler = toils_batch_system(config.batchSystem), scheduler_named(config.batchSystem)
    name = system.cluster()
    scheduler = scheduler and scheduler.of_cluster(name)
    if config.batchSystem == "kubernetes":
        from otel_wf.schedulers.kubernetes import Kubernetes, cluster_of

        name = cluster_of(batch_system.namespace)
        scheduler = Kubernetes(name, labels=f"toil_run={batch_system.run_id}")
    active = _Cluster(system, scheduler, from_text(getattr(config, RULES_STAMP, "[]")), name)
    setattr(batch_system, _STATE, active)
    patch_object(batch_system, ROUTE_JOB)


def issue(call: Call) -> Steps:
    """Inside the hook that opens the job's span, if the run is recorded."""
    batch_system, description = call.instance, call.args[1]
    state: _Cluster = getattr(batch_system, _STATE)
    if state.session is None and leader_hooks.active is not None:
        state.session = leader_hooks.active.session
    assignment, command = context.in_process, call.argument("command")
    if assignment is None and state.rules:  # Under --export=NONE nothing else tells the worker of the rules.
        call.replace("command", command := context.with_assignment(command, None))
    demand = demand_in(getattr(description, leader_hooks.DECLARED_STAMP, description))
    is_submitted = not stays_with_leader(description, batch_system.config)
    rule = first_match(state.rules, demand) if is_submitted else None
    job = _Submission(demand, rule, assignment and assignment.span_id)
    if rule is not None or demand.hint:
        state.annotate(job, {attr.BATCH_ROUTE: rule and rule.name, attr.REQUEST_HINT: demand.hint})
    if demand.hint and state.rules and not any(r.hints and r.takes_hint(demand.hint) for r in state.rules):
        warn_once(f"hint {demand.hint}", f'no route takes the hint "{demand.hint}" of {demand.step}.')
    if not is_submitted:
        return
    if rule is not None and demand.accelerators and (state.system.submits_gpus or rule.accelerators):
        leader_hooks.replace_description(call, _without_routed_devices(description, state.system))
    if state.scheduler is not None:
        state.waiting[command] = job
    yield
    if call.error is not None:
        state.waiting.pop(command, None)
    elif facts := state.system.facts_at_issue(batch_system, call.result):
        state.annotate(job, facts)
        state.follow(job, facts[attr.BATCH_JOB_ID])


def route_pod(call: Call) -> Steps:
    state: _Cluster | None = getattr(call.instance, _STATE, None)
    job = state and state.waiting.pop(call.args[0], None)
    yield
    if job and job.rule and call.error is None:
        from otel_wf.schedulers import kubernetes

        kubernetes.route_pod(call.result, job.rule)


def prepare(call: Call) -> Steps:
    state: _Cluster | None = getattr(call.instance.boss, _STATE, None)
    if state is None or (scheduler := state.scheduler) is None:
        return
    # By value, since Toil 9.6.0 passes some batch systems one argument more than they take.
    command = next((word for word in call.args if isinstance(word, str) and word in state.waiting), "")
    state.submitting = job = state.waiting.pop(command, None)
    if job is None:
        return
    job.toil_id = call.argument("jobID")
    yield
    if call.error is not None:
        _refused(state, job, f"{type(call.error).__name__}: {call.error}", None)
        return
    if state.system.submits_commands:
        return _route_commands(call.result, scheduler, job.rule) if job.rule else None
    line = call.result[0] if state.system.returns_environment else call.result
    end = len(line) - (len(shlex.split(command)) if state.system.splits_command else 1)
    options = line[:end]
    if job.rule is not None:
        line[:end] = options = scheduler.routed(options, job.rule, job.demand.accelerators)
    for partition in take(options, scheduler.partition_options)[1][-1:]:
        state.annotate(job, {attr.BATCH_PARTITION_REQUESTED: partition})


def _route_commands(commands: Any, scheduler: Scheduler, rule: Rule) -> None:
    from otel_wf.schedulers.htcondor import commands_in

    own = ["-append", f"requirements = {commands.get('requirements', '')}"]
    for name, value in commands_in(scheduler.routed(own, rule)).items():
        commands[name] = value


def submit(call: Call) -> Steps:
    batch_system = call.instance.boss
    state: _Cluster | None = getattr(batch_system, _STATE, None)
    if state is None or (job := state.submitting) is None:
        return
    yield
    if call.error is not None:
        # The error's own text repeats the whole submit line, --setEnv values and all.
        said = getattr(call.error, "stderr", None)
        retries_s = None if said is None else batch_system.config.state_polling_timeout
        _refused(state, job, str(call.error) if said is None else said or "no reason given", retries_s)
    elif (batch_id := str(call.result).strip()).startswith("NOT_SUBMITTED"):
        _refused(state, job, "bsub gave no job ID; Toil's log has its answer", None)
    else:
        facts = {}
        for name, stream in ((attr.BATCH_STDOUT_PATH, "out"), (attr.BATCH_STDERR_PATH, "err")):
            path = batch_system.format_std_out_err_path(
                job.toil_id, batch_id, "out" if state.system.joins_streams else stream
            )
            if path != os.devnull:
                facts[name] = os.path.abspath(path)
        state.annotate(job, facts)
        state.follow(job, batch_id)


def _show_plainly(error: StopRun) -> None:
    """Should nobody catch it, a traceback would only bury the line to correct."""
    usual, message = sys.excepthook, f"error: {error}\nNo job was submitted."
    sys.excepthook = lambda kind, value, trace: say(message) if value is error else usual(kind, value, trace)


def _refused(state: _Cluster, job: _Submission, said: str, retries_s: float | None) -> None:
    said = one_line(Redactor(os.environ).text(said), 600)
    state.annotate(job, {attr.BATCH_REJECTION: said})
    routed = f", sent to {job.rule.partition} by {job.rule.name}" if job.rule else ""
    message = f"submit_rejected: {job.demand.step}{routed}: {said}"
    if retries_s is not None:
        message += (
            f"\nToil tries again for {format_duration(retries_s)} (--statePollingTimeout) and submits "
            "nothing else meanwhile. If waiting cannot help, stop the run, correct this and use --restart."
        )
    warn_once(f"refused {job.demand.step} {said}", message)


def _without_routed_devices(description: Any, system: ToilsBatchSystem) -> Any:
    """Copy a job without the devices that its route asks for, which Toil would refuse or call GPUs."""
    shown = copy.deepcopy(description)
    shown.accelerators = [
        wanted
        for wanted in description.accelerators
        if system.submits_gpus
        and accelerators_in(f"{wanted['kind']}:{wanted.get('model', '')}:1")[0].kind == GPU
    ]
    return shown
