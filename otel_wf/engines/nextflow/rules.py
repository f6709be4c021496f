"""The causes of failure that only Nextflow has."""

from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import Diagnosis
from otel_wf.diagnosis.scheduler_rules import at_time_limit, is_open_to, logged

OVER_TIME = "OVER_TIME"  # The reason for a job's end where the local executor has stopped it.
_AFTER_SIGUSR2 = 140


def _stopped(facts: Facts) -> Diagnosis | None:
    """Explain a task that Nextflow killed as the run ended, which to its monitor was only a signal."""
    if not is_open_to(facts):
        return None
    if facts.job_exit_reason == kinds.WITHDRAWN:
        evidence = ["Nextflow stopped it, since the run had failed."]
        return Diagnosis(causes.CANCELLED, evidence, "", secondary=True)
    if facts.job_exit_reason == kinds.RUN_STOPPED:
        evidence = ["The run was stopped before this job had finished."]
        return Diagnosis(causes.CANCELLED, evidence, facts.engine.resume)
    return None


def _over_time(facts: Facts) -> Diagnosis | None:
    """Nextflow has Slurm send SIGUSR2 before the limit and then stops the task, so Slurm sees no timeout."""
    if facts.job_exit_reason == OVER_TIME and is_open_to(facts):
        return at_time_limit(facts)
    is_warned = facts.job_exit_code == _AFTER_SIGUSR2 and facts.batch_system == "slurm"
    if not (is_warned and facts.requested_walltime_s and is_open_to(facts)):
        return None
    return at_time_limit(facts, "Nextflow stops a task at Slurm's warning, 30 to 90 s before the limit.")


def _failed_after_its_script(facts: Facts) -> Diagnosis | None:
    """A job is judged by itself only if its task did not fail, and it has a host only if a monitor ran."""
    if facts.kind != kinds.JOB or facts.host is None or facts.job_exit_code in (None, 0) or facts.signal:
        return None
    what = f"Its script passed, and Nextflow's wrapper then failed with status {facts.job_exit_code}."
    advice = "Look at its afterScript, and at the copying of its outputs from scratch."
    return Diagnosis(causes.EXIT_STATUS, [what, logged(facts, r"\S")], advice)


LEADER_RULES = (_stopped, _over_time, _failed_after_its_script)
