"""Causes that only the scheduler can show. They come first, so each spares what a worker knows better."""

import os
import re

from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration, format_size
from otel_wf.conventions import causes, outcomes, spans as kinds
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import (
    CauseRule,
    Diagnosis,
    disk_evidence,
    memory_evidence,
    out_of_memory,
    out_of_time,
    sentences,
)

_NO_PROGRAM = r"{}.*(?:not found|No such file|denied)|bad interpreter|ModuleNotFoundError|ImportError"
_STOPPED = (kinds.RUN_STOPPED, kinds.LEADER_DIED)


def is_open_to(facts: Facts, *others: str) -> bool:
    """Return whether the scheduler's word may replace the cause that the worker's own facts gave."""
    return facts.own_cause in (None, causes.KILLED, causes.UNKNOWN, *others)


def node_of(facts: Facts) -> str:
    return facts.batch_node or facts.host or "the node"


def verdict(facts: Facts) -> str | None:
    """Quote the scheduler's own words for how the job ended."""
    if facts.batch_outcome in (None, *outcomes.NOT_FINAL):
        return None
    if facts.batch_outcome == outcomes.GONE:
        return f"The scheduler no longer has job {facts.batch_id}."
    separator = ", exit status " if (facts.batch_exit or "").isdecimal() else " "
    details = separator.join(filter(None, (facts.batch_state, facts.batch_exit)))
    reason = f" ({facts.batch_reason})" if facts.batch_reason is not None else ""
    return f"The scheduler has job {facts.batch_id} as {details}{reason}."


def logged(facts: Facts, pattern: str) -> str | None:
    lines = (facts.batch_log or "").splitlines()
    return _log_says(next((line for line in reversed(lines) if re.search(pattern, line)), None))


def _log_says(line: str | None) -> str | None:
    return line and f"Its batch log says: {one_line(line, 300)}"


def _ended_as(facts: Facts, outcome: str) -> bool:
    """True if the scheduler gave this outcome: when asked, in the job's log, or through the engine."""
    by_engine = facts.engine.outcomes.get(facts.job_exit_reason or "")
    return outcome in (facts.batch_outcome, facts.logged_outcome, by_engine)


def _has_no_worker(facts: Facts) -> bool:
    return facts.kind == kinds.JOB and facts.host is None


def _probe_advice(facts: Facts) -> str:
    can_probe = facts.batch_stdout_path is not None and facts.engine.probes_nodes
    return f"`otel-wf doctor --batch-system {facts.batch_system}` tests the nodes." if can_probe else ""


def submit_rejected(facts: Facts) -> Diagnosis | None:
    said, engine = facts.rejection, facts.engine
    if said is None or facts.batch_id is not None:  # With an ID, a later try went through.
        return None
    asked = [
        f"{cores:g} {'core' if cores == 1 else 'cores'}" if (cores := facts.requested_cores) else None,
        format_size(facts.requested_memory_bytes) if facts.requested_memory_bytes is not None else None,
        facts.requested_accelerators,
        (partition := facts.requested_partition) and f"partition {partition}",
        (route := facts.route) and f"by {route}",
    ]
    evidence = [
        f"The job was refused: {one_line(said, 400)}",
        f"It asked for {', '.join(filter(None, asked))}." if any(asked) else None,
    ]
    fixes = (
        ("account|qos|policy", engine.other_account),
        ("time limit", engine.less_time),
        ("partition|queue", engine.other_partition),
        ("timed out|unable to contact", f"Wait until the scheduler answers. {engine.resume}"),
        ("memory|cores|cpu|disk|gres|node configuration", f"Ask for less. {engine.other_partition}"),
        ("", f"Change what it complains of. {engine.resume}"),
    )
    advice = next(fix for pattern, fix in fixes if re.search(pattern, said, re.IGNORECASE))
    return Diagnosis(causes.SUBMIT_REJECTED, evidence, advice)


def requeued(facts: Facts) -> Diagnosis | None:
    if facts.job_exit_reason != kinds.REQUEUED or not is_open_to(facts):
        return None
    node, history = node_of(facts), facts.requeue_history
    evidence = [
        f"The scheduler requeued the job unseen by {facts.engine.title}, so its work on {node} was lost.",
        history and f"Its earlier executions: {history}.",
    ]
    cause = causes.NODE_LOST if node in facts.lost_nodes else causes.CANCELLED
    return Diagnosis(cause, evidence, facts.engine.no_requeue)


def over_memory(facts: Facts) -> Diagnosis | None:
    # A tool killed for memory can look like any failure to its caller, but not like a crash.
    if not is_open_to(facts, causes.OUT_OF_MEMORY, causes.EXIT_STATUS, causes.EXCEPTION):
        return None
    peak, request = facts.batch_peak_bytes, facts.requested_memory_bytes
    # A scheduler that polls says why only in the log, which may be on the node's own disk. Under cgroups its
    # peak includes page cache, and the kernel's count of kills is the better witness.
    was_over = facts.batch_outcome == outcomes.KILLED and peak and request and peak > request
    if not _ended_as(facts, outcomes.OUT_OF_MEMORY) and not (was_over and facts.oom_kills != 0):
        return None
    highest = facts._replace(peak_rss_bytes=max(peak or 0, facts.peak_rss_bytes or 0) or None)
    evidence = ["The scheduler killed the job at its memory limit.", memory_evidence(highest)]
    return out_of_memory(highest, [*evidence, _log_says(facts.logged_verdict), verdict(facts)])


def over_time(facts: Facts) -> Diagnosis | None:
    has_ended = _ended_as(facts, outcomes.TIME_LIMIT) and is_open_to(facts, causes.TIME_LIMIT)
    return at_time_limit(facts) if has_ended else None


def at_time_limit(facts: Facts, how: str | None = None) -> Diagnosis:
    limit_s = facts.batch_time_limit_s or facts.requested_walltime_s
    limit = f" of {format_duration(limit_s)}" if limit_s else ""
    evidence = [f"The job reached its time limit{limit}.", how, _log_says(facts.logged_verdict)]
    return out_of_time(facts, [*evidence, verdict(facts)], facts.engine.more_time)


def _node_lost(facts: Facts) -> Diagnosis | None:
    if not _ended_as(facts, outcomes.NODE_LOST) or not is_open_to(facts):
        return None
    advice = sentences("The step is not at fault.", facts.engine.resume, facts.engine.retry)
    evidence = [f"The scheduler lost {node_of(facts)}.", _log_says(facts.logged_verdict), verdict(facts)]
    return Diagnosis(causes.NODE_LOST, evidence, advice)


def cancelled(facts: Facts) -> Diagnosis | None:
    by = f" by {user}" if (user := facts.cancelled_by) else ""
    waiting = "" if facts.batch_node or facts.host else " before it had started"
    outcome = facts.batch_outcome or facts.logged_outcome
    what = {
        outcomes.CANCELLED: f"The job was cancelled{by}{waiting}.",
        outcomes.PREEMPTED: "The job was preempted by one of higher priority.",
        outcomes.PAST_DEADLINE: "The job could not end before its deadline.",
        outcomes.EVICTED: f"The job was evicted from {node_of(facts)}.",
    }.get(outcome or "")
    if what is None or facts.job_exit_reason in _STOPPED or not is_open_to(facts):
        return None
    advice = facts.engine.resume
    if outcome == outcomes.PREEMPTED:
        advice = sentences("Send the step to a partition without preemption.", facts.engine.retry)
    elif outcome == outcomes.EVICTED:
        advice = sentences(advice, facts.engine.retry)
    return Diagnosis(causes.CANCELLED, [what, _log_says(facts.logged_verdict), verdict(facts)], advice)


def _over_disk(facts: Facts) -> Diagnosis | None:
    if facts.batch_outcome != outcomes.OUT_OF_DISK or not is_open_to(facts, causes.DISK_FULL):
        return None
    evidence = ["The scheduler ended the job at its disk limit.", disk_evidence(facts), verdict(facts)]
    return Diagnosis(causes.DISK_FULL, evidence, "Ask for more disk.")


def stopped_by_the_scheduler(facts: Facts) -> Diagnosis | None:
    """Quote a reason of the scheduler's own that has no cause of ours."""
    if facts.batch_outcome != outcomes.STOPPED or not is_open_to(facts):
        return None
    advice = sentences("Change what it complains of.", facts.engine.resume)
    early = not_started(facts, "The scheduler stopped the job before a worker began.", None, advice)
    return early or Diagnosis(causes.KILLED, ["The scheduler stopped the job.", verdict(facts)], advice)


def _log_dir_missing(facts: Facts) -> Diagnosis | None:
    path = facts.batch_stdout_path
    if not path or facts.batch_outcome != outcomes.LOG_NOT_OPENED or facts.batch_log_found:
        return None
    evidence = [
        f"The scheduler could not open the job's log on {node_of(facts)}, so the job never began: {path}",
        f"The folder {os.path.dirname(path)} cannot be written there, or is missing and was not made.",
        verdict(facts),
    ]
    return Diagnosis(causes.LOG_DIR_MISSING, evidence, facts.engine.shared_logs)


def not_started(facts: Facts, what: str, line: str | None, advice: str) -> Diagnosis | None:
    """Explain a job whose worker never began, unless one did."""
    advice = sentences(advice, _probe_advice(facts))
    found = Diagnosis(causes.WORKER_NOT_STARTED, [what, line, verdict(facts)], advice)
    return found if _has_no_worker(facts) else None


def no_program(facts: Facts) -> Diagnosis | None:
    program = facts.engine.worker_program
    line = logged(facts, _NO_PROGRAM.format(f"(?i:{re.escape(program)})"))
    if not line and facts.job_exit_code not in (NOT_RUNNABLE, NOT_FOUND):
        return None
    what = f"{program} could not be run on {node_of(facts)}."
    return not_started(facts, what, line, facts.engine.install_on_nodes)


def _left_no_record(facts: Facts) -> Diagnosis | None:
    """Give no cause, but point to the batch log, since there is no worker's log to point to."""
    path = facts.batch_stderr_path
    explained = facts.signal is not None or facts.job_exit_reason in _STOPPED or facts.engines_log
    if not path or not _has_no_worker(facts) or explained:
        return None
    evidence = [f"No record came from a worker on {node_of(facts)}.", verdict(facts), logged(facts, r"\S")]
    advice = f"Read {path}."
    if not facts.batch_log_found:
        evidence.append(f"The leader does not see its log, {path}")
        advice = f"{facts.engine.shared_logs} {facts.engine.resume}"
    return Diagnosis(causes.UNKNOWN, evidence, sentences(advice, _probe_advice(facts)))


SCHEDULER_RULES: tuple[CauseRule, ...] = (
    *(submit_rejected, requeued, _log_dir_missing, over_memory, over_time),
    *(_over_disk, _node_lost, cancelled, stopped_by_the_scheduler, no_program, _left_no_record),
)
