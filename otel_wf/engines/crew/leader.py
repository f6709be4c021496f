"""Runs an R script, and turns the tasks that it pushes to crew into a run's jobs."""

import json
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.guard import guard, say, warn_once
from otel_wf.base.settings import NOTIFY_VARIABLE, SavePolicy, Settings
from otel_wf.base.threads import Thread
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.engines.crew.descriptions import step_of
from otel_wf.engines.crew.engine import VERSIONS
from otel_wf.engines.crew.mailbox import Mailbox
from otel_wf.engines.standalone.passthrough import Passthrough
from otel_wf.leader.end_of_run_summary import end_of_run_summary
from otel_wf.leader.invocation import Start
from otel_wf.leader.jobs import AttributeUpdates
from otel_wf.leader.session import Session
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Link, Span, SpanRef, known
from otel_wf.redaction import Redactor
from otel_wf.schedulers import scheduler_named
from otel_wf.worker.exceptions import ReportedError

_STARTUP = Path(__file__).with_name("startup.R")
_LAST_WORD_S = 2.0  # For a worker's monitor to say how the worker died.


class _Failed(NamedTuple):
    attempt: int
    span: SpanRef


class _Pushed(NamedTuple):
    job: Span
    timeout_s: float | None  # It counts from the push.


class CrewRun:
    """Records a run from when R loads crew. Each task is a job, which ends with its journal."""

    def __init__(self, settings: Settings, workflow: str, start: Start) -> None:
        self._settings = settings._replace(export=SavePolicy("off"))  # No command to replay is seen.
        self._workflow, self._start = workflow, start
        self._redactor = Redactor(os.environ)
        self.session: Session | None = None
        self._open: dict[str, _Pushed] = {}  # By name, until it is popped. As is the next.
        self._crashed: dict[str, _Failed] = {}
        self._ending: list[
            tuple[float, Span, AttributeUpdates, bool]
        ] = []  # When, with what, and whether it failed.
        self._uncaught: dict[str, str] = {}  # The latest error that nothing in R has caught.

    def answer(self, words: list[str]) -> Sequence[str]:
        if words[0] == "hello":
            self._begin(*words[1:])
        elif self.session is not None and words[0] == "push":
            return self._push(self.session, *words[1:])
        elif words[0] == "withdraw":
            self.withdraw(words[1:])
        elif words[0] == "error":
            self._uncaught = dict(zip((attr.EXCEPTION_MESSAGE, journal_only.PLACE), words[1:], strict=False))
        elif words[3:] and (pushed := self._open.pop(words[1], None)):
            self._pop(pushed.job, *words[1:4])
        return ()

    def withdraw(self, names: Iterable[str] | None = None) -> None:
        """Mark tasks before crew stops them, so that a killed worker is no failure. By default, mark all."""
        for name in list(self._open) if names is None else names:
            if self.session is not None and name in self._open:
                job, timeout_s = self._open.pop(name)
                if timeout_s is not None and time.time_ns() >= job.start_ns + timeout_s * NS_PER_S:
                    self._end_soon(job, {attr.TOOL_TIME_LIMIT: timeout_s}, failed=True)
                else:
                    self.session.jobs.annotate(job.span_id, {attr.JOB_EXIT_REASON: kinds.WITHDRAWN})
                    self._end_soon(job, {}, failed=True)

    def finish(self, session: Session, code: int) -> None:
        """End the run. A script goes on after a task's failure, which is the cause only if R says so."""
        self.withdraw()
        self.wait_for_monitors()
        self.end_popped(at_once=True)
        if signal_in(code) in ("SIGINT", "SIGTERM"):
            return session.finish(KeyboardInterrupt())
        facts = {
            attr.EXCEPTION_TYPE: "R error",
            attr.EXCEPTION_MESSAGE: f"R ended with status {code}",
            **self._uncaught,
        }
        session.end_jobs(None)
        if code:
            said = " ".join(self._redactor.text(facts[attr.EXCEPTION_MESSAGE]).split())
            failed = Recording(session.folder).task_spans(failed_only=True)
            is_a_tasks = any(_is_quoted(task, said) for task in failed if not task.flag(attr.SECONDARY))
            session.fail(ReportedError(facts), through_jobs=is_a_tasks)
        return session.conclude()

    def wait_for_monitors(self) -> None:
        """Wait a moment for the monitors whose worker has just died."""
        deadline_s = time.monotonic() + _LAST_WORD_S
        while self.session and time.monotonic() < deadline_s:
            if not any(Recording(self.session.folder).facts.workers.values()):
                return
            time.sleep(0.1)

    def end_popped(self, *, at_once: bool = False) -> None:
        """End the tasks whose journal never will: cancelled ones, and those whose monitor died."""
        while self.session and self._ending and (at_once or self._ending[0][0] <= time.monotonic()):
            _, pushed, facts, failed = self._ending.pop(0)
            if (job := self.session.jobs.get(pushed.span_id)) is None or job.end_ns is not None:
                continue
            scheduler, batch_id = scheduler_named(job.text(attr.BATCH_SYSTEM)), job.text(attr.BATCH_JOB_ID)
            if facts.get(attr.JOB_EXIT_REASON) == kinds.VANISHED and scheduler and batch_id:
                self.session.follow(job.span_id, scheduler, batch_id)
            self.session.jobs.finish(job.span_id, time.time_ns(), facts, failed=failed)

    def _pop(self, job: Span, name: str, status: str, error: str) -> None:
        facts: AttributeUpdates = {}
        if status == "crash":
            self._crashed[name] = _Failed(job.integer(attr.JOB_ATTEMPT) or 1, job.ref)
            facts = {attr.JOB_EXIT_REASON: kinds.VANISHED}
        elif status == "error":
            facts = {attr.EXCEPTION_TYPE: "R error", attr.EXCEPTION_MESSAGE: self._redactor.text(error)}
        self._end_soon(job, facts, failed=status != "success")

    def _end_soon(self, job: Span, facts: AttributeUpdates, *, failed: bool) -> None:
        self._ending.append((time.monotonic() + _LAST_WORD_S, job, facts, failed))

    def _begin(self, version: str, fits: str) -> None:
        if fits != "TRUE":
            warn_once(
                "crew", f"crew {version} pushes its tasks in a way that we do not know. Nothing is recorded."
            )
        if self.session is None and fits == "TRUE":
            VERSIONS.warn_unless_fitting(version)
            facts = {attr.ENGINE_VERSION: version, attr.HOST: socket.gethostname()}
            self.session = Session(
                self._settings, os.urandom(6).hex(), self._workflow, "crew", facts, self._start
            )

    def _push(
        self, session: Session, name: str, code: str, target: str, branch: str, size: str, timeout: str
    ) -> list[str]:
        earlier, shown = self._crashed.pop(name, None), self._redactor.text(name)
        step = target or step_of(shown, code)
        is_named = not (target or shown.startswith("unnamed_task_") or shown == step)
        facts = known(
            {
                attr.STEP: step,
                attr.TASK_NAME: shown,
                attr.JOB_ID: shown,
                attr.LABEL: branch or (shown if is_named and not shown.startswith(step) else None),
                attr.INPUT_SIZE: round(float(size)) if size[:1].isdigit() else None,
            }
        )
        links = [Link(*earlier.span, kinds.RETRY_OF)] if earlier else []
        attempt = {attr.JOB_ATTEMPT: earlier.attempt + 1 if earlier else 1}
        job = session.jobs.issue(f"job {shown}", {**facts, **attempt}, links, ends_itself=True)
        timeout_s = float(timeout) if timeout[:1].isdigit() else None
        self._open[name] = _Pushed(job, timeout_s)
        ticket = (
            session.jobs.assignment(job),
            {**facts, "leaders_job": os.environ.get("SLURM_JOB_ID")},
            timeout_s,
        )
        return [sys.executable, json.dumps(ticket)]


def run_r(words: Sequence[str], settings: Settings, environment: Mapping[str, str]) -> int:
    """Run an R command recorded, and return its status as Popen gives it."""
    script = next((os.path.abspath(word) for word in words[1:] if word.lower().endswith((".r", ".sh"))), None)
    workflow = Path(script).stem if script else Path.cwd().name or "R"
    run, passthrough = CrewRun(settings, workflow, Start(script, command=words)), Passthrough()
    os.environ.update(environment)
    os.environ.pop(NOTIFY_VARIABLE, None)
    mailbox, ended = None, threading.Event()
    with guard("preparing to record R"):
        mailbox = Mailbox(Path(tempfile.mkdtemp(prefix="otel-wf-")))
        own = {"OTEL_WF_R_TESTS": os.environ["R_TESTS"]} if "R_TESTS" in os.environ else {}
        os.environ.update(own, R_TESTS=str(_STARTUP), OTEL_WF_CREW=str(mailbox.folder))
    if mailbox is None:
        return passthrough.run(words)
    server = Thread(lambda: _serve(run, mailbox, ended))
    try:
        code = passthrough.run(words)
    finally:
        ended.set()
        mailbox.ring()
        server.join()
        shutil.rmtree(mailbox.folder, ignore_errors=True)
    if run.session is not None:
        with guard("ending the run"):
            run.finish(run.session, code)
            say(end_of_run_summary(run.session))
    return code


def _serve(run: CrewRun, mailbox: Mailbox, ended: threading.Event) -> None:
    try:
        with guard("listening to R"):
            while not ended.is_set():
                mailbox.serve(run.answer, 0.5)
                run.end_popped()
    finally:
        mailbox.close()


def _is_quoted(task: Span, said: str) -> bool:
    """Return whether R's error repeats this task's, or names a task that died without one."""
    message = " ".join((task.text(attr.EXCEPTION_MESSAGE) or "").split())[:200]
    return message in said if message else (task.text(attr.TASK_NAME) or task.name) in said
