"""Reads what Slurm's controller (squeue) and its accounting (sacct) say of jobs, in Slurm's own words."""

import pwd
import re

from otel_wf.base.units import parse_duration, parse_size
from otel_wf.schedulers.scheduler import JobStatus, between

# Both begin with the same columns. The second is an array's name for a job, like 77_3.
SQUEUE_COLUMNS = "JobID JobArrayID State Partition NodeList SubmitTime StartTime TimeUsed TimeLimit"
SQUEUE_COLUMNS += " tres-alloc Reason exit_code RestartCnt"
SACCT_COLUMNS = "JobIDRaw,JobID,State,Partition,NodeList,Submit,Start,Elapsed,Timelimit"
SACCT_COLUMNS += ",AllocTRES,ExitCode,MaxRSS,TotalCPU"
_NOT_ENDED = ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING")  # In accounting.
SIBLING_HAS_IT = "REVOKED"  # A federation's copy of a job that another of its clusters runs.


def merged(live: JobStatus | None, accounted: JobStatus | None) -> JobStatus | None:
    """Join the two. Accounting learns of a job late and piece by piece, and never why it ended."""
    if live is None:
        return accounted
    if accounted is None:
        return live._replace(may_say_more=True)
    # The controller shows no verdict while a node's epilog runs, which can take minutes.
    has_verdict = live.state == "COMPLETING" and accounted.state not in _NOT_ENDED
    if accounted.submitted_s != live.submitted_s or not (has_verdict or accounted.state == live.state):
        history = accounted.requeue_history if live.requeues else None
        return live._replace(requeue_history=history, may_say_more=True)
    filled = {name: value for name, value in accounted._asdict().items() if value is not None}
    # A job that was cancelled or timed out has its verdict before its steps have reported their peaks.
    is_early = has_verdict and accounted.peak_memory_bytes is None
    return live._replace(**{**filled, "requeues": live.requeues, "may_say_more": is_early})


def parse_squeue(output: str) -> dict[str, JobStatus]:
    found = {}
    for cells in _rows(output, len(SQUEUE_COLUMNS.split())):
        reason, wait_status, restarts = cells[10:13]
        found[cells[0]] = found[cells[1]] = _status(cells)._replace(
            reason=None if reason in ("None", "") else reason,
            exit=_exit(wait_status),
            requeues=_number(restarts) or None,
        )
    return found


def parse_sacct(output: str) -> dict[str, JobStatus]:
    found: dict[str, JobStatus] = {}
    for cells in _rows(output, len(SACCT_COLUMNS.split(","))):
        job_id, _, step = cells[0].partition(".")
        status = found.get(job_id)
        if not step:
            latest = _status(cells)._replace(exit=cells[10], cpu_s=_seconds(cells[12]) or None)
            status = _after(status, latest)
        elif status and step != "extern":
            status = _with_step(status, cells[2], _bytes(cells[11]))
        if status:
            found[job_id] = found[cells[1].partition(".")[0]] = status
    return found


def _rows(output: str, least_cells: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split("|")] for line in output.splitlines())
    return [cells for cells in rows if len(cells) >= least_cells and cells[2] != SIBLING_HAS_IT]


def _after(before: JobStatus | None, status: JobStatus) -> JobStatus:
    """Count an earlier record of the same ID as a requeue, unless it ended for good, as before a wrap."""
    if before is None or before.state not in ("REQUEUED", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"):
        return status
    history = "; ".join(filter(None, (before.requeue_history, f"{before.state} on {before.node}")))
    return status._replace(requeue_history=history, requeues=(before.requeues or 0) + 1)


def _with_step(job: JobStatus, state: str, peak_bytes: int | None) -> JobStatus:
    """Add one of a job's steps. A kill for memory explains a failure unless a later step ran to its end."""
    reason = None if state in ("COMPLETED", "FAILED") else job.reason
    if state == "OUT_OF_MEMORY" and job.state != "COMPLETED":
        reason = "OutOfMemory"
    peak_bytes = max(job.peak_memory_bytes or 0, peak_bytes or 0) or None
    return job._replace(peak_memory_bytes=peak_bytes, reason=reason)


def _status(cells: list[str]) -> JobStatus:
    state, partition, nodes, submit, start, elapsed, limit, resources = cells[2:10]
    node = None if nodes in ("", "None assigned") else nodes
    allocated = dict(re.findall(r"([^=,]+)=([^,]*)", resources)) if node else {}
    state, _, canceller = state.partition(" by ")
    return JobStatus(
        state=state,
        partition=partition if partition and "," not in partition else None,  # Several: not chosen yet.
        node=node,
        queue_s=between(_number(submit), _number(start)) if node else None,  # Else the start is a guess.
        elapsed_s=_whole_seconds(elapsed) if node else None,  # Without the time that it was suspended.
        time_limit_s=_whole_seconds(limit),
        accelerators=accelerators_in(resources) if node else None,
        cancelled_by=_user(canceller),
        submitted_s=_number(submit),
        cores=_number(allocated.get("cpu", "")),
        memory_bytes=_bytes(allocated.get("mem", "")),
    )


def _exit(text: str) -> str | None:
    """Give an exit as "status:signal", as Slurm does from 23.02. Before, it gave a raw wait status."""
    if (code := _number(text)) is None:
        return text if ":" in text else None
    return f"0:{code & 127}" if code & 127 else f"{code >> 8 & 255}:0"


def accelerators_in(resources: str) -> str | None:
    """Name the devices in a job's resources. Slurm lists a typed one twice, and adds figures of use."""
    devices = dict(re.findall(r"gres/(?!gpumem=|gpuutil=)([^=,]+)=(\d+)(?=,|$)", resources))
    plain = [name for name in devices if not any(other.startswith(name + ":") for other in devices)]
    return ",".join(f"{name}:{devices[name]}" for name in plain) or None


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _seconds(duration: str) -> float | None:
    """Return None for UNLIMITED and the like."""
    return parse_duration(duration, slurm=True) if ":" in duration else None


def _whole_seconds(duration: str) -> int | None:
    return None if (seconds := _seconds(duration)) is None else round(seconds)


def _bytes(size: str) -> int | None:
    """Zero means that the job ended before Slurm's first reading."""
    return parse_size(size, kilo=1024) or None if size[:1].isdigit() else None


def _user(uid: str) -> str | None:
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, ValueError):
        return f"user {uid}" if uid else None
