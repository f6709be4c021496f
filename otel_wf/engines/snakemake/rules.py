"""The causes of failure that only Snakemake has."""

from otel_wf.conventions import causes
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import Diagnosis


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


EXCEPTION_RULES = (_locked,)
