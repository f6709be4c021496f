"""Causes that only the scheduler can show."""

from __future__ import annotations

from otel_wf.analysis.diagnosis import Diagnosis, Rule, memory_advice, memory_evidence
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.recording.span import Span


def _out_of_memory(span: Span) -> Diagnosis | None:
    if span.text(attr.JOB_EXIT_REASON) != "MEMLIMIT":
        return None
    evidence = ["The scheduler killed the job at its memory limit.", memory_evidence(span)]
    return Diagnosis(causes.OUT_OF_MEMORY, evidence, memory_advice(span))


def _time_limit(span: Span) -> Diagnosis | None:
    if span.text(attr.JOB_EXIT_REASON) not in ("TIMELIMIT", "MAXJOBDURATION"):
        return None
    return Diagnosis(causes.TIME_LIMIT, ["The job reached its time limit."], "Ask for more time.")


SCHEDULER_RULES: tuple[Rule, ...] = (_out_of_memory, _time_limit)
