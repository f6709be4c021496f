"""Turns Nextflow's attempts into a run's jobs. Each is one task, whose monitor measures it."""

import glob
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otel_wf.base.guard import guard, warn_once
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.engines.nextflow import log as events, tickets
from otel_wf.engines.nextflow.attempts import Attempt, Attempts
from otel_wf.engines.nextflow.ending import Ended, end_job, request_in
from otel_wf.engines.nextflow.names import step_and_label
from otel_wf.engines.nextflow.secrets import report_secrets
from otel_wf.engines.nextflow.wrapper import Wrapper, read_wrapper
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


@dataclass
class _Open:
    job: Span
    folder: str | None  # None if it is not on this machine.
    has_ticket: bool
    ended_s: float | None = None  # By the monotonic clock.


class NextflowJobs:
    def __init__(self, session: Session, log: events.RunLog, ticket_folder: Path) -> None:
        self.has_rows = False  # Nextflow's cache is being read.
        self.attempts = Attempts()
        self.suspects: dict[str | None, str] = {}  # By work folder, the earlier run in which it was suspect.
        self._session, self._log, self._tickets = session, log, ticket_folder
        self._redactor = Redactor(os.environ)
        self._leaders_job = scheduler_facts(os.environ).get(attr.BATCH_JOB_ID)
        self._open: dict[Attempt, _Open] = {}
        self._rows: dict[tuple[str, str], Mapping[str, Any]] = {}
        self._spans: dict[Attempt, SpanRef] = {}
        self._makers: dict[str, tuple[int, Attempt]] = {}  # By work folder, with their order of ending.
        self._closer = ThreadPoolExecutor(1)  # Saving a failure's inputs must not hold up the next ticket.

    @property
    def awaits_rows(self) -> bool:
        return any(state.ended_s is not None for state in self._open.values())

    def take(self, rows: Iterable[Mapping[str, Any]], said: Iterable[events.Event]) -> None:
        """Take in new rows and then new events. A task's row is written after the last event about it."""
        self._rows.update(((row["hash"], row["name"]), row) for row in rows if {"hash", "name"} <= set(row))
        for event in said:
            with guard("following a task"):
                if (attempt := self.attempts.take(event)) and not isinstance(event, events.Queued):
                    self._note(attempt)
        for attempt in [each for each, state in self._open.items() if self._is_settled(each, state)]:
            self._close(attempt)

    def finish(self, reason: str | None) -> None:
        """End the jobs that are left. ``reason`` is why Nextflow has killed them, if it has."""
        deadline_s = time.monotonic() + _LAST_WORD_S
        while (
            reason and time.monotonic() < deadline_s and any(map(self._is_watched_here, self._open.values()))
        ):
            time.sleep(0.1)
        for attempt, state in list(self._open.items()):
            if state.ended_s is not None:
                self._close(attempt)
            elif reason:
                facts = {attr.JOB_EXIT_REASON: reason}
                self._session.jobs.finish(state.job.span_id, time.time_ns(), facts, failed=True)
            else:
                self._session.jobs.left_running.add(state.job.span_id)
        self._closer.shutdown()

    def _note(self, attempt: Attempt) -> None:
        if attempt not in self._spans:
            self._issue(attempt)
        if (state := self._open.get(attempt)) is None:
            return
        if attempt.batch_id and attr.BATCH_JOB_ID not in state.job.attributes:
            self._follow(attempt, state)
        if state.ended_s is None and (attempt.completed or attempt.fault or attempt.is_cached):
            state.ended_s = time.monotonic()
            if state.folder:
                self._makers[state.folder] = len(self._makers), attempt

    def _issue(self, attempt: Attempt) -> None:
        folder = self._folder_of(attempt)
        wrapper = read_wrapper(folder) if folder and not attempt.is_cached else None
        if wrapper:
            report_secrets(wrapper)
        makers = dict(self._makers_of(wrapper)) if wrapper else {}
        latest = sorted(set(makers.values()), key=lambda maker: maker[0])[-MOST_DEPENDENCIES:]
        links = [Link(*self._spans[maker], kinds.DEPENDS_ON) for _, maker in latest]
        links += [Link(*self._spans[attempt.retry_of], kinds.RETRY_OF)] if attempt.retry_of else []
        step, label = step_and_label(name := self._redactor.text(attempt.name))
        facts = {
            attr.STEP: step,
            attr.TASK_NAME: name,
            attr.LABEL: label,
            attr.JOB_ID: self._redactor.text(attempt.job_id),
            attr.JOB_ATTEMPT: attempt.number,
            attr.TASK_CACHED: attempt.is_cached or None,
            attr.WORKING_DIRECTORY: folder or attempt.folder,
            **(wrapper.request.attributes() if wrapper else {}),
        }
        job = self._session.jobs.issue(f"job {name}", facts, links)
        self._spans[attempt] = job.ref
        self._open[attempt] = state = _Open(job, folder, has_ticket=False)
        if wrapper and not attempt.was_refused:
            ticket = tickets.Ticket(
                self._session.jobs.assignment(job),
                wrapper.folder,
                known({**facts, attr.CONTAINER_IMAGE: wrapper.image and self._redactor.text(wrapper.image)}),
                {name: self._redactor.text(maker.name) for name, (_, maker) in makers.items()},
                list(_secrets_in(wrapper.script)),
                self._leaders_job,
            )
            tickets.give(self._ticket_path(wrapper.folder), ticket)
            state.has_ticket = True

    def _follow(self, attempt: Attempt, state: _Open) -> None:
        facts: dict[str, Value | None] = {
            attr.BATCH_SYSTEM: attempt.batch_system,
            attr.BATCH_JOB_ID: attempt.batch_id,
            attr.BATCH_STDERR_PATH: state.folder and os.path.join(state.folder, ".command.log"),
            journal_only.ON_OTHER_HOST: True,
        }
        state.job = state.job.with_attributes(facts)
        self._session.jobs.annotate(state.job.span_id, facts)
        if attempt.batch_id and (scheduler := scheduler_named(attempt.batch_system)):
            self._session.follow(state.job.span_id, scheduler, attempt.batch_id)

    def _is_settled(self, attempt: Attempt, state: _Open) -> bool:
        """True once Nextflow has judged an ended attempt, and its monitor has had its say."""
        if state.ended_s is None:
            return False
        waited_s, done = time.monotonic() - state.ended_s, attempt.completed
        if done and done.exit_code != 0 and waited_s < _LAST_WORD_S and self._is_watched_here(state):
            return False
        is_judged = (attempt.hash, attempt.name) in self._rows or (attempt.was_refused and attempt.decided)
        return bool(is_judged) or waited_s >= (_ROW_PATIENCE_S if self.has_rows else _VERDICT_PATIENCE_S)

    def _is_watched_here(self, state: _Open) -> bool:
        """True while a monitor on this host has not finished its journal."""
        run = self._session.folder
        names = (name for name in run.journal_names() if owner_of(name) == state.job.span_id)
        is_here = attr.BATCH_JOB_ID not in state.job.attributes
        return is_here and any(not JournalState(run.journals / name).read().complete for name in names)

    def _close(self, attempt: Attempt) -> None:
        state, row = self._open.pop(attempt), self._rows.pop((attempt.hash, attempt.name), {})
        was_watched = state.has_ticket and tickets.withdraw(self._ticket_path(state.folder or ""))
        tag = row.get("tag")
        facts = {
            **({} if attempt.is_cached else request_in(row).attributes()),
            attr.LABEL: self._redactor.text(str(tag)) if tag is not None else None,
        }
        self._session.jobs.annotate(state.job.span_id, facts)
        if attempt.is_cached and state.folder and (run := self.suspects.get(state.folder)):
            name, facts[attr.SUSPECT] = state.job.text(attr.TASK_NAME), True
            warn_once(f"suspects of {run}", f"{name} comes from the cache, but is suspect: otel-wf why {run}")
        ended = Ended(attempt, state.job.with_attributes(facts), state.folder, row, was_watched)
        self._closer.submit(self._end, ended)

    def _end(self, ended: Ended) -> None:
        with guard("ending a task's job"):
            end_job(self._session, ended, self._log, self._makers_name)

    def _folder_of(self, attempt: Attempt) -> str | None:
        """Find a task's folder. When it submits a local task, Nextflow logs only the start of the name."""
        if attempt.folder:
            return attempt.folder if os.path.isabs(attempt.folder) else None
        found = glob.glob(f"{glob.escape(self._log.work_folder or '')}/{attempt.hash}*")
        return max(found, key=os.path.getmtime, default=None)

    def _ticket_path(self, folder: str) -> str:
        return str(self._tickets / os.path.basename(folder))

    def _maker_of(self, path: str) -> tuple[int, Attempt] | None:
        return next(filter(None, (self._makers.get(str(folder)) for folder in Path(path).parents)), None)

    def _makers_name(self, path: str) -> str | None:
        maker = self._maker_of(path)
        return maker and self._redactor.text(maker[1].name)

    def _makers_of(self, wrapper: Wrapper) -> Iterator[tuple[str, tuple[int, Attempt]]]:
        return ((name, maker) for name, path in wrapper.staged.items() if (maker := self._maker_of(path)))


def _secrets_in(script: str) -> Iterator[tuple[int, int, str]]:
    """Say where the parameters' secrets stand in a script, so that no ticket holds one."""
    for secret, variable in list(reported.items()):
        if (start := script.find(secret)) >= 0:
            yield start, start + len(secret), variable
