"""Causes that only the scheduler can show. They come first, so each spares what a worker knows better."""

import os
import re

from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration, format_size
from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.phrases import CauseRule, Diagnosis, memory_evidence, out_of_memory, out_of_time

_OVER_MEMORY = r"[Ee]xceeded (?:job )?memory limit|oom[-_]kill|TERM_MEMLIMIT|job killed: [pv]*mem"
_OVER_TIME = r"DUE TO TIME LIMIT|TERM_RUNLIMIT|job killed: walltime"
_NO_PROGRAM = (
    r"_toil_worker.*(?:not found|No such file|denied)|bad interpreter|ModuleNotFoundError|ImportError"
)
_NO_JOB_STORE = r"Could not access the job store|NoSuchJobStoreException"
_NO_JOB_STORE_STATUS = 76
_CANNOT_OPEN_LOG = "0:53"
# Toil has Slurm signal a worker 30 s before its limit, and Slurm may be a minute early.
_WARNING_S = 90
_WARNING_SIGNALS = ("SIGUSR2", "SIGINT")
_STOPPED = (kinds.RUN_STOPPED, kinds.LEADER_DIED)
_PROBE = "`otel-wf doctor --batch-system {}` tests the nodes."
# What a refusal mentions, and what to change. The first that fits wins.
_FIXES = (
    (r"prepareSubmission\(\)", "Toil 9.6.0 cannot submit to this batch system. Use Toil 9.5."),
    (r"(?i)account|qos|policy", "Give an account or QOS that allows it, with --slurmArgs or a route's args."),
    (r"(?i)time limit", "Ask for less time (--slurmTime), or route the step to a longer partition."),
    (r"(?i)partition|queue", "Name one that you may use, with --slurmPartition or in OTEL_WF_ROUTES."),
    (r"(?i)accelerator", "Add a rule for the accelerator to OTEL_WF_ROUTES, or do not ask for it."),
    (r"(?i)timed out|unable to contact", "When the scheduler answers again, go on with --restart."),
    (
        r"(?i)memory|cores|cpu|disk|gres|node configuration",
        "Ask for less, or send the step to a partition that has it, with OTEL_WF_ROUTES.",
    ),
    (r"", "Put that right, and go on with --restart. Toil's --logDebug shows the submit line."),
)


def _is_open_to(facts: Facts, *others: str) -> bool:
    return facts.own_cause in (None, causes.KILLED, causes.UNKNOWN, *others)


def _has_no_worker(facts: Facts) -> bool:
    return facts.kind == kinds.JOB and facts.host is None


def _node(facts: Facts) -> str:
    return facts.batch_node or facts.host or "the node"


def _verdict(facts: Facts) -> str | None:
    state, job = facts.batch_state, facts.batch_id
    if state in (None, "UNKNOWN", "PENDING", "RUNNING"):
        return None
    details = " ".join(filter(None, (state, facts.batch_exit)))
    reason = f" ({facts.batch_reason})" if facts.batch_reason is not None else ""
    return f"The scheduler has job {job} as {details}{reason}."


def _logged(facts: Facts, pattern: str) -> str | None:
    lines = (facts.batch_log or "").splitlines()
    found = next((line for line in reversed(lines) if re.search(pattern, line)), None)
    return found and f"Its batch log says: {one_line(found, 300)}"


def _submit_rejected(facts: Facts) -> Diagnosis | None:
    said = facts.rejection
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
    advice = next(fix for pattern, fix in _FIXES if re.search(pattern, said))
    return Diagnosis(causes.SUBMIT_REJECTED, evidence, advice)


def _requeued(facts: Facts) -> Diagnosis | None:
    if facts.job_exit_reason != kinds.REQUEUED or not _is_open_to(facts):
        return None
    node, history = _node(facts), facts.requeue_history
    evidence = [
        f"The scheduler requeued the job, so its work on {node} was lost. Toil was not told.",
        history and f"Its earlier executions: {history}.",
    ]
    is_lost = f"NODE_FAIL on {node}" in (history or "").split("; ")
    advice = "If the step is not safe to start over, add --no-requeue to --slurmArgs."
    return Diagnosis(causes.NODE_LOST if is_lost else causes.CANCELLED, evidence, advice)


def _out_of_memory(facts: Facts) -> Diagnosis | None:
    # A tool killed for memory can look like any failure to its caller, but not like a crash.
    if not _is_open_to(facts, causes.OUT_OF_MEMORY, causes.EXIT_STATUS, causes.EXCEPTION):
        return None
    logged, peak = _logged(facts, _OVER_MEMORY), facts.batch_peak_bytes
    request = facts.requested_memory_bytes
    said = (facts.job_exit_reason, facts.batch_state, facts.batch_reason)
    # Where Slurm polls, only the log says why, and that may be on the node's own disk.
    polled = facts.batch_exit == "0:9" and facts.batch_state == "FAILED"
    is_named = logged or {"MEMLIMIT", "OUT_OF_MEMORY", "OutOfMemory"}.intersection(said)
    # Under cgroups Slurm's peak includes page cache, and the kernel's count of kills is the better witness.
    is_denied = facts.oom_kills == 0
    if not is_named and not (polled and peak and request and peak > request and not is_denied):
        return None
    highest = facts._replace(peak_rss_bytes=max(peak or 0, facts.peak_rss_bytes or 0) or None)
    evidence = ["The scheduler killed the job at its memory limit.", memory_evidence(highest), logged]
    doubles = facts.job_exit_reason == "MEMLIMIT"  # Toil does so only for this reason.
    more = " With --doubleMem, Toil doubles the request on a retry." if doubles else ""
    return out_of_memory(highest, [*evidence, _verdict(facts)], more)


def _time_limit(facts: Facts) -> Diagnosis | None:
    reason, logged = facts.job_exit_reason, _logged(facts, _OVER_TIME)
    limit_s, elapsed_s = facts.batch_time_limit_s, facts.batch_elapsed_s
    signalled = facts.signal in _WARNING_SIGNALS or facts.exception_type == "KeyboardInterrupt"
    warned = signalled and limit_s is not None and elapsed_s is not None and elapsed_s >= limit_s - _WARNING_S
    ended = reason in ("TIMELIMIT", "MAXJOBDURATION") or facts.batch_state == "TIMEOUT" or logged
    if not warned and not (ended and _is_open_to(facts, causes.TIME_LIMIT)):
        return None
    if reason == "MAXJOBDURATION":
        evidence = ["Toil killed the job, which had run for longer than --maxJobDuration."]
        return out_of_time(facts, evidence, "Raise --maxJobDuration, or split the input.")
    limit_s = limit_s or facts.requested_walltime_s
    limit = f" of {format_duration(limit_s)}" if limit_s else ""
    early = None
    if limit_s and elapsed_s is not None and elapsed_s < limit_s:
        early = f"It ran for {format_duration(elapsed_s)}: Toil stops a job when Slurm warns of the limit."
    advice = "Ask for more time, with the job's walltime or --slurmTime, or route it to a longer partition."
    return out_of_time(
        facts, [f"The job reached its time limit{limit}.", early, logged, _verdict(facts)], advice
    )


def _node_lost(facts: Facts) -> Diagnosis | None:
    is_lost = facts.batch_state in ("NODE_FAIL", "BOOT_FAIL")
    if not (is_lost or facts.job_exit_reason == "LOST") or not _is_open_to(facts):
        return None
    advice = "The step is not at fault. Go on with --restart; a --retryCount of 1 or more rides this out."
    return Diagnosis(causes.NODE_LOST, [f"The scheduler lost {_node(facts)}.", _verdict(facts)], advice)


def _cancelled(facts: Facts) -> Diagnosis | None:
    state, reason = facts.batch_state, facts.job_exit_reason
    if state not in ("CANCELLED", "PREEMPTED", "DEADLINE") or reason in _STOPPED or not _is_open_to(facts):
        return None
    advice = "Go on with --restart."
    if state == "PREEMPTED":
        what = "The job was preempted by one of higher priority."
        advice = "Raise --retryCount, or route the step to a partition without preemption."
    elif state == "DEADLINE":
        what = "The job could not end before its --deadline."
    elif reason == "MISSING":
        what = "Toil cancelled the job, which it could no longer find."
    else:
        by = f" by {user}" if (user := facts.cancelled_by) else ""
        waiting = "" if facts.batch_node or facts.host else " before it had started"
        what = f"The job was cancelled{by}{waiting}."
    return Diagnosis(causes.CANCELLED, [what, _verdict(facts)], advice)


def _log_dir_missing(facts: Facts) -> Diagnosis | None:
    path = facts.batch_stdout_path
    if not path or facts.batch_exit != _CANNOT_OPEN_LOG or facts.batch_log_found:
        return None
    evidence = [
        f"Slurm could not open the job's log on {_node(facts)}, so the job never began: {path}",
        f"The folder {os.path.dirname(path)} cannot be written there, or is missing and was not made.",
        _verdict(facts),
    ]
    return Diagnosis(
        causes.LOG_DIR_MISSING, evidence, "Set --batchLogsDir to a folder that every node shares."
    )


def _worker_not_started(facts: Facts) -> Diagnosis | None:
    if not _has_no_worker(facts):
        return None
    code, system = facts.job_exit_code, facts.batch_system
    probe = f" {_PROBE.format(system)}" if facts.batch_stdout_path is not None else ""
    if (logged := _logged(facts, _NO_JOB_STORE)) or code == _NO_JOB_STORE_STATUS:
        what = f"The worker on {_node(facts)} could not open the job store {facts.job_store}."
        advice = "Put the job store (--jobStore) on a file system that every node shares."
    elif (logged := _logged(facts, _NO_PROGRAM)) or code in (NOT_RUNNABLE, NOT_FOUND):
        what = f"_toil_worker could not be run on {_node(facts)}."
        advice = (
            "Install Toil where every node sees it. If jobs do not get your PATH (--export=NONE), "
            "set TOIL_CHECK_ENV=True, so that Toil names its worker by the full path."
        )
    else:
        return None
    return Diagnosis(causes.WORKER_NOT_STARTED, [what, logged, _verdict(facts)], advice + probe)


def _left_no_record(facts: Facts) -> Diagnosis | None:
    """No cause, but the batch log is the place to look, and there is no worker's log to point to."""
    path = facts.batch_stderr_path
    explained = facts.signal is not None or facts.job_exit_reason in _STOPPED
    if not path or not _has_no_worker(facts) or explained:
        return None
    evidence = [f"No record came from a worker on {_node(facts)}.", _verdict(facts), _logged(facts, r"\S")]
    advice = f"Read {path}."
    if not facts.batch_log_found:
        evidence.append(f"The leader does not see its log, {path}")
        advice = "Set --batchLogsDir to a folder that every node shares, and run it again."
    return Diagnosis(causes.UNKNOWN, evidence, f"{advice} {_PROBE.format(facts.batch_system)}")


SCHEDULER_RULES: tuple[CauseRule, ...] = (
    _submit_rejected,
    _requeued,
    _log_dir_missing,
    _out_of_memory,
    _time_limit,
    _node_lost,
    _cancelled,
    _worker_not_started,
    _left_no_record,
)
