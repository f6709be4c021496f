"""The causes of failure that only Toil and its runners have."""

import re

from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration
from otel_wf.conventions import causes
from otel_wf.diagnosis import scheduler_rules as scheduler
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import Diagnosis, out_of_time, quoted
from otel_wf.engines.toil.batch_systems import CRASHED_THE_LEADER, toils_batch_system
from otel_wf.engines.toil.descriptions import STOPS_A_SERVICE

_NO_JOB_STORE = r"Could not access the job store|NoSuchJobStoreException"
_NO_JOB_STORE_STATUS = 76
# Toil has Slurm signal a worker 30 s before its limit, and Slurm may be a minute early.
_WARNING_S = 90
_WARNING_SIGNALS = ("SIGUSR2", "SIGINT")
# What a refusal mentions, and what to change.
_FIXES = (
    (r"prepareSubmission\(\)", "Toil 9.6.0 cannot submit to this batch system. Use Toil 9.5."),
    (r"(?i)accelerator", "Add a rule for the accelerator to OTEL_WF_ROUTES, or do not ask for it."),
)


def _torn_down(facts: Facts) -> Diagnosis | None:
    if STOPS_A_SERVICE not in (facts.exception_message or ""):
        return None
    return Diagnosis(causes.CANCELLED, ["Toil stopped this service because another job failed."], "", True)


def _refused_by_toil(facts: Facts) -> Diagnosis | None:
    fix = next((fix for pattern, fix in _FIXES if re.search(pattern, facts.rejection or "")), None)
    if fix is None and (system := toils_batch_system(facts.batch_system)).time_option:
        fix = f"Change what it complains of, in the job's request, {system.arguments_variable} or a route."
    found = scheduler.submit_rejected(facts)
    return found._replace(advice=fix) if found and fix else None


def _crashed_the_leader(facts: Facts) -> Diagnosis | None:
    if facts.job_exit_reason != CRASHED_THE_LEADER or not scheduler.is_open_to(facts):
        return None
    crash = "That crashed Toil's leader, which fails when a job leaves the queue without an exit status."
    rules = (scheduler.cancelled, scheduler.over_memory, scheduler.stopped_by_the_scheduler)
    found = next(filter(None, (rule(facts) for rule in rules)), None)
    if found is None:
        crash = "Toil's leader crashed in asking the scheduler how this job had ended."
        signal = signal_in(int(code)) if (code := facts.batch_exit or "").isdecimal() else None
        died = signal and f"The worker died of {signal}."
        cause = causes.KILLED if died else causes.UNKNOWN
        found = Diagnosis(cause, [died, scheduler.verdict(facts)], facts.engine.resume)
    advice = f"`otel-wf status` lists the jobs that it left behind. {found.advice}"
    return found._replace(evidence=[*found.evidence, crash], advice=advice)


def _requeued_elsewhere(facts: Facts) -> Diagnosis | None:
    """The usual advice names an option of Slurm's."""
    found = scheduler.requeued(facts) if facts.batch_system not in (None, "slurm") else None
    return found and found._replace(advice="")


def _over_time(facts: Facts) -> Diagnosis | None:
    system = toils_batch_system(facts.batch_system)
    if not system.time_option or not (found := scheduler.over_time(facts)):
        return None
    advice = f"Ask for more time, with {system.time_option} in {system.arguments_variable} or a route's args."
    return found if found.reason else found._replace(advice=advice)


def _may_be_doubled(facts: Facts) -> Diagnosis | None:
    found = scheduler.over_memory(facts) if facts.job_exit_reason == "MEMLIMIT" else None
    return found and found._replace(advice=f"{found.advice} With --doubleMem, Toil doubles it on a retry.")


def _past_max_duration(facts: Facts) -> Diagnosis | None:
    if facts.job_exit_reason != "MAXJOBDURATION" or not scheduler.is_open_to(facts, causes.TIME_LIMIT):
        return None
    evidence = ["Toil killed the job, which had run for longer than --maxJobDuration."]
    return out_of_time(facts, evidence, "Raise --maxJobDuration, or split the input.")


def _warned_of_the_limit(facts: Facts) -> Diagnosis | None:
    limit_s, elapsed_s = facts.batch_time_limit_s, facts.batch_elapsed_s
    if limit_s is None or elapsed_s is None or elapsed_s < limit_s - _WARNING_S:
        return None
    signalled = facts.signal in _WARNING_SIGNALS or facts.exception_type == "KeyboardInterrupt"
    if not (signalled or scheduler.over_time(facts)):
        return None
    early = f"It ran for {format_duration(elapsed_s)}: Toil stops a job when Slurm warns of the limit."
    return scheduler.at_time_limit(facts, early if elapsed_s < limit_s else None)


def _lost_track(facts: Facts) -> Diagnosis | None:
    if facts.job_exit_reason != "MISSING" or not (found := scheduler.cancelled(facts)):
        return None
    evidence = ["Toil cancelled the job, which it could no longer find.", scheduler.verdict(facts)]
    return found._replace(evidence=evidence)


def _no_job_store(facts: Facts) -> Diagnosis | None:
    logged = scheduler.logged(facts, _NO_JOB_STORE)
    if not (logged or facts.job_exit_code == _NO_JOB_STORE_STATUS):
        return None
    what = f"The worker on {scheduler.node_of(facts)} could not open the job store {facts.job_store}."
    advice = "Put the job store (--jobStore) on a file system that every node shares."
    return scheduler.not_started(facts, what, logged, advice)


def _expression(facts: Facts) -> Diagnosis | None:
    message = facts.exception_message or ""
    if facts.expression is None or "Expression evaluation error" not in message + (facts.stack_trace or ""):
        return None
    errors = re.findall(r"\b\w*Error: .*", message) or message.strip().splitlines()[-1:]
    if "stdout was: 'undefined'" in message:
        errors = []
    evidence = [
        f"This expression failed: {one_line(facts.expression, 400)}",
        facts.expression_inputs and f"It was given {one_line(facts.expression_inputs, 400)}",
        quoted(facts, errors[-1]) if errors else "Its value is undefined.",
    ]
    return Diagnosis(
        causes.EXCEPTION, evidence, "Make the expression handle that value, or supply the input."
    )


LEADER_RULES = (
    *(_torn_down, _refused_by_toil, _crashed_the_leader, _may_be_doubled, _past_max_duration, _over_time),
    *(_requeued_elsewhere, _warned_of_the_limit, _lost_track, _no_job_store),
)
EXCEPTION_RULES = (_expression,)
