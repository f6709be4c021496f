"""Shares out the time and the failure of a group, which Snakemake runs as one job, among its rules."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.stderr import faults_in
from otel_wf.engines.snakemake.descriptions import members, name_of
from otel_wf.engines.snakemake.rules import GROUP_FAILED
from otel_wf.leader.jobs import AttributeUpdates, journals_of
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.resolve.jobs import resolve_without_job
from otel_wf.recording.span import Span


def group_facts(
    group: Any, jobs: Sequence[Span], folder: RunFolder, *, failed: bool
) -> dict[str, AttributeUpdates]:
    """Give what each job's span should say now that its group has ended, by the job's name."""
    workers = journals_of(folder, {job.span_id for job in jobs})
    spans = (span for worker in workers for span in resolve_without_job(worker, running=True).spans)
    # One that was killed has no end.
    tasks = sorted((span for span in spans if span.type == kinds.TASK), key=lambda task: task.start_ns)
    latest = {task.name: task for task in tasks}
    faulted = {job.name for job in jobs if job.text(attr.MISSING_OUTPUT) or job.text(attr.EXCEPTION_TYPE)}
    roots = (faulted or _roots(group, latest)) if failed else set()
    # Where no scheduler says otherwise, the group left the queue when its first rule began.
    waits = [wait for job in jobs if (wait := job.number(attr.QUEUE_DURATION)) is not None]
    held = dict.fromkeys((job.name for job in jobs), 0.0)
    for task in tasks:
        seconds = task.duration_s or (task.number(attr.LAST_SEEN) or 0) - task.start_ns / NS_PER_S
        held[task.name] += max(0, seconds)
    # NFS may still hide a journal, and then the shares stay equal.
    whole = sum(held.values()) if failed or latest.keys() == held.keys() else 0

    def facts(job: Span) -> AttributeUpdates:
        is_bystander = bool(roots) and job.name not in roots
        has_share = whole and attr.BATCH_SHARE in job.attributes
        return {
            attr.QUEUE_DURATION: min(waits, default=None),
            attr.BATCH_SHARE: held[job.name] / whole if has_share else None,
            attr.JOB_EXIT_REASON: GROUP_FAILED if is_bystander else None,
            attr.SECONDARY: (is_bystander and job.name in latest) or None,
        }

    return {job.name: facts(job) for job in jobs}


def _roots(group: Any, tasks: Mapping[str, Span]) -> set[str]:
    """Name the rules at fault: those that failed, else those that were killed, else those that came next."""
    failed = [task for task in tasks.values() if task.failed]
    first_ns = min((task.end_ns or 0 for task in failed), default=0)

    def was_stopped(task: Span) -> bool:
        """True if its reader's leaving ended it, or Snakemake did once another rule had failed."""
        if signal := task.text(attr.SIGNAL):
            return signal == "SIGPIPE" or ((task.end_ns or 0) > first_ns and signal in ("SIGKILL", "SIGTERM"))
        # Python, Java and R catch SIGPIPE, so only their own last words tell of it.
        said = [each.text for each in faults_in(task.text(attr.STDERR_TAIL)).statements]
        said.append(task.text(attr.EXCEPTION_MESSAGE) or "")
        return any(re.search("(?i)broken pipe|SIGPIPE", line) for line in said)

    makers = {name_of(m): set(map(name_of, m.dag.dependencies.get(m, ()))) for m in members(group)}
    suspects = (
        {task.name for task in failed if not was_stopped(task)}
        or {task.name for task in failed}
        or {task.name for task in tasks.values() if task.end_ns is None}
        or makers.keys() - tasks.keys()
    )
    # Of two that a pipe joins, the writer is at fault.
    return {name for name in suspects if suspects.isdisjoint(makers.get(name, ()))}
