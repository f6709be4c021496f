"""The few lines with which a run ends."""

import shlex
from pathlib import Path

from otel_wf.analysis.failures import root_failures
from otel_wf.base.settings import DEFAULT_DIRECTORY
from otel_wf.base.text import counted
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.leader.session import Session
from otel_wf.recording.reader import Recording

_MOST_FAILURES = 5


def end_of_run_summary(session: Session) -> str:
    run, succeeded = session.info.id, session.status == kinds.SUCCEEDED
    lines = [f"run {run} {session.status}; trace {session.run.trace_id}"]
    had_trouble = session.failed_jobs or session.requeued_jobs or session.hidden_crashes or not succeeded
    is_restart = session.run.integer(attr.RUN_ATTEMPT) != 1  # An earlier start's suspects still stand.
    groups = root_failures(Recording(session.folder)) if had_trouble or is_restart else []
    standing = [g for g in groups if g.failure.hidden or (not succeeded and g.recovered < g.count)]
    for group in standing[:_MOST_FAILURES]:
        labels = ", ".join(task.label for task in group.tasks[:3] if task.label)
        lines.append(f"{group.headline}, {counted(group.count, 'attempt')}{labels and ': ' + labels}")
        lines += [f"  {line}" for line in (*group.failure.evidence[:5], group.failure.advice) if line]
        lines += [f"  $ {command}" for command in group.commands]
    if len(standing) > _MOST_FAILURES:
        lines.append(f"and {counted(len(standing) - _MOST_FAILURES, 'more kind')} of failure")
    if steps := [*dict.fromkeys(group.step for group in groups if group.ignored)]:
        names = ", ".join(steps[:_MOST_FAILURES]) + (", ..." if steps[_MOST_FAILURES:] else "")
        lines.append(f"the workflow ignored failures in {counted(len(steps), 'step')}: {names}")
    if session.requeued_jobs:
        lines.append(f"the scheduler requeued {counted(session.requeued_jobs, 'job')}, unseen by the engine")
    if unheard := session.jobs_without_records:
        lines.append(f"records of {counted(unheard, 'job')} are missing, or yet to arrive")
    if session.sizing is not None:
        lines.append(session.sizing.summary())
    if session.delivery is not None and session.delivery.is_behind():
        lines.append(f"not everything was sent; send the rest with: otel-wf send {run}")
    lines += [f"next: otel-wf {command} {run}" for command in (["why"] if groups else []) + ["report"]]
    if session.settings.directory != Path.cwd() / DEFAULT_DIRECTORY:
        lines.append(f"those commands need OTEL_WF_DIR={shlex.quote(str(session.settings.directory))}")
    return "\n".join(lines)
