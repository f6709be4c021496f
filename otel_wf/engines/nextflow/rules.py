"""The causes of failure that only Nextflow has."""

from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import Diagnosis
from otel_wf.diagnosis.scheduler_rules import at_time_limit, is_open_to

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


def _warned_of_its_time(facts: Facts) -> Diagnosis | None:
    """Nextflow has Slurm send SIGUSR2 before the limit and then stops the task, so Slurm sees no timeout."""
    is_warned = facts.job_exit_code == _AFTER_SIGUSR2 and facts.batch_system == "slurm"
    if not (is_warned and facts.requested_walltime_s and is_open_to(facts)):
        return None
    return at_time_limit(facts, "Nextflow stops a task at Slurm's warning, 30 to 90 s before the limit.")


LEADER_RULES = (_stopped, _warned_of_its_time)
