"""Reads what Slurm's controller (squeue) and its accounting (sacct) say of jobs, in Slurm's own words."""

import os
import pwd
import re
from collections.abc import Collection

from otel_wf.base.units import parse_duration, parse_size
from otel_wf.schedulers.commands import ask
from otel_wf.schedulers.scheduler import JobStatus

# Both begin with the same columns.
_SQUEUE = "JobID State Partition NodeList SubmitTime StartTime EndTime TimeLimit tres-alloc Reason"
_SQUEUE += " exit_code RestartCnt"
_SACCT = "JobIDRaw,State,Partition,NodeList,Submit,Start,End,Timelimit,AllocTRES,ExitCode,MaxRSS,TotalCPU"
_IDS_A_QUERY = 5000  # Linux allows one argument 128 KiB.
_has_accounting = True  # Until sacct says that this cluster has none.


def ask_about_jobs(ended: Collection[str], timeout_s: float) -> dict[str, JobStatus]:
    """Ask the controller once about the user's jobs, and sacct once about those that have ended."""
    global _has_accounting
    columns = ",".join(f"{name}:|" for name in _SQUEUE.split())
    argv = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "-O", columns]
    found = parse_squeue(ask(argv, timeout_s).output or "")
    ids = ",".join([job_id for job_id in ended if re.fullmatch("[0-9]+", job_id)][:_IDS_A_QUERY])
    if ids and _has_accounting:
        answer = ask(["sacct", "-nP", "--duplicates", f"--jobs={ids}", f"--format={_SACCT}"], timeout_s)
        _has_accounting = "storage is disabled" not in answer.complaint
        accounted = parse_sacct(answer.output or "")
        for job_id in ended if answer.output is not None else ():
            if status := merged(found.get(job_id), accounted.get(job_id)):
                found[job_id] = status
    return found


def merged(live: JobStatus | None, accounted: JobStatus | None) -> JobStatus | None:
    """Join the two. Accounting learns of a job late and piece by piece, and never why it ended."""
    if live is None:
        return accounted
    if accounted is None or accounted.state != live.state:
        return live._replace(
            requeue_history=accounted.requeue_history if accounted else None, may_say_more=True
        )
    filled = {name: value for name, value in accounted._asdict().items() if value is not None}
    return live._replace(**{**filled, "requeues": live.requeues})


def parse_squeue(output: str) -> dict[str, JobStatus]:
    found = {}
    for cells in (line.split("|") for line in output.splitlines()):
        if len(cells) >= len(_SQUEUE.split()):
            reason, wait_status, restarts = (cell.strip() for cell in cells[9:12])
            found[cells[0].strip()] = _status(cells)._replace(
                reason=None if reason in ("None", "") else reason,
                exit=_exit(wait_status),
                requeues=_number(restarts) or None,
            )
    return found


def parse_sacct(output: str) -> dict[str, JobStatus]:
    found: dict[str, JobStatus] = {}
    for cells in (line.split("|") for line in output.splitlines()):
        if len(cells) != len(_SACCT.split(",")):
            continue
        job_id, _, step = cells[0].partition(".")
        before = found.get(job_id)
        if not step:
            # Slurm also uses an ID again when its counter wraps. That older job ended for good.
            was_requeued = before and before.state in ("REQUEUED", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL")
            cpu_s = parse_duration(cells[11], slurm=True) or None if ":" in cells[11] else None
            status = _status(cells)._replace(exit=cells[9], cpu_s=cpu_s)
            if before and was_requeued:
                history = "; ".join(
                    filter(None, (before.requeue_history, f"{before.state} on {before.node}"))
                )
                status = status._replace(requeue_history=history, requeues=(before.requeues or 0) + 1)
            found[job_id] = status
        elif before and step == "batch":
            reason = "OutOfMemory" if cells[1] == "OUT_OF_MEMORY" else None
            found[job_id] = before._replace(peak_memory_bytes=_bytes(cells[10]), reason=reason)
    return found


def _status(cells: list[str]) -> JobStatus:
    state, partition, nodes, submit, start, end, limit, resources = (cell.strip() for cell in cells[1:9])
    node = None if nodes in ("", "None assigned") else nodes
    allocated = dict(re.findall(r"([^=,]+)=([^,]*)", resources)) if node else {}
    state, _, canceller = state.partition(" by ")
    return JobStatus(
        state=state,
        partition=partition if partition and "," not in partition else None,  # Several: not chosen yet.
        node=node,
        queue_s=_between(submit, start) if node else None,  # Without a node, the start is a guess.
        elapsed_s=_between(start, end) if node else None,
        time_limit_s=_seconds(limit),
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


def _between(earlier: str, later: str) -> int | None:
    return max(0, int(later) - int(earlier)) if earlier.isdecimal() and later.isdecimal() else None


def _seconds(limit: str) -> int | None:
    """Return None for UNLIMITED and the like."""
    return round(parse_duration(limit, slurm=True)) if ":" in limit else None


def _bytes(size: str) -> int | None:
    """Zero means that the job ended before Slurm's first reading."""
    return parse_size(size, kilo=1024) or None if size[:1].isdigit() else None


def _user(uid: str) -> str | None:
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, ValueError):
        return f"user {uid}" if uid else None
