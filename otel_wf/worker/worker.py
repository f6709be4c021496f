"""One process's part in a run: its tasks' spans, its journal, and that journal's way to the leader."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otel_wf.base import guard as guards
from otel_wf.base.guard import guard
from otel_wf.base.threads import Thread, loaded_on_first_use
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.assignment import OUTPUT_SUFFIX, Assignment, pid_namespace
from otel_wf.recording.files import CannotRecord, append, replace_file, whole_lines
from otel_wf.recording.span import Span, Value, known, new_span_id
from otel_wf.worker.scheduler_environment import scheduler_facts
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.cgroup import own_cgroup

if TYPE_CHECKING:
    from otel_wf.recording.store import Store
    from otel_wf.redaction import Redactor

_RELAY_EVERY_S = 60.0


def raw_environment() -> dict[Any, Any]:
    """Copy ``os.environ`` as it is kept. Decoding it, which costs more than starting ``true``, can wait."""
    return dict(getattr(os.environ, "_data", os.environ))


def decoded(environment: Mapping[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}


class Worker:
    """Records one job's tasks. ``store`` is the way to a leader whose folder this host cannot see.

    ``joins`` names the journal of the worker whose child process this is.
    """

    def __init__(self, assignment: Assignment, store: Store | None = None, joins: str | None = None) -> None:
        self.assignment = assignment
        self.store = store
        self._environments = [raw_environment()]  # Whose secrets the redactor has yet to learn.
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

    @loaded_on_first_use
    def redactor(self) -> Redactor:
        """Make the redactor, which a task that starts no command and does not fail never needs."""
        from otel_wf.redaction import Redactor

        redactor = Redactor()
        for environment in self._environments:
            redactor.learn_environment(decoded(environment))
        return redactor

    def remember_environment(self) -> None:
        """Learn the environment's secrets now, since a task may move one from there to a command line."""
        self._environments = [*self._environments[-1:], raw_environment()]
        if "redactor" in vars(self):
            self.redactor.learn_environment(os.environ)

    def copy_no_inputs(self) -> None:
        """Only list inputs from now on, since whoever stops a task wants an end and no copy of gigabytes."""
        if (job := self.assignment).export[0] == "copy":
            self.assignment = job._replace(export=("list", *job.export[1:]))

    def write(self, *records: journal.Record, at_once: bool = False) -> None:
        """Add to the journal. With ``at_once``, a relay does not wait for its next turn."""
        if records:
            self._records += len(records)
            self.channel.write(b"".join(map(journal.encode, records)), at_once)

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
            if isinstance(self.channel, RelayChannel):
                self.channel.close()


class FileChannel:
    """Appends to a journal in the run's folder."""

    name = "folder"

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._locks: dict[int, threading.RLock] = {}  # By process: a fork may inherit one that is held.
        self._is_whole = False  # The last write ended its line, so the next need not look.

    def write(self, lines: bytes, at_once: bool) -> None:
        was_whole, self._is_whole = self._is_whole, False
        try:
            with self._lock():
                append(self._path, lines, as_lines=not was_whole)
        except CannotRecord:
            guards.contained["writing the journal"] += 1  # The leader warns, once for all workers.
        else:
            self._is_whole = True
            system.note_written(len(lines))

    def move_to(self, path: Path) -> None:
        """Go on with the journal at another path. If that cannot be written, raise ``CannotRecord``."""
        with self._lock():
            old = Path(self._path)
            append(path, lines := b"".join(whole_lines(old)))
            system.note_written(len(lines))
            self._path = str(path)
            old.unlink(missing_ok=True)
            old.with_suffix(OUTPUT_SUFFIX).unlink(missing_ok=True)

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def replace_output(self, line: bytes) -> None:
        with self._lock(), contextlib.suppress(CannotRecord):  # The journal's writes count that.
            replace_file(Path(self._path).with_suffix(OUTPUT_SUFFIX), line)


class RelayChannel:
    """Sends a journal through the engine's store, from a thread: when asked, or else once a minute."""

    name = kinds.RELAYED

    def __init__(self, store: Store, journal_name: str) -> None:
        self._store = store
        self._journal_name = journal_name
        self._pid = os.getpid()
        self._waiting: list[bytes] = []
        self._output: list[bytes] = []  # The latest, until it is sent.
        self._wake = threading.Event()
        self._closed = self._has_sent_output = False
        self._thread = Thread(self._run)

    def write(self, lines: bytes, at_once: bool) -> None:
        if os.getpid() == self._pid:
            self._waiting.append(lines)
        else:
            self._store.send(self._journal_name, lines)  # A fork has no thread, and may end at any time.
        if at_once:
            self._wake.set()

    def replace_output(self, line: bytes) -> None:
        self._output[:] = [line]
        if not self._has_sent_output:
            self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join(_RELAY_EVERY_S)

    def _run(self) -> None:
        last = False
        while not last:
            self._wake.wait(_RELAY_EVERY_S)
            self._wake.clear()
            last, count = self._closed, len(self._waiting)
            if self._output and not last:
                with guard("sending records through the job store"), system.excluded_from_usage():
                    self._has_sent_output = True
                    name = str(Path(self._journal_name).with_suffix(OUTPUT_SUFFIX))
                    self._store.send(name, self._output.pop())
            if count:
                with guard("sending records through the job store"), system.excluded_from_usage():
                    self._store.send(self._journal_name, b"".join(self._waiting[:count]))
                    del self._waiting[:count]
