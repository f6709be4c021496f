"""What Slurm's controller (squeue) and its accounting (sacct) say of jobs."""

import os
import pwd
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from otel_wf.base.text import one_line
from otel_wf.base.units import MIB, parse_duration, parse_size
from otel_wf.conventions import attributes as attr
from otel_wf.scheduler_queries.commands import ask

_FINAL_STATES = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE", "REVOKED", "SPECIAL_EXIT"),
)
# Reasons that waiting does not cure.
_NEVER_STARTS = (
    r"Partition(?:TimeLimit|NodeLimit|Config)|BadConstraints|Max\w+Per(?:Job|Node)|Invalid(?:Account|QOS)"
    r"|(?:Account|QOS)NotAllowed|DependencyNeverSatisfied|requeued.held|QOSMin|MaxMemPerLimit"
)
# Both begin with the same columns.
_SQUEUE = "JobID State Partition NodeList SubmitTime StartTime EndTime TimeLimit tres-alloc Reason"
_SQUEUE += " exit_code RestartCnt"
_SACCT = "JobIDRaw,State,Partition,NodeList,Submit,Start,End,Timelimit,AllocTRES,ExitCode,MaxRSS,TotalCPU"
_REASONS = (
    (r"^Resources", "no node has room for it yet"),
    (r"Priority", "jobs of higher priority come first"),
    (r"Dependency$", "it waits for another job"),
    (r"BeginTime", "its start time has not come"),
    (r"JobHeld|.*held", "it is held; `scontrol release` frees it"),
    (r"ReqNodeNotAvail|Nodes required|PartitionDown|PartitionInactive", "its nodes are down or reserved"),
    (_NEVER_STARTS, "it cannot start with this request"),
    (
        r"(?:Assoc|QOS)\w*(?:Grp|PerUser|PerAccount|Jobs|Job)",
        "your account is at a limit until other jobs end",
    ),
)
_IDS_A_QUERY = 5000  # Linux allows one argument 128 KiB.


class JobStatus(NamedTuple):
    state: str
    partition: str | None = None
    node: str | None = None
    queue_s: int | None = None
    elapsed_s: int | None = None
    time_limit_s: int | None = None
    accelerators: str | None = None
    reason: str | None = None
    exit: str | None = None  # "status:signal"
    peak_memory_bytes: int | None = None
    cancelled_by: str | None = None
    requeues: int = 0
    earlier: tuple[str, ...] = ()  # How each requeued execution ended, and where.
    cores: int | None = None  # As allocated, which may be more than was asked for.
    memory_bytes: int | None = None
    cpu_s: float | None = None
    submitted_s: int | None = None  # Since the epoch.
    accounting_lags: bool = False  # It may soon say more, such as the peak memory.

    @property
    def is_final(self) -> bool:
        return self.state in _FINAL_STATES

    @property
    def will_never_start(self) -> bool:
        return self.state == "PENDING" and bool(re.search(_NEVER_STARTS, self.reason or ""))

    def attributes(self) -> dict[str, Any]:
        said = {
            attr.BATCH_STATE: self.state,
            attr.BATCH_PARTITION: self.partition,
            attr.BATCH_NODE: self.node,
            attr.BATCH_QUEUE_DURATION: self.queue_s,
            attr.BATCH_TIME_LIMIT: self.time_limit_s,
            attr.BATCH_ACCELERATORS: self.accelerators,
            attr.BATCH_PENDING_REASON: self.reason if self.state == "PENDING" else None,
            attr.BATCH_REASON: self.reason if self.is_final else None,
            attr.BATCH_EXIT: self.exit if self.is_final else None,
            attr.BATCH_REQUEUES: self.requeues or None,
            attr.BATCH_ELAPSED: self.elapsed_s if self.is_final else None,
            attr.BATCH_MEMORY_PEAK: self.peak_memory_bytes,
            attr.ALLOCATED_CORES: self.cores,
            attr.ALLOCATED_MEMORY: self.memory_bytes,
            attr.BATCH_CPU_TIME: self.cpu_s,
            attr.BATCH_CANCELLED_BY: self.cancelled_by,
            attr.REQUEUE_HISTORY: "; ".join(self.earlier) or None,
        }
        return {name: value for name, value in said.items() if value is not None}


class Slurm:
    def __init__(self) -> None:
        self._has_accounting = True

    def statuses(self, ended: Collection[str], timeout_s: float) -> dict[str, JobStatus]:
        """The user's jobs in one question to the controller, and those that have ended in one to sacct."""
        columns = ",".join(f"{name}:|" for name in _SQUEUE.split())
        argv = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "-O", columns]
        found = parse_squeue(ask(argv, timeout_s).output or "")
        if not (ended and self._has_accounting):
            return found
        ids = ",".join(list(ended)[:_IDS_A_QUERY])
        answer = ask(["sacct", "-nP", "--duplicates", f"--jobs={ids}", f"--format={_SACCT}"], timeout_s)
        self._has_accounting = not re.search("storage is disabled|cannot run", answer.complaint)
        accounted = parse_sacct(answer.output or "")
        for job_id in ended if answer.output is not None else ():
            if status := merged(found.get(job_id), accounted.get(job_id)):
                found[job_id] = status
        return found


def largest_node_bytes() -> int | None:
    sizes = (ask(["sinfo", "--noheader", "--Node", "--format=%m"], timeout_s=5).output or "").split()
    return max(filter(None, map(_number, sizes)), default=0) * MIB or None


def why_memory_is_unenforced() -> str | None:
    """Say why a job's --mem may not be its limit on this cluster. None means that it is."""
    answer = ask(["scontrol", "show", "config"])
    if answer.output is None:
        return f"Slurm did not say whether it limits memory ({one_line(answer.complaint, 200)})"
    config = defaultdict(str, re.findall(r"(?m)^(\w+) *= (.*)", answer.output.lower()))
    if "memory" not in config["selecttypeparameters"]:
        return "this Slurm does not share out memory (SelectTypeParameters)"
    has_cgroups = "cgroup" in config["taskplugin"] and config["constrainramspace"] == "yes"
    if has_cgroups or re.search(r"\bovermemorykill", config["jobacctgatherparams"]):
        return None
    return "this Slurm does not limit a job's memory (ConstrainRAMSpace or OverMemoryKill)"


def was_cancelled(state: str | None) -> bool:
    """True if a job's state says that a person or the scheduler took it away."""
    return state in ("CANCELLED", "PREEMPTED")


def explained(pending_reason: str) -> str:
    meaning = next((words for pattern, words in _REASONS if re.search(pattern, pending_reason)), None)
    return f"{pending_reason}: {meaning}" if meaning else pending_reason


def slurm_id_of(job: Mapping[str, Any]) -> str | None:
    job_id = str(job.get(attr.BATCH_JOB_ID, ""))
    return job_id if job.get(attr.BATCH_SYSTEM) == "slurm" and re.fullmatch("[0-9]+", job_id) else None


def merged(live: JobStatus | None, accounted: JobStatus | None) -> JobStatus | None:
    """Accounting learns of a job seconds late and piece by piece, and never of the reason for its end."""
    if live is None:
        return accounted
    if accounted is None or accounted.state != live.state:
        return live._replace(earlier=accounted.earlier if accounted else (), accounting_lags=True)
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
                requeues=_number(restarts) or 0,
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
            earlier = (*before.earlier, f"{before.state} on {before.node}") if before and was_requeued else ()
            found[job_id] = _status(cells)._replace(
                exit=cells[9], earlier=earlier, requeues=len(earlier), cpu_s=cpu_s
            )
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
        state,
        partition if partition and "," not in partition else None,  # Several: not chosen yet.
        node,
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
    """From Slurm 23.02 it is "status:signal" already. Before, it is a raw wait status."""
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
    """None for UNLIMITED and the like."""
    return round(parse_duration(limit, slurm=True)) if ":" in limit else None


def _bytes(size: str) -> int | None:
    """Zero means that the job ended before Slurm's first reading."""
    return parse_size(size, kilo=1024) or None if size[:1].isdigit() else None


def _user(uid: str) -> str | None:
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, ValueError):
        return f"user {uid}" if uid else None
