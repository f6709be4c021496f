"""HTCondor: what its queue and its history say of jobs, and how a route becomes a job's requirements."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from otel_wf.base.guard import warn_once
from otel_wf.base.text import one_line
from otel_wf.base.units import KIB, MIB, NS_PER_S
from otel_wf.conventions import outcomes
from otel_wf.schedulers.commands import IDS_A_QUERY, ask, quoted, take
from otel_wf.schedulers.routes import Accelerator, Rule
from otel_wf.schedulers.scheduler import CLOCK_SLACK_NS, JobStatus, Scheduler, between

_ATTRIBUTES = (
    "ClusterId,JobStatus,LastJobStatus,ExitCode,ExitSignal,RemoveReason,LastRejMatchReason,NumJobStarts,"
    "HoldReason,HoldReasonCode,HoldReasonSubCode,LastHoldReason,LastHoldReasonCode,LastHoldReasonSubCode,"
    "RemoteHost,LastRemoteHost,QDate,JobStartDate,JobCurrentStartDate,LastRemoteWallClockTime,"
    "AllowedExecuteDuration,AllowedJobDuration,CpusProvisioned,MemoryProvisioned,GPUsProvisioned,"
    "RequestMemory,ResidentSetSize_RAW,RemoteUserCpu,RemoteSysCpu"
)
_STATES = ("", "Idle", "Running", "Removed", "Completed", "Held", "Transferring Output", "Suspended")
_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5
# By HoldReasonCode, and for a node's own policies (21) by its subcode too.
_HOLDS: dict[object, str] = {
    1: outcomes.CANCELLED,
    **dict.fromkeys((34, (21, 102)), outcomes.OUT_OF_MEMORY),
    **dict.fromkeys((46, 47, (21, 103)), outcomes.TIME_LIMIT),
    **dict.fromkeys(((21, 104), (34, 104)), outcomes.OUT_OF_DISK),
}
_APPEND = ("-append", "-a")


class HTCondor(Scheduler):
    name = "htcondor"
    program = "condor_q"
    route_key = "requirements"
    submit_probe = (
        "condor_submit -terse -file /dev/null -queue 1 -batch-name otel_wf_probe -a executable={script} "
        "-a getenv=true -a should_transfer_files=yes -a request_memory=512"
    )
    probe_waits = False
    job_id_in_answer = r"(?m)^(\d+)\.0 - "
    partition_options = ()
    answers_about_jobs = True
    returns_logs = True

    def __init__(self, cluster: str | None = None) -> None:
        """``cluster`` is a remote queue, as "SCHEDD in POOL"."""
        super().__init__(cluster)
        schedd, _, pool = (cluster or "").partition(" in ")
        self._pool = ("-pool", pool) if cluster else ()
        self._queue = ("-name", schedd, *self._pool) if cluster else ()
        self.cancel_command = ("condor_rm", *self._queue)

    def statuses(self, ended: Mapping[str, int], timeout_s: float) -> dict[str, JobStatus]:
        found = self._ask(["condor_q"], timeout_s)
        if gone := [key for key in ended if key not in found and key.isdecimal()][:IDS_A_QUERY]:
            # The history is read from its end, until it has them all or is older than any of them.
            since_s = (min(ended[key] for key in gone) - CLOCK_SLACK_NS) // NS_PER_S
            which = ["-constraint", f"member(ClusterId, {{{','.join(gone)}}})", "-match", str(len(gone))]
            which += ["-since", f"EnteredHistoryTime < {since_s}"]
            found |= self._ask(["condor_history", *which], timeout_s)
        return found

    def _ask(self, command: Sequence[str], timeout_s: float) -> dict[str, JobStatus]:
        answer = ask([*command, *self._queue, "-json", "-attributes", _ATTRIBUTES], timeout_s)
        if answer.output is None:
            warn_once(command[0], f"jobs may lack HTCondor's facts: {one_line(answer.complaint, 200)}")
        ads = json.loads((answer.output or "").strip() or "[]")
        return {str(ad["ClusterId"]): status_of(ad) for ad in ads}

    def why_memory_is_unenforced(self) -> str | None:
        which = ["-constraint", "PartitionableSlot", "-limit", "1"]
        answer = ask(["condor_status", *self._pool, *which, "-af", "Name"])
        if answer.output is None:
            return f"HTCondor did not say how it shares out memory ({one_line(answer.complaint, 200)})"
        return None if answer.output.strip() else "this pool has no slots that are cut to a job's request"

    def routed(
        self, options: Sequence[str], rule: Rule, accelerators: Sequence[Accelerator] = ()
    ) -> list[str]:
        """Add a rule to condor_submit's options. The site's own requirements still hold."""
        own = commands_in(options).get("requirements")
        requirements = f"({own}) && ({rule.partition})" if own else rule.partition
        return [*options, "-append", f"requirements = {requirements}", *rule.args]

    def refusal_of(self, rule: Rule, options: Sequence[str]) -> str | None:
        others, commands = take(rule.args, _APPEND)
        if others or not all("=" in command for command in commands):
            return 'each argument is "-append", "command = value"'
        trial = "condor_submit -dry-run /dev/null -file /dev/null -queue 1 -a executable=/bin/sh"
        # Other refusals of a trial may be for want of what only a real job has.
        said = re.search(r"Parse error.*\s*.*", ask(self.routed(trial.split(), rule)).complaint)
        return said[0].partition(" && (TARGET.Arch")[0] if said else None


def commands_in(options: Sequence[str]) -> dict[str, str]:
    """Return the commands that condor_submit's options add to a submit file, by their names."""
    pairs = (map(str.strip, command.partition("=")) for command in take(options, _APPEND)[1])
    return {name.lower() if name.isalpha() else name: value for name, _, value in pairs}


def status_of(ad: Mapping[str, Any]) -> JobStatus:
    """Read a job's ClassAd. An engine may remove every job, so the state before a removal decides."""
    ad = {name: value for name, value in ad.items() if not str(value).startswith("/Expr(")}
    code, is_removed = ad["JobStatus"], ad["JobStatus"] == _REMOVED
    if is_removed and ad.get("LastJobStatus") in (_COMPLETED, _HELD):
        code = ad["LastJobStatus"]
    status = JobStatus(outcomes.RUNNING, _STATES[code], submitted_s=ad.get("QDate"))
    if code == _IDLE or (code == _HELD and not is_removed):
        return _waiting(status, ad)
    status = _placed(status, ad, has_ended=is_removed or code == _COMPLETED)
    if code == _COMPLETED:
        exit_code = ad["ExitCode"] if "ExitCode" in ad else 128 + ad.get("ExitSignal", 0)
        outcome = outcomes.FAILED if exit_code else outcomes.COMPLETED
        return status._replace(outcome=outcome, exit=str(exit_code))
    if code == _HELD:
        reason, hold, subcode = (
            ad.get(f"HoldReason{part}", ad.get(f"LastHoldReason{part}")) for part in ("", "Code", "SubCode")
        )
        return _ended_for(status, ad, reason or "", _HOLDS.get((hold, subcode)) or _HOLDS.get(hold))
    if is_removed:
        reason = ad.get("RemoveReason", "")
        return _ended_for(status, ad, reason, outcomes.CANCELLED if "(by user " in reason else None)
    return status


def _waiting(status: JobStatus, ad: Mapping[str, Any]) -> JobStatus:
    why = quoted(ad.get("HoldReason") or ad.get("LastRejMatchReason") or "")
    if why.startswith("no match found"):
        why = "no free slot fits it; `condor_q -better-analyze` says whether any can"
    return status._replace(outcome=outcomes.QUEUED, pending_reason=status.state, pending_meaning=why or None)


def _placed(status: JobStatus, ad: Mapping[str, Any], *, has_ended: bool) -> JobStatus:
    if not (slot := ad.get("RemoteHost") or ad.get("LastRemoteHost")):
        return status
    start_s, ran_s = ad.get("JobCurrentStartDate"), ad.get("LastRemoteWallClockTime")
    elapsed_s = round(ran_s) if has_ended and ran_s is not None else None
    cpu_s = ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)
    return status._replace(
        slot=slot,
        node=slot.rpartition("@")[2],
        queue_s=between(status.submitted_s, ad.get("JobStartDate")),
        elapsed_s=elapsed_s,
        ended_s=start_s + elapsed_s if start_s and elapsed_s is not None else None,
        time_limit_s=ad.get("AllowedExecuteDuration") or ad.get("AllowedJobDuration"),
        cores=ad.get("CpusProvisioned"),
        memory_bytes=ad.get("MemoryProvisioned", 0) * MIB or None,
        accelerators=f"gpu:{gpus}" if (gpus := ad.get("GPUsProvisioned")) else None,
        peak_memory_bytes=ad.get("ResidentSetSize_RAW", 0) * KIB or None if has_ended else None,
        cpu_s=cpu_s or None if has_ended else None,
        requeues=max(0, ad.get("NumJobStarts", 0) - 1) or None,
        may_say_more=has_ended and elapsed_s is None,  # A removed job's slot is still being cleared.
    )


def _ended_for(status: JobStatus, ad: Mapping[str, Any], reason: str, outcome: str | None) -> JobStatus:
    """A site's own policy has no code. It is memory if its words say so and the job was over its request."""
    was_over = (status.peak_memory_bytes or 0) > ad.get("RequestMemory", float("inf")) * MIB
    if outcome is None:
        outcome = outcomes.OUT_OF_MEMORY if was_over and "memory" in reason.lower() else outcomes.STOPPED
    user = re.search(r"\(by user (.+?)\)", reason)
    return status._replace(outcome=outcome, reason=quoted(reason) or None, cancelled_by=user and user[1])


SCHEDULER = HTCondor()
