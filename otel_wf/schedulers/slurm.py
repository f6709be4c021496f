"""Slurm: what its words mean, what its cluster allows, and how a route goes on its submit line."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from otel_wf.base.text import one_line
from otel_wf.base.units import MIB
from otel_wf.conventions import outcomes
from otel_wf.schedulers import slurm_jobs as jobs
from otel_wf.schedulers.commands import IDS_A_QUERY, ask, take
from otel_wf.schedulers.routes import GPU, Accelerator, Rule
from otel_wf.schedulers.scheduler import JobStatus, Scheduler

# A state that is not here, such as COMPLETING, is that of a job which still holds its node.
_OUTCOMES = {
    "PENDING": outcomes.QUEUED,
    **dict.fromkeys(("UNKNOWN", "REVOKED"), outcomes.UNKNOWN),
    "COMPLETED": outcomes.COMPLETED,
    "OUT_OF_MEMORY": outcomes.OUT_OF_MEMORY,
    "TIMEOUT": outcomes.TIME_LIMIT,
    "CANCELLED": outcomes.CANCELLED,
    "PREEMPTED": outcomes.PREEMPTED,
    "DEADLINE": outcomes.PAST_DEADLINE,
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), outcomes.NODE_LOST),
    **dict.fromkeys(("FAILED", "SPECIAL_EXIT"), outcomes.FAILED),
}
_FAILED_WITH = {"0:9": outcomes.KILLED, "0:53": outcomes.LOG_NOT_OPENED}
# Reasons that waiting does not cure.
_NEVER_STARTS = (
    r"Partition(?:TimeLimit|NodeLimit|Config)|BadConstraints|Max\w+Per(?:Job|Node)|Invalid(?:Account|QOS)"
    r"|(?:Account|QOS)NotAllowed|DependencyNeverSatisfied|requeued.held|QOSMin|MaxMemPerLimit"
)
_PENDING_MEANINGS = (
    (r"^Resources", "no node has room for it yet"),
    (r"Priority", "jobs of higher priority come first"),
    (r"Dependency$", "it waits for another job"),
    (r"BeginTime", "its start time has not come"),
    (r"JobHeld|.*held", "it is held; `scontrol release` frees it"),
    (r"ReqNodeNotAvail|Nodes required|PartitionDown|PartitionInactive", "its nodes are down or reserved"),
    (_NEVER_STARTS, "it cannot start with this request"),
    (r"(?:Assoc|QOS)\w*(?:Grp|PerUser|PerAccount|Job)", "your account is at a limit until other jobs end"),
)
# Other refusals of a trial may be for want of what only a real job has, such as its account.
_WRONG_ARGUMENT = r"(?i).*(?:(?:unrecognized|invalid|ambiguous) option|option .* (?:ambiguous|requires an)).*"
_WRONG_ARGUMENT += r"|.*Invalid (?:feature|generic resource).*"


class Slurm(Scheduler):
    name = "slurm"
    program = "sinfo"
    list_partitions = ("sinfo", "--all", "--noheader", "--format=%R")
    submit_probe = "sbatch --wait --job-name=otel_wf_probe --time=2 --output=/dev/null"
    job_id_in_answer = (
        r"(?m)^(?:Submitted batch job |(?=[\d_]+(?:;\S+)?$))(\d+(?:_\d+)?)"
        r"(?:(?:;| on cluster )(?P<cluster>\S+))?"
    )
    partition_options = ("--partition", "-p")
    engines_options = ("--wrap", "--array", "-a", "--output", "-o", "--error", "-e")
    logged_outcomes = (
        (r"[Ee]xceeded (?:job )?memory limit|oom[-_]kill", outcomes.OUT_OF_MEMORY),
        (r"DUE TO TIME LIMIT", outcomes.TIME_LIMIT),
    )
    answers_about_jobs = True

    def __init__(self, cluster: str | None = None) -> None:
        super().__init__(cluster)
        self._where = [f"--clusters={cluster}"] if cluster else []
        self._has_accounting = True
        self.cancel_command = ("scancel", *self._where)

    def statuses(self, ended: Collection[str], timeout_s: float) -> dict[str, JobStatus]:
        """Ask the controller once about the user's jobs, and sacct once about those that have ended."""
        columns = ",".join(f"{name}:|" for name in jobs.SQUEUE_COLUMNS.split())
        whose = (f"--user={os.getuid()}", *self._where)
        argv = ["squeue", "--noheader", "--all", "--array", "--states=all", *whose, "-O", columns]
        listed = ask(argv, timeout_s).output or ""
        if f"|{jobs.SIBLING_HAS_IT}|" in listed and self._where != ["--federation"]:
            self._where = ["--federation"]
            return self.statuses(ended, timeout_s)
        found = jobs.parse_squeue(listed)
        ids = ",".join([job_id for job_id in ended if re.fullmatch(r"\d+(_\d+)?", job_id)][:IDS_A_QUERY])
        if ids and self._has_accounting:
            argv = ["sacct", "-nP", "--duplicates", *whose, f"--jobs={ids}", f"--format={jobs.SACCT_COLUMNS}"]
            answer = ask(argv, timeout_s)
            self._has_accounting = "storage is disabled" not in answer.complaint
            accounted = jobs.parse_sacct(answer.output or "")
            for job_id in ended if answer.output is not None else ():
                if status := jobs.merged(found.get(job_id), accounted.get(job_id)):
                    found[job_id] = status
        return {job_id: self.interpreted(status) for job_id, status in found.items()}

    def interpreted(self, status: JobStatus) -> JobStatus:
        outcome = _OUTCOMES.get(status.state or "UNKNOWN", outcomes.RUNNING)
        if outcome in (outcomes.FAILED, outcomes.COMPLETED) and status.reason == "OutOfMemory":
            outcome = outcomes.OUT_OF_MEMORY
        elif outcome == outcomes.FAILED:
            outcome = _FAILED_WITH.get(status.exit or "", outcome)
        lost = re.findall(r"NODE_FAIL on ([^;]+)", status.requeue_history or "")
        status = status._replace(outcome=outcome, lost_nodes=lost or None)
        if status.is_final:
            return status
        waits_for = (status.reason or status.pending_reason) if outcome == outcomes.QUEUED else None
        return status._replace(
            reason=None,
            exit=None,
            elapsed_s=None,
            pending_reason=waits_for,
            pending_meaning=next((m for p, m in _PENDING_MEANINGS if re.search(p, waits_for or "")), None),
            will_never_start=bool(re.search(_NEVER_STARTS, waits_for or "")),
        )

    def largest_node_bytes(self) -> int | None:
        sizes = (ask(["sinfo", "--noheader", "--Node", "--format=%m"], timeout_s=5).output or "").split()
        return max((int(size) for size in sizes if size.isdecimal()), default=0) * MIB or None

    def why_memory_is_unenforced(self) -> str | None:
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

    def routed(
        self, options: Sequence[str], rule: Rule, accelerators: Sequence[Accelerator] = ()
    ) -> list[str]:
        # sbatch heeds only the last --gres, so all go into one.
        kept, earlier = take(take(options, self.partition_options)[0], ("--gres",))
        args, own = take(rule.args, ("--gres",))
        amounts = Counter(one.kind for one in accelerators if one.kind != GPU for _ in range(one.amount))
        # A rule that names a device itself knows what the cluster calls it.
        derived = [f"{kind}:{amount}" for kind, amount in amounts.items() if not (own and rule.accelerators)]
        by_name: dict[str, list[str]] = {}
        for entries in (text.split(",") for text in (*earlier, *derived, *own)):
            for name in (entry.partition(":")[0] for entry in entries):
                by_name[name] = [entry for entry in entries if entry.partition(":")[0] == name]
        gres = ",".join(entry for entries in by_name.values() for entry in entries)
        return [*kept, f"--partition={rule.partition}", *([f"--gres={gres}"] if gres else []), *args]

    def has_partition(self, name: str, listed: Collection[str], options: Sequence[str]) -> bool:
        return name in listed or _is_for_another_cluster(options)

    def refusal_of(self, rule: Rule, options: Sequence[str]) -> str | None:
        if not rule.args or _is_for_another_cluster(options):
            return None
        trial = ask(["sbatch", "--test-only", f"--partition={rule.partition}", *rule.args, "--wrap=true"])
        said = re.search(_WRONG_ARGUMENT, trial.complaint) if trial.output is None else None
        return said[0] if said else None


def _is_for_another_cluster(options: Sequence[str]) -> bool:
    return "SLURM_CLUSTERS" in os.environ or any(re.match("-M|--cluster(?:s|=|$)", word) for word in options)


SCHEDULER = Slurm()
