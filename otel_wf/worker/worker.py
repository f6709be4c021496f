"""One process's part in a run: its journal, and the tasks that it runs."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from otel_wf.base import guard as guards
from otel_wf.base.threads import no_fork
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.assignment import Assignment, pid_namespace
from otel_wf.recording.span import Span, Value, known, new_span_id
from otel_wf.worker.channel import FileChannel, RelayChannel
from otel_wf.worker.scheduler_environment import scheduler_facts
from otel_wf.worker.usage import procfs
from otel_wf.worker.usage.cgroup import own_cgroup

if TYPE_CHECKING:
    from otel_wf.recording.store import Store
    from otel_wf.redaction import Redactor


class Worker:
    """Records one job's tasks. ``store`` is the way to a leader whose folder this host cannot see.

    ``joins`` names the journal of the worker whose child process this is.
    """

    def __init__(self, assignment: Assignment, store: Store | None = None, joins: str | None = None) -> None:
        self.assignment = assignment
        self.store = store
        self._redactor: Redactor | None = None
        self._environments = [dict(os.environ)]  # Whose secrets the redactor has yet to learn.
        self.pid = os.getpid()
        self.log_path: str | None = None
        self.tasks_begun = 0
        self.shares_history = False  # The process has done other work, whose peaks are not this job's.
        self._records = 0
        self._errors_before = guards.contained.total()
        self.journal_name = name = joins or assignment.new_journal_name()
        self.channel: FileChannel | RelayChannel
        if store is None or assignment.sees_folder():
            self.channel = FileChannel(Path(assignment.folder, "journals", name))
        else:
            self.channel = RelayChannel(store, name)
        # Read now: Toil is about to overwrite the scheduler's variables with the leader's.
        self.facts: dict[str, Value] = {
            attr.HOST: socket.gethostname(),
            attr.WORKER_CHANNEL: self.channel.name,
            attr.HOST_MEMORY: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        }
        self.cgroup = own_cgroup(os.environ)
        if assignment.scheduled:
            self.facts.update(scheduler_facts(os.environ))
        if joins is None:
            self.note({**self.facts, attr.PID: self.pid, journal_only.PID_NAMESPACE: pid_namespace()})

    @property
    def redactor(self) -> Redactor:
        """Made on first use, since a task that starts no command and does not fail writes no text."""
        if self._redactor is None:
            with no_fork:
                from otel_wf.redaction import Redactor

            self._redactor = Redactor()
        for environment in self._environments:
            self._redactor.learn_environment(environment)
        self._environments = []
        return self._redactor

    def remember_environment(self) -> None:
        """Learn the environment's secrets now, since a task may move one from there to a command line."""
        self._environments = [*self._environments[-1:], dict(os.environ)]

    def write(self, *records: journal.Record) -> None:
        if records:
            self._records += len(records)
            self.channel.write(b"".join(map(journal.encode, records)))

    def note(self, facts: Mapping[str, Value | None]) -> None:
        """Add to what is known of the job."""
        self.write(journal.Hello(known(facts)))

    def task_span(self, name: str, step: str, attributes: Mapping[str, Value | None]) -> Span:
        job, span_id = self.assignment, new_span_id()
        own: dict[str, Value | None] = {
            attr.SPAN_TYPE: kinds.TASK,
            attr.RUN_ID: job.run_id,
            attr.WORKFLOW: job.workflow,
            attr.STEP: step,
            attr.TASK_NAME: name,
            attr.TASK_ID: span_id,
            attr.JOB_SPAN_ID: job.span_id,
            attr.JOB_ATTEMPT: 1 if self.tasks_begun else job.attempt,
            attr.RETRIED: (job.attempt > 1 and not self.tasks_begun) or None,
            attr.PIPELINE_NAME: job.workflow,
            attr.PIPELINE_TASK_NAME: step,
            attr.PIPELINE_TASK_RUN_ID: span_id,
            attr.PID: self.pid,
            attr.HOST_CPU: procfs.cpu_model(),
        }
        facts = known({**own, **self.facts, **attributes})
        return Span(job.trace_id, span_id, job.span_id, name, time.time_ns(), attributes=facts)

    def close(self, facts: Mapping[str, Value | None] | None = None) -> None:
        if os.getpid() == self.pid:  # A fork that unwinds this far has not finished the job.
            errors = guards.contained.total() - self._errors_before
            cpu_s = None if self.shares_history else round(sum(os.times()[:4]), 2)
            own = {attr.OWN_ERRORS: errors or None, attr.JOB_CPU_TIME: cpu_s}
            self.write(journal.Goodbye(self._records, known({**(facts or {}), **own})))
            self.channel.close()
