"""Grid Engine: what qstat says of current jobs and qacct of ended ones, and what their words mean."""

import os
import pwd
import re
import time
from collections.abc import Collection, Mapping
from xml.etree import ElementTree

from dateutil import parser as dates

from otel_wf.base.text import one_line
from otel_wf.base.units import NS_PER_S, parse_size
from otel_wf.conventions import outcomes
from otel_wf.schedulers.commands import ask, quoted
from otel_wf.schedulers.scheduler import CLOCK_SLACK_NS, JobStatus, Scheduler, between

_MOST_EXPLAINED = 100  # qstat -j prints each job's whole environment.
_RECORD_RULE = r"(?m)^={20,}$"
_KILLED, _TIME_WARNING = 137, 138
# Values of qacct's "failed", from sge_status(5).
_RAN_TO_ITS_END = (0, 12, 13, 14, 15, 16, 30)
_SIGNALLED, _AT_A_LIMIT, _NO_LOG = (17, 100), 37, 26
_LIKE_QDEL = "a qdel is recorded so, and so is any other SIGKILL to the job's first process"


class GridEngine(Scheduler):
    name = "grid_engine"
    program = "qconf"
    list_partitions = ("qconf", "-sql")
    submit_probe = "qsub -sync y -V -S /bin/sh -N otel_wf_probe -j y -o /dev/null"
    cancel_command = ("qdel",)
    job_id_in_answer = r"(?m)^Your job (\d+)"
    answers_about_jobs = True
    limits_address_space = True

    def statuses(self, ended: Mapping[str, int], timeout_s: float) -> dict[str, JobStatus]:
        user = pwd.getpwuid(os.getuid()).pw_name
        listed = parse_qstat(ask(["qstat", "-xml", "-r", "-s", "prsz", "-u", user], timeout_s).output)
        found = {key: status for key, status in listed.items() if not status.is_final}
        if waiting := [key for key, status in found.items() if status.outcome == outcomes.QUEUED]:
            details = ask(["qstat", "-j", ",".join(waiting[:_MOST_EXPLAINED])], timeout_s).output
            for key, why in _reasons_to_wait(details or "", waiting).items():
                found[key] = found[key]._replace(pending_meaning=why)
        if gone := [key for key in ended if key not in found]:
            # qacct takes one job or all of them, and never a list.
            since = time.localtime((min(ended[key] for key in gone) - CLOCK_SLACK_NS) / NS_PER_S)
            which = ["-j", *gone] if len(gone) == 1 else ["-b", time.strftime("%Y%m%d%H%M", since), "-j"]
            accounted = parse_qacct(ask(["qacct", "-o", user, *which], timeout_s).output or "", gone)
            found |= {key: listed[key] for key in gone if key in listed} | accounted
        return found

    def why_memory_is_unenforced(self) -> str | None:
        answer = ask(["qconf", "-sc"])
        if answer.output is None:
            return f"Grid Engine did not say whether it shares out memory ({one_line(answer.complaint, 200)})"
        if re.search(r"(?m)^(?:h_vmem|virtual_free)(?:\s+\S+){4}\s+(?:YES|JOB|HOST)\b", answer.output):
            return None
        return "this Grid Engine does not share out memory (neither h_vmem nor virtual_free is consumable)"

    def sending_to(self, partition: str) -> list[str]:
        return ["-hard", "-q", partition]  # An earlier -soft would make the queue a mere wish.


def parse_qstat(xml: str | None) -> dict[str, JobStatus]:
    found = {}
    for job in ElementTree.fromstring(xml).iter("job_list") if xml else ():
        state, submitted_s = job.findtext("state", ""), _time(job.findtext("JB_submission_time"))
        queue, _, node = job.findtext("queue_name", "").partition("@")
        status = JobStatus(outcomes.RUNNING, state, submitted_s=submitted_s)
        if state == "z":  # It has left the queue. Only a job that was deleted before it ran gets no record.
            status = status._replace(outcome=outcomes.CANCELLED, may_say_more=True)
        elif job.get("state") == "pending":
            status = status._replace(
                outcome=outcomes.QUEUED,
                pending_reason=state,
                pending_meaning="it is held; `qrls` frees it" if "h" in state else None,
                will_never_start="E" in state,
            )
        else:
            requests = {each.get("name", ""): each.text or "" for each in job.iter("hard_request")}
            status = status._replace(partition=queue, node=node)
            status = _with_allocation(status, int(job.findtext("slots", "1")), requests)
        found[job.findtext("JB_job_number", "")] = status
    return found


def _reasons_to_wait(details: str, job_ids: Collection[str]) -> dict[str, str]:
    """Read each job's error, or else the scheduler's last remark on it. The earlier ones are on queues."""
    found = {}
    for record in re.split(_RECORD_RULE, details):
        job_id = re.search(r"(?m)^job_number:\s+(\d+)", record)
        error = re.search(r"(?m)^error reason\s+\d+:\s+(?:.*?\]: )?(.*)", record)
        remark = re.search(r"(?ms)^scheduling info:(?:.*\n)?\s*([^\n]+)", record.rstrip())
        is_news = remark and not re.search("hold state|is turned off", remark[1])
        if job_id and job_id[1] in job_ids and (said := error or (remark if is_news else None)):
            found[job_id[1]] = quoted(said[1])
    return found


def parse_qacct(output: str, job_ids: Collection[str]) -> dict[str, JobStatus]:
    """Read the last record of each of these jobs. A rescheduled job has one for each execution."""
    found, wanted = {}, set(job_ids)
    for record in re.split(_RECORD_RULE, output):
        if (job_id := re.search(r"(?m)^jobnumber\s+(\d+)", record)) and job_id[1] in wanted:
            found[job_id[1]] = _accounted(dict(re.findall(r"(?m)^(\w+) +(.*?) *$", record)))
    return found


def _accounted(fields: Mapping[str, str]) -> JobStatus:
    submitted_s, start_s, end_s = (_time(fields.get(f"{name}_time")) for name in ("qsub", "start", "end"))
    failed, _, reason = (part.strip() for part in fields.get("failed", "0").partition(":"))
    requests = dict(re.findall(r"(\w+)=([^,\s]+)", fields.get("category", "")))
    status = JobStatus(
        state=f"failed {failed}" if int(failed) else "finished",
        exit=fields.get("exit_status", "0").split()[0] if start_s else None,
        reason=reason or None,
        partition=fields.get("qname"),
        node=fields.get("hostname"),
        queue_s=between(submitted_s, start_s),
        elapsed_s=between(start_s, end_s),
        ended_s=end_s,
        submitted_s=submitted_s,
        peak_memory_bytes=parse_size(fields.get("maxvmem", "0"), kilo=1024) or None,
        cpu_s=float(fields.get("cpu", "0").rstrip("s")) or None,
    )
    status = _with_allocation(status, int(fields.get("slots", 1)), requests)
    outcome = _outcome(status, int(failed), _seconds(requests.get("s_rt")))
    if outcome == outcomes.CANCELLED:
        status = status._replace(reason=f"{reason}; {_LIKE_QDEL}")
    return status._replace(outcome=outcome)


def _outcome(status: JobStatus, failed: int, soft_limit_s: int | None) -> str:
    """Tell the limits apart by the job's own figures, since one code stands for all of them."""
    code, elapsed_s = int(status.exit or 0), status.elapsed_s or 0
    if failed in _RAN_TO_ITS_END:
        return outcomes.FAILED if code else outcomes.COMPLETED
    if failed not in (*_SIGNALLED, _AT_A_LIMIT):
        return outcomes.LOG_NOT_OPENED if failed == _NO_LOG else outcomes.STOPPED
    if code == _TIME_WARNING and soft_limit_s and elapsed_s >= soft_limit_s:
        return outcomes.TIME_LIMIT
    if code != _KILLED:
        return outcomes.FAILED
    if status.memory_bytes and (status.peak_memory_bytes or 0) >= 0.999 * status.memory_bytes:  # It rounds.
        return outcomes.OUT_OF_MEMORY
    if status.time_limit_s and elapsed_s >= status.time_limit_s:
        return outcomes.TIME_LIMIT
    if failed == _AT_A_LIMIT:  # One of its queue's, which the record lacks. Its own h_vmem rules memory out.
        return outcomes.TIME_LIMIT if status.memory_bytes else outcomes.STOPPED
    return outcomes.CANCELLED


def _with_allocation(status: JobStatus, slots: int, requests: Mapping[str, str]) -> JobStatus:
    """Add what a job had on its node. Grid Engine gives h_vmem once for each slot."""
    memory = re.fullmatch(r"[\d.]+([kmgtKMGT]?)", requests.get("h_vmem", ""))
    gpus = next(filter(None, map(requests.get, ("gpu", "gpus", "ngpus"))), "")
    return status._replace(
        cores=slots,
        memory_bytes=slots * parse_size(memory[0], 1000 if memory[1].islower() else 1024) if memory else None,
        time_limit_s=_seconds(requests.get("h_rt")),
        accelerators=f"gpu:{gpus}" if gpus.isdecimal() else None,
    )


def _seconds(limit: str | None) -> int | None:
    """Read seconds, or hours:minutes:seconds, in which any part may be empty."""
    if not limit or not re.fullmatch(r"[\d:]+", limit):
        return None
    return sum(int(part or 0) * 60**place for place, part in enumerate(reversed(limit.split(":"))))


def _time(text: str | None) -> int | None:
    """Read a local time. A job that never began has "-/-"."""
    return round(dates.parse(text).timestamp()) if text and re.search(r"\d", text) else None


SCHEDULER = GridEngine()
