"""The causes of failure that only Snakemake has."""

import re

from otel_wf.base.text import one_line
from otel_wf.conventions import causes, outcomes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import Diagnosis
from otel_wf.diagnosis.scheduler_rules import logged, no_program, node_of, not_started, verdict

GROUP_FAILED = "group_failed"  # Why a job ended that is not at fault.
# The Slurm plugin starts a rule with srun. Other lines of srun's only tell how what it had started ended.
_SRUN_FAILED = r"^srun: (?:(?:error|fatal): (?!\S+ tasks? \d)|\w+ option)|\bsrun: (?:command )?not found"


def _group_failed(facts: Facts) -> Diagnosis | None:
    if facts.job_exit_reason != GROUP_FAILED or facts.kind != kinds.JOB:
        return None
    evidence = ["Another rule of its group failed, so Snakemake gave up the whole group and its outputs."]
    return Diagnosis(causes.CANCELLED, evidence, "", secondary=True)


def _output_gone(facts: Facts) -> Diagnosis | None:
    if facts.missing_output is None or facts.kind != kinds.JOB:
        return None
    evidence = [f"The job passed, but Snakemake's main process then did not find {facts.missing_output}."]
    advice = "Raise --latency-wait if the file is there now. Otherwise find what removed it."
    return Diagnosis(causes.MISSING_OUTPUT, evidence, advice)


def _srun_failed(facts: Facts) -> Diagnosis | None:
    line = logged(facts, _SRUN_FAILED)
    has_verdict = facts.logged_outcome or facts.batch_outcome not in (None, outcomes.FAILED, outcomes.UNKNOWN)
    if not line or has_verdict:
        return None
    advice = "Correct what it complains of, in the rule's threads and resources or on the node."
    return not_started(facts, "srun could not start the rule inside its Slurm job.", line, advice)


def _failed_around_its_rule(facts: Facts) -> Diagnosis | None:
    """Quote the Snakemake that ran the job, where no rule is known to have failed."""
    is_plain = facts.batch_outcome == outcomes.FAILED and not (facts.logged_outcome or facts.exception_type)
    if facts.kind != kinds.JOB or not (is_plain and facts.batch_log):
        return None
    # An error's name has a line to itself, and its message follows.
    errors = re.split(r"(?m)^(?=\w+(?:Exception|Error)\b)", facts.batch_log)
    if not facts.host and (not errors[1:] or no_program(facts)):
        return None
    line = f"Its batch log says: {one_line(errors[-1], 500)}" if errors[1:] else logged(facts, r"\S")
    what = (
        "The rule passed, but the Snakemake that ran its job then failed."
        if facts.host
        else f"The Snakemake that ran its job on {node_of(facts)} failed, and left no record of the rule."
    )
    return Diagnosis(causes.UNKNOWN, [what, line, verdict(facts)], f"Read {facts.batch_stderr_path}.")


def _locked(facts: Facts) -> Diagnosis | None:
    if facts.lock_holder is None:
        return None
    evidence = f"Snakemake could not lock the folder. The lock is that of {facts.lock_holder}, which"
    if not facts.lock_is_stale:
        advice = "Wait for that run to end, or stop it. Leave the lock in place."
        return Diagnosis(causes.WORKFLOW_ERROR, [f"{evidence} is still running."], advice)
    advice = (
        "The lock is stale. Once any jobs that the run left on a cluster have ended, remove it with "
        f"`snakemake --unlock`. {facts.engine.resume}"
    )
    return Diagnosis(causes.WORKFLOW_ERROR, [f"{evidence} is dead."], advice, reason="stale_lock")


LEADER_RULES = (_group_failed, _output_gone, _srun_failed, _failed_around_its_rule)
EXCEPTION_RULES = (_locked,)
