"""The causes of failure that only crew has."""

from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import Diagnosis
from otel_wf.engines.crew.descriptions import R_INTERRUPT


def _withdrawn(facts: Facts) -> Diagnosis | None:
    was_stopped = facts.own_cause in (None, causes.KILLED) or facts.exception_type == R_INTERRUPT
    if facts.job_exit_reason != kinds.WITHDRAWN or not was_stopped:
        return None
    evidence = ["The workflow cancelled it, or ended without waiting for it."]
    return Diagnosis(causes.CANCELLED, evidence, "", secondary=True)


LEADER_RULES = (_withdrawn,)
