"""Turns Nextflow's attempts into a run's jobs. Each is one task, whose monitor measures it.

Where no monitor saw a task, what Nextflow knows of it becomes its span, as in an import.
"""

import glob
import os
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from otel_wf.base.guard import guard, warn_once
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.engines.nextflow import tickets
from otel_wf.engines.nextflow.attempts import Attempt, step_and_label
from otel_wf.engines.nextflow.log import RunLog, time_ns
from otel_wf.engines.nextflow.rules import OVER_TIME
from otel_wf.engines.nextflow.trace import row_of, task_in
from otel_wf.engines.nextflow.work_folder import record_of, remains_of, timed, times_in
from otel_wf.engines.nextflow.wrapper import read_wrapper
from otel_wf.importing.importer import task_attributes
from otel_wf.importing.work_folders import explained, maker_of
from otel_wf.leader.batch_log import batch_log_facts
from otel_wf.leader.history import MOST_DEPENDENCIES
from otel_wf.leader.session import Session
from otel_wf.recording import journal
from otel_wf.recording.files import append
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.resolve.failures import failing_as
from otel_wf.recording.span import Link, Span, SpanRef, Value, derived_span_id, known
from otel_wf.redaction import Redactor
from otel_wf.schedulers import scheduler_named
from otel_wf.worker.scheduler_environment import scheduler_facts

_ROW_PATIENCE_S = 120.0  # Nextflow first looks for the task's outputs.
_VERDICT_PATIENCE_S = 10.0  # The same, where its cache cannot be read.
_LAST_WORD_S = 5.0  # For a monitor whose wrapper Nextflow did not wait for.
_UNWATCHED = "no monitor ran beside it, so this is all that Nextflow knows"
_MONITORS_NEEDS = "Its node must see the recording, have Python 3.10 and get BASH_ENV from Nextflow."
_IN_NEXTFLOW = "it ran inside Nextflow, which does not measure it"
_CACHED = "it came from the cache"


class NextflowJobs:
    def __init__(self, session: Session, log: RunLog, ticket_folder: Path) -> None:
        self.has_rows = False  # Nextflow's cache is being read.
        self.suspects: dict[str | None, str] = {}  # By work folder, the earlier run in which it was suspect.
        self._session, self._jobs, self._log, self._tickets = session, session.jobs, log, ticket_folder
        self._redactor = Redactor(os.environ)
        self._open: dict[Attempt, Span] = {}
        self._spans: dict[Attempt, SpanRef] = {}
        self._ended_s: dict[Attempt, float] = {}  # By the monotonic clock.
        self._closer = ThreadPoolExecutor(1)  # Saving a failure's inputs must not hold up the next ticket.

    @property
    def awaits_rows(self) -> bool:
        return any(attempt.ended for attempt in self._open)

    def take(self, rows: Iterable[Mapping[str, Any]], news: Iterable[Attempt]) -> None:
        """Take in the log's news, and rows that were read before. A row is written after the last entry."""
        for attempt in news:
            with guard("following a task"):
                self._note(attempt)
        for row in rows:
            if (its := self._log.attempts.all.get((row.get("hash", ""), row.get("name", "")))) in self._open:
                its.row = row_of(row)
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
                self._jobs.finish(job.span_id, time.time_ns(), {attr.JOB_EXIT_REASON: reason}, failed=True)
            else:
                self._jobs.left_running.add(job.span_id)
        self._closer.shutdown()

    def _note(self, attempt: Attempt) -> None:
        if attempt not in self._spans:
            self._issue(attempt)
        if attempt.ended:
            self._ended_s.setdefault(attempt, time.monotonic())
            self._log.attempts.by_folder[attempt.folder or ""] = attempt
        if attempt.batch_id and (job := self._open.get(attempt)) and attr.BATCH_JOB_ID not in job.attributes:
            facts = {attr.BATCH_SYSTEM: attempt.batch_system, attr.BATCH_JOB_ID: attempt.batch_id}
            self._open[attempt] = job.with_attributes(facts := facts | _log_path(attempt))
            self._jobs.annotate(job.span_id, {**facts, journal_only.ON_OTHER_HOST: True})
            if scheduler := scheduler_named(attempt.batch_system):
                self._session.follow(job.span_id, scheduler, attempt.batch_id)

    def _issue(self, attempt: Attempt) -> None:
        if attempt.folder is None:  # When it submits a local task, Nextflow logs only the start of the name.
            found = glob.glob(f"{glob.escape(self._log.work_folder or '')}/{attempt.hash}*")
            attempt.folder = max(found, key=os.path.getmtime, default=None)
        wrapper = read_wrapper(attempt.folder) if attempt.folder and not attempt.is_cached else None
        if wrapper:
            wrapper.report_secrets()
        staged, ended = wrapper.staged if wrapper else {}, self._log.attempts.by_folder
        makers = {name: maker for name, path in staged.items() if (maker := maker_of(path, ended))}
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
        self._open[attempt] = job = self._jobs.issue(f"job {name}", facts, links)
        self._spans[attempt] = job.ref
        if wrapper and not attempt.was_refused:
            ticket = tickets.Ticket(
                self._jobs.assignment(job),
                wrapper.folder,
                known({**facts, attr.CONTAINER_IMAGE: wrapper.image and self._redactor.text(wrapper.image)}),
                {name: self._redactor.text(maker.name) for name, maker in makers.items()},
                tickets.secrets_in(wrapper.script),
                scheduler_facts(os.environ).get(attr.BATCH_JOB_ID),
            )
            tickets.give(self._tickets / os.path.basename(wrapper.folder), ticket)

    def _is_settled(self, attempt: Attempt) -> bool:
        """True once Nextflow has judged an ended attempt, and its monitor has had its say."""
        if attempt not in self._ended_s:
            return False
        waited_s = time.monotonic() - self._ended_s[attempt]
        if attempt.exit_code != 0 and waited_s < _LAST_WORD_S and self._is_watched_here(attempt):
            return False
        is_judged = bool(attempt.row) or (attempt.was_refused and attempt.is_decided)
        return is_judged or waited_s >= (_ROW_PATIENCE_S if self.has_rows else _VERDICT_PATIENCE_S)

    def _is_watched_here(self, attempt: Attempt) -> bool:
        """True while a monitor on this host has not finished its journal."""
        if attempt.batch_id or attempt.is_cached:
            return False
        run = self._session.folder
        names = (name for name in run.journal_names() if owner_of(name) == self._spans[attempt].span_id)
        return any(not JournalState(run.journals / name).read().complete for name in names)

    def _close(self, attempt: Attempt) -> None:
        job, tag = self._open.pop(attempt), attempt.row.get("tag")
        was_watched = attempt.folder and tickets.withdraw(self._tickets / os.path.basename(attempt.folder))
        attempt.row = {} if attempt.is_cached else attempt.row  # Its figures are an earlier run's.
        facts = task_in(attempt.row).request.attributes()
        facts[attr.LABEL] = None if tag is None else self._redactor.text(str(tag))
        self._jobs.annotate(job.span_id, facts)
        if attempt.is_cached and attempt.folder and (run := self.suspects.get(attempt.folder)):
            name, facts[attr.SUSPECT] = job.text(attr.TASK_NAME), True
            warn_once(f"suspects of {run}", f"{name} comes from the cache, but is suspect: otel-wf why {run}")
        self._closer.submit(self._end, attempt, job.with_attributes(facts), bool(was_watched))

    def _end(self, attempt: Attempt, job: Span, was_watched: bool) -> None:
        with guard("ending a task's job"):
            end_ns, code, redactor = _time_ns(attempt.ended), attempt.exit_code, Redactor()
            facts: dict[str, Value | None] = {attr.JOB_EXIT_CODE: code}
            facts[attr.HANDLED] = attempt.is_ignored or None
            if attempt.was_refused:
                facts[attr.BATCH_REJECTION] = redactor.text(self._log.refusal_of(attempt))
            elif was_watched and not (attempt.has_failed and code == 0):
                facts[attr.JOB_EXIT_REASON] = OVER_TIME if attempt.is_over_time else None
            elif (spans := self._task_spans(attempt, job, end_ns)) and was_watched:
                # Its script passed, and only Nextflow has found fault with it.
                facts.update(failing_as(spans[0], onto=job._replace(attributes={})).attributes)
                if attempt.exception and attr.MISSING_OUTPUT not in facts:
                    facts[attr.EXCEPTION_TYPE], facts[attr.EXIT_CODE] = attempt.exception, None
                    facts[attr.EXCEPTION_MESSAGE] = redactor.text(attempt.message)
            elif spans:
                facts[attr.QUEUE_DURATION] = spans[0].number(attr.QUEUE_DURATION)
                lines = [journal.encode(journal.Final(span)) for span in spans]
                lines.append(journal.encode(journal.Goodbye(len(spans), {})))
                name = self._jobs.assignment(job).new_journal_name()
                append(self._session.folder.journals / name, b"".join(lines))
            if attempt.has_failed and not attempt.was_refused:
                facts.update(batch_log_facts(job.with_attributes(_log_path(attempt))))
            self._jobs.finish(job.span_id, end_ns, facts, failed=attempt.has_failed)
            attempt.row = {}  # The attempt is kept to the run's end.

    def _task_spans(self, attempt: Attempt, job: Span, end_ns: int) -> list[Span]:
        """Make the task's span, and those that explain its failure. A job that never began has none."""
        wrapper = read_wrapper(attempt.folder) if attempt.folder and not attempt.is_cached else None
        if wrapper and attempt.has_failed and attempt.batch_id and not times_in(wrapper.folder)[0]:
            return []
        is_native = wrapper is None and os.path.isdir(attempt.folder or "")
        note = _CACHED if attempt.is_cached else _IN_NEXTFLOW if is_native else _UNWATCHED
        task = timed(record_of(attempt, wrapper, Redactor(os.environ)), wrapper, job.start_ns, end_ns)
        task = task._replace(label=job.text(attr.LABEL), suspect=job.flag(attr.SUSPECT), usage_note=note)
        span_id, start_ns = derived_span_id(job.span_id, kinds.TASK), task.start_ns or job.start_ns
        facts = {attr.JOB_SPAN_ID: job.span_id, attr.PIPELINE_NAME: self._session.info.workflow}
        span = job.child(kinds.TASK, task.name, start_ns, task_attributes(task, span_id) | facts)
        span = span._replace(span_id=span_id).ended(start_ns + round((task.duration_s or 0) * NS_PER_S))
        if task.failed:
            remains, policy = remains_of(attempt, wrapper, self._log), self._session.settings.export
            return explained(span._replace(error="failed"), remains, self._session.folder, policy)
        if note == _UNWATCHED:
            warn_once("unwatched", f"{task.name} was not measured. {_MONITORS_NEEDS}")
        return [span]


def _log_path(attempt: Attempt) -> dict[str, str | None]:
    """Give the path of the wrapper's log as an attribute, unless the folder is in a bucket."""
    is_here = os.path.isabs(attempt.folder or "")
    return {attr.BATCH_STDERR_PATH: f"{attempt.folder}/.command.log" if is_here else None}


def _time_ns(stamp: str | None) -> int:
    """Give the time of a stamp, unless the JVM has another zone than ours."""
    now_ns = time.time_ns()
    said_ns = time_ns(stamp, now_ns) if stamp else now_ns
    return said_ns if 0 <= now_ns - said_ns < 900 * NS_PER_S else now_ns
