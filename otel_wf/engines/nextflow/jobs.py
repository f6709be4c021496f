"""Turns Nextflow's attempts into a run's jobs. Each is one task, whose monitor measures it."""

import glob
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from otel_wf.base.guard import guard, warn_once
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.engines.nextflow import tickets
from otel_wf.engines.nextflow.attempts import Attempt, step_and_label
from otel_wf.engines.nextflow.ending import end_job
from otel_wf.engines.nextflow.log import RunLog
from otel_wf.engines.nextflow.secrets import report_secrets
from otel_wf.engines.nextflow.trace import row_of, task_in
from otel_wf.engines.nextflow.wrapper import read_wrapper
from otel_wf.importing.cells import Row
from otel_wf.importing.work_folders import maker_of
from otel_wf.leader.history import MOST_DEPENDENCIES
from otel_wf.leader.session import Session
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.span import Link, Span, SpanRef, Value, known
from otel_wf.redaction import Redactor
from otel_wf.redaction.workflow_secrets import reported
from otel_wf.schedulers import scheduler_named
from otel_wf.worker.scheduler_environment import scheduler_facts

_ROW_PATIENCE_S = 120.0  # Nextflow first looks for the task's outputs.
_VERDICT_PATIENCE_S = 10.0  # The same, where its cache cannot be read.
_LAST_WORD_S = 5.0  # For a monitor whose wrapper Nextflow did not wait for.


class NextflowJobs:
    def __init__(self, session: Session, log: RunLog, ticket_folder: Path) -> None:
        self.has_rows = False  # Nextflow's cache is being read.
        self.suspects: dict[str | None, str] = {}  # By work folder, the earlier run in which it was suspect.
        self._session, self._log, self._tickets = session, log, ticket_folder
        self._redactor = Redactor(os.environ)
        self._leaders_job = scheduler_facts(os.environ).get(attr.BATCH_JOB_ID)
        self._open: dict[Attempt, Span] = {}
        self._rows: dict[tuple[str, str], Row] = {}
        self._spans: dict[Attempt, SpanRef] = {}
        self._ended_s: dict[Attempt, float] = {}  # By the monotonic clock.
        self._makers: dict[str, Attempt] = {}  # By work folder.
        self._closer = ThreadPoolExecutor(1)  # Saving a failure's inputs must not hold up the next ticket.

    @property
    def awaits_rows(self) -> bool:
        return any(attempt.ended for attempt in self._open)

    def take(self, rows: Iterable[Mapping[str, Any]], news: Iterable[Attempt]) -> None:
        """Take in new rows and then the log's news. A task's row is written after the last entry about it."""
        self._rows.update(
            ((row["hash"], row["name"]), row_of(row)) for row in rows if {"hash", "name"} <= set(row)
        )
        for attempt in news:
            with guard("following a task"):
                self._note(attempt)
        for attempt in list(filter(self._is_settled, self._open)):
            self._close(attempt)

    def finish(self, reason: str | None) -> None:
        """End the jobs that are left. ``reason`` is why Nextflow has killed them, if it has."""
        deadline_s = time.monotonic() + _LAST_WORD_S
        while reason and time.monotonic() < deadline_s and any(map(self._is_watched_here, self._open)):
            time.sleep(0.1)
        for attempt, job in list(self._open.items()):
            if attempt.ended:
                self._close(attempt)
            elif reason:
                self._session.jobs.finish(
                    job.span_id, time.time_ns(), {attr.JOB_EXIT_REASON: reason}, failed=True
                )
            else:
                self._session.jobs.left_running.add(job.span_id)
        self._closer.shutdown()

    def _note(self, attempt: Attempt) -> None:
        if attempt not in self._spans:
            self._issue(attempt)
        if attempt.ended:
            self._ended_s.setdefault(attempt, time.monotonic())
            self._makers[attempt.folder or ""] = attempt
        if attempt.batch_id and (job := self._open.get(attempt)) and attr.BATCH_JOB_ID not in job.attributes:
            facts: dict[str, Value | None] = {
                attr.BATCH_SYSTEM: attempt.batch_system,
                attr.BATCH_JOB_ID: attempt.batch_id,
                attr.BATCH_STDERR_PATH: f"{attempt.folder}/.command.log"
                if os.path.isabs(attempt.folder or "")
                else None,
                journal_only.ON_OTHER_HOST: True,
            }
            self._open[attempt] = job.with_attributes(facts)
            self._session.jobs.annotate(job.span_id, facts)
            if scheduler := scheduler_named(attempt.batch_system):
                self._session.follow(job.span_id, scheduler, attempt.batch_id)

    def _issue(self, attempt: Attempt) -> None:
        if attempt.folder is None:  # When it submits a local task, Nextflow logs only the start of the name.
            found = glob.glob(f"{glob.escape(self._log.work_folder or '')}/{attempt.hash}*")
            attempt.folder = max(found, key=os.path.getmtime, default=None)
        wrapper = read_wrapper(attempt.folder) if attempt.folder and not attempt.is_cached else None
        if wrapper:
            report_secrets(wrapper)
        staged = wrapper.staged if wrapper else {}
        makers = {name: maker for name in staged if (maker := maker_of(staged[name], self._makers))}
        latest = sorted(set(makers.values()), key=self._ended_s.__getitem__)[-MOST_DEPENDENCIES:]
        links = [Link(*self._spans[maker], kinds.DEPENDS_ON) for maker in latest]
        links += [Link(*self._spans[attempt.retry_of], kinds.RETRY_OF)] if attempt.retry_of else []
        step, label = step_and_label(name := self._redactor.text(attempt.name))
        facts = {
            attr.STEP: step,
            attr.TASK_NAME: name,
            attr.LABEL: label,
            attr.JOB_ID: self._redactor.text(attempt.job_id),
            attr.JOB_ATTEMPT: attempt.number,
            attr.TASK_CACHED: attempt.is_cached or None,
            attr.WORKING_DIRECTORY: attempt.folder,
            **(wrapper.request.attributes() if wrapper else {}),
        }
        self._open[attempt] = job = self._session.jobs.issue(f"job {name}", facts, links)
        self._spans[attempt] = job.ref
        if wrapper and not attempt.was_refused:
            ticket = tickets.Ticket(
                self._session.jobs.assignment(job),
                wrapper.folder,
                known({**facts, attr.CONTAINER_IMAGE: wrapper.image and self._redactor.text(wrapper.image)}),
                {name: self._redactor.text(maker.name) for name, maker in makers.items()},
                list(_secrets_in(wrapper.script)),
                self._leaders_job,
            )
            tickets.give(self._ticket_path(wrapper.folder), ticket)

    def _is_settled(self, attempt: Attempt) -> bool:
        """True once Nextflow has judged an ended attempt, and its monitor has had its say."""
        if attempt not in self._ended_s:
            return False
        waited_s = time.monotonic() - self._ended_s[attempt]
        if attempt.exit_code != 0 and waited_s < _LAST_WORD_S and self._is_watched_here(attempt):
            return False
        is_judged = (attempt.hash, attempt.name) in self._rows or (attempt.was_refused and attempt.is_decided)
        return is_judged or waited_s >= (_ROW_PATIENCE_S if self.has_rows else _VERDICT_PATIENCE_S)

    def _is_watched_here(self, attempt: Attempt) -> bool:
        """True while a monitor on this host has not finished its journal."""
        if attempt.batch_id or attempt.is_cached:
            return False
        run = self._session.folder
        names = (name for name in run.journal_names() if owner_of(name) == self._spans[attempt].span_id)
        return any(not JournalState(run.journals / name).read().complete for name in names)

    def _close(self, attempt: Attempt) -> None:
        job, row = self._open.pop(attempt), self._rows.pop((attempt.hash, attempt.name), {})
        was_watched = attempt.folder is not None and tickets.withdraw(self._ticket_path(attempt.folder))
        facts = {} if attempt.is_cached else task_in(row).request.attributes()
        facts[attr.LABEL] = self._redactor.text(str(row["tag"])) if "tag" in row else None
        self._session.jobs.annotate(job.span_id, facts)
        if attempt.is_cached and attempt.folder and (run := self.suspects.get(attempt.folder)):
            name, facts[attr.SUSPECT] = job.text(attr.TASK_NAME), True
            warn_once(f"suspects of {run}", f"{name} comes from the cache, but is suspect: otel-wf why {run}")

        def end() -> None:
            with guard("ending a task's job"):
                end_job(
                    self._session,
                    job.with_attributes(facts),
                    attempt,
                    row,
                    self._log,
                    self._makers,
                    was_watched,
                )

        self._closer.submit(end)

    def _ticket_path(self, folder: str) -> str:
        return str(self._tickets / os.path.basename(folder))


def _secrets_in(script: str) -> Iterator[tuple[int, int, str]]:
    """Say where the parameters' secrets stand in a script, so that no ticket holds one."""
    for secret, variable in list(reported.items()):
        if (start := script.find(secret)) >= 0:
            yield start, start + len(secret), variable
