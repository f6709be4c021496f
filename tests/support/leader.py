"""Drives the real leader and journal code without an engine."""

import time
from pathlib import Path

from otel_wf.base import guard
from otel_wf.base.settings import read_settings
from otel_wf.conventions import attributes as attr
from otel_wf.leader.session import Session
from otel_wf.recording import journal
from otel_wf.recording.files import append
from otel_wf.recording.span import Span, new_span_id


def start_session(folder, endpoint="local", **variables):
    guard._warned.clear()
    environ = {"OTEL_WF_DIR": str(Path(folder, ".otel-wf")), "OTEL_WF_ENDPOINT": endpoint, **variables}
    return Session(read_settings(environ), "run", "flow", "test", {})


def worker_lines(job, *, clock_ns=0, arguments=("bwa", "mem")):
    """A worker's journal for one task of one command, line by line."""
    now_ns = time.time_ns() + clock_ns
    own = {attr.SPAN_TYPE: "task", attr.RUN_ID: "run", attr.STEP: "align", attr.JOB_SPAN_ID: job.span_id}
    task = Span(job.trace_id, new_span_id(), job.span_id, "align", now_ns, attributes=own)
    command = task.child("subprocess", "bwa", now_ns, {attr.COMMAND_ARGS: arguments})
    records = [
        journal.Hello({attr.HOST: "node7"}),
        journal.Draft(task),
        journal.Draft(command),
        journal.Final(command.ended(now_ns + 1000)),
        journal.Final(task.with_attributes({attr.CPU_TIME: 2.5}).ended(now_ns + 2000)),
        journal.Goodbye(5, {attr.JOB_EXIT_CODE: 0}),
    ]
    return [journal.encode(record, now_ns) for record in records]


def write_journal(session, job, lines, name="0"):
    append(session.folder.journals / f"{job.span_id}.{name}.journal", b"".join(lines))


def run_jobs(session, count, **how):
    for _ in range(count):
        job = session.jobs.issue("job align", {attr.STEP: "align"})
        write_journal(session, job, worker_lines(job, **how))
        session.jobs.finish(job.span_id, time.time_ns(), {}, failed=False)
