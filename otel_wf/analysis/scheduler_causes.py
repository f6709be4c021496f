"""Causes that only the scheduler can show. They come first, so each spares what a worker knows better."""

from __future__ import annotations

import os
import re

from otel_wf.analysis.diagnosis import Diagnosis, Rule, memory_advice, memory_evidence
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes, cluster
from otel_wf.conventions import spans as kinds
from otel_wf.recording.span import Span
from otel_wf.text import one_line
from otel_wf.units import format_duration, format_size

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


def _own_cause(span: Span) -> str | None:
    """What the worker concluded, if it lived to see the task fail."""
    return None if attr.CLOSED_BY in span.attributes else span.text(attr.CAUSE)


def _is_open_to(span: Span, *others: str) -> bool:
    return _own_cause(span) in (None, causes.KILLED, causes.UNKNOWN, *others)


def _has_no_worker(span: Span) -> bool:
    return span.type == kinds.JOB and attr.HOST not in span.attributes


def _node(span: Span) -> str:
    return span.text(attr.BATCH_NODE) or span.text(attr.HOST) or "the node"


def _verdict(span: Span) -> str | None:
    state, job = span.text(attr.BATCH_STATE), span.text(attr.BATCH_JOB_ID)
    if state in (None, "UNKNOWN", "PENDING", "RUNNING"):
        return None
    details = " ".join(filter(None, (state, span.text(attr.BATCH_EXIT))))
    reason = f" ({span.text(attr.BATCH_REASON)})" if attr.BATCH_REASON in span.attributes else ""
    return f"The scheduler has job {job} as {details}{reason}."


def _logged(span: Span, pattern: str) -> str | None:
    lines = (span.text(attr.BATCH_STDERR_TAIL) or "").splitlines()
    found = next((line for line in reversed(lines) if re.search(pattern, line)), None)
    return found and f"Its batch log says: {one_line(found, 300)}"


def _submit_rejected(span: Span) -> Diagnosis | None:
    said = span.text(attr.BATCH_REJECTION)
    if said is None or attr.BATCH_JOB_ID in span.attributes:  # With an ID, a later try went through.
        return None
    asked = [
        f"{cores:g} core{'s' * (cores != 1)}" if (cores := span.number(attr.REQUEST_CORES)) else None,
        format_size(span.integer(attr.REQUEST_MEMORY)) if attr.REQUEST_MEMORY in span.attributes else None,
        span.text(attr.REQUEST_ACCELERATORS),
        (partition := span.text(attr.BATCH_PARTITION_REQUESTED)) and f"partition {partition}",
        (route := span.text(attr.BATCH_ROUTE)) and f"by {route}",
    ]
    evidence = [
        f"The job was refused: {one_line(said, 400)}",
        f"It asked for {', '.join(filter(None, asked))}." if any(asked) else None,
    ]
    advice = next(fix for pattern, fix in _FIXES if re.search(pattern, said))
    return Diagnosis(causes.SUBMIT_REJECTED, evidence, advice)


def _requeued(span: Span) -> Diagnosis | None:
    if span.text(attr.JOB_EXIT_REASON) != kinds.REQUEUED or not _is_open_to(span):
        return None
    node, history = _node(span), span.text(cluster.REQUEUE_HISTORY)
    evidence = [
        f"The scheduler requeued the job, so its work on {node} was lost. Toil was not told.",
        history and f"Its earlier executions: {history}.",
    ]
    is_lost = f"NODE_FAIL on {node}" in (history or "").split("; ")
    advice = "If the step is not safe to start over, add --no-requeue to --slurmArgs."
    return Diagnosis(causes.NODE_LOST if is_lost else causes.CANCELLED, evidence, advice)


def _out_of_memory(span: Span) -> Diagnosis | None:
    # A tool killed for memory can look like any failure to its caller, but not like a crash.
    if not _is_open_to(span, causes.OUT_OF_MEMORY, causes.EXIT_STATUS, causes.EXCEPTION):
        return None
    logged, peak = _logged(span, _OVER_MEMORY), span.integer(cluster.BATCH_MEMORY_PEAK)
    request = span.integer(attr.REQUEST_MEMORY)
    said = (span.text(attr.JOB_EXIT_REASON), span.text(attr.BATCH_STATE), span.text(attr.BATCH_REASON))
    # Where Slurm polls, only the log says why, and that may be on the node's own disk.
    polled = span.text(attr.BATCH_EXIT) == "0:9" and span.text(attr.BATCH_STATE) == "FAILED"
    if not (
        logged
        or {"MEMLIMIT", "OUT_OF_MEMORY", "OutOfMemory"}.intersection(said)
        or (polled and peak and request and peak > request)
    ):
        return None
    highest = span.with_attributes({attr.RSS_PEAK: max(peak or 0, span.integer(attr.RSS_PEAK) or 0) or None})
    evidence = ["The scheduler killed the job at its memory limit.", memory_evidence(highest), logged]
    advice = memory_advice(highest)
    if span.text(attr.JOB_EXIT_REASON) == "MEMLIMIT":  # Toil doubles only for this reason.
        advice += " With --doubleMem, Toil doubles the request on a retry."
    return Diagnosis(causes.OUT_OF_MEMORY, [*evidence, _verdict(span)], advice)


def _time_limit(span: Span) -> Diagnosis | None:
    reason, logged = span.text(attr.JOB_EXIT_REASON), _logged(span, _OVER_TIME)
    limit_s, elapsed_s = span.number(attr.BATCH_TIME_LIMIT), span.number(cluster.BATCH_ELAPSED)
    signalled = (
        span.text(attr.SIGNAL) in _WARNING_SIGNALS or span.text(attr.EXCEPTION_TYPE) == "KeyboardInterrupt"
    )
    warned = signalled and limit_s is not None and elapsed_s is not None and elapsed_s >= limit_s - _WARNING_S
    ended = reason in ("TIMELIMIT", "MAXJOBDURATION") or span.text(attr.BATCH_STATE) == "TIMEOUT" or logged
    if not warned and not (ended and _is_open_to(span, causes.TIME_LIMIT)):
        return None
    if reason == "MAXJOBDURATION":
        evidence = ["Toil killed the job, which had run for longer than --maxJobDuration."]
        return Diagnosis(causes.TIME_LIMIT, evidence, "Raise --maxJobDuration, or split the input.")
    limit_s = limit_s or span.number(attr.REQUEST_WALLTIME)
    limit = f" of {format_duration(limit_s)}" if limit_s else ""
    early = None
    if limit_s and elapsed_s is not None and elapsed_s < limit_s:
        early = f"It ran for {format_duration(elapsed_s)}: Toil stops a job when Slurm warns of the limit."
    advice = "Ask for more time, with the job's walltime or --slurmTime, or route it to a longer partition."
    return Diagnosis(
        causes.TIME_LIMIT, [f"The job reached its time limit{limit}.", early, logged, _verdict(span)], advice
    )


def _node_lost(span: Span) -> Diagnosis | None:
    is_lost = span.text(attr.BATCH_STATE) in ("NODE_FAIL", "BOOT_FAIL")
    if not (is_lost or span.text(attr.JOB_EXIT_REASON) == "LOST") or not _is_open_to(span):
        return None
    advice = "The step is not at fault. Go on with --restart; a --retryCount of 1 or more rides this out."
    return Diagnosis(causes.NODE_LOST, [f"The scheduler lost {_node(span)}.", _verdict(span)], advice)


def _cancelled(span: Span) -> Diagnosis | None:
    state, reason = span.text(attr.BATCH_STATE), span.text(attr.JOB_EXIT_REASON)
    if state not in ("CANCELLED", "PREEMPTED", "DEADLINE") or reason in _STOPPED or not _is_open_to(span):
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
        by = f" by {user}" if (user := span.text(cluster.BATCH_CANCELLED_BY)) else ""
        waiting = "" if {attr.BATCH_NODE, attr.HOST} & span.attributes.keys() else " before it had started"
        what = f"The job was cancelled{by}{waiting}."
    return Diagnosis(causes.CANCELLED, [what, _verdict(span)], advice)


def _log_dir_missing(span: Span) -> Diagnosis | None:
    path = span.text(attr.BATCH_STDOUT_PATH)
    if not path or span.text(attr.BATCH_EXIT) != _CANNOT_OPEN_LOG or span.flag(attr.BATCH_LOG_FOUND):
        return None
    evidence = [
        f"Slurm could not open the job's log on {_node(span)}, so the job never began: {path}",
        f"The folder {os.path.dirname(path)} is missing there, or cannot be written.",
        _verdict(span),
    ]
    return Diagnosis(
        causes.LOG_DIR_MISSING, evidence, "Set --batchLogsDir to a folder that every node shares."
    )


def _worker_not_started(span: Span) -> Diagnosis | None:
    if not _has_no_worker(span):
        return None
    code, system = span.integer(attr.JOB_EXIT_CODE), span.text(attr.BATCH_SYSTEM)
    probe = f" {_PROBE.format(system)}" if attr.BATCH_STDOUT_PATH in span.attributes else ""
    if (logged := _logged(span, _NO_JOB_STORE)) or code == _NO_JOB_STORE_STATUS:
        what = f"The worker on {_node(span)} could not open the job store {span.text(attr.JOB_STORE)}."
        advice = "Put the job store (--jobStore) on a file system that every node shares."
    elif (logged := _logged(span, _NO_PROGRAM)) or code in (126, 127):
        what = f"_toil_worker could not be run on {_node(span)}."
        advice = (
            "Install Toil where every node sees it. If jobs do not get your PATH (--export=NONE), "
            "set TOIL_CHECK_ENV=True, so that Toil names its worker by the full path."
        )
    else:
        return None
    return Diagnosis(causes.WORKER_NOT_STARTED, [what, logged, _verdict(span)], advice + probe)


def _left_no_record(span: Span) -> Diagnosis | None:
    """No cause, but the batch log is the place to look, and there is no worker's log to point to."""
    path = span.text(attr.BATCH_STDERR_PATH)
    explained = attr.SIGNAL in span.attributes or span.text(attr.JOB_EXIT_REASON) in _STOPPED
    if not path or not _has_no_worker(span) or explained:
        return None
    evidence = [f"No record came from a worker on {_node(span)}.", _verdict(span), _logged(span, r"\S")]
    advice = f"Read {path}."
    if not span.flag(attr.BATCH_LOG_FOUND):
        evidence.append(f"The leader does not see its log, {path}")
        advice = "Set --batchLogsDir to a folder that every node shares, and run it again."
    return Diagnosis(causes.UNKNOWN, evidence, f"{advice} {_PROBE.format(span.text(attr.BATCH_SYSTEM))}")


SCHEDULER_RULES: tuple[Rule, ...] = (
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
