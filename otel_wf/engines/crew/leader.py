"""Runs an R script, and turns the tasks that it pushes to crew into a run's jobs."""

import json
import os
import shutil
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from otel_wf.base.guard import guard, say, warn_once
from otel_wf.base.settings import NOTIFY_VARIABLE, SavePolicy, Settings
from otel_wf.base.threads import Thread
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.diagnosis.exit_status import signal_in
from otel_wf.engines.crew.descriptions import R_ERROR, step_of
from otel_wf.engines.crew.engine import VERSIONS
from otel_wf.engines.crew.mailbox import Mailbox
from otel_wf.engines.standalone.passthrough import Passthrough
from otel_wf.leader.end_of_run_summary import end_of_run_summary
from otel_wf.leader.invocation import Start
from otel_wf.leader.jobs import AttributeUpdates
from otel_wf.leader.session import Session
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Link, Span, known
from otel_wf.redaction import Redactor
from otel_wf.schedulers import scheduler_named
from otel_wf.worker.exceptions import ReportedError

_STARTUP = Path(__file__).with_name("startup.R")
_UNKNOWN = "crew {} pushes its tasks in a way that we do not know. Nothing is recorded."
_LAST_WORD_S = 2.0  # For a worker's monitor to say how the worker died.


class CrewRun:
    """Begins when R loads crew. Each task is a job, which ends with its journal."""

    def __init__(self, settings: Settings, words: Sequence[str], version: str) -> None:
        VERSIONS.warn_unless_fitting(version)
        scripts = (os.path.abspath(word) for word in words[1:] if word.lower().endswith((".r", ".sh")))
        start = Start(script := next(scripts, None), command=words)
        name = Path(script).stem if script else Path.cwd().name or "R"
        settings = settings._replace(export=SavePolicy("off"))  # No command to replay is seen.
        facts = {attr.ENGINE_VERSION: version}
        self._session = Session(settings, os.urandom(6).hex(), name, "crew", facts, start)
        self._jobs, self._redactor = self._session.jobs, Redactor(os.environ)
        self._jobs.on_death = self._ask_scheduler
        self._open: dict[str, tuple[Span, float | None]] = {}  # By name until it is popped, with its timeout.
        self._crashed: dict[str, Span] = {}  # By name, until it is pushed again.
        self._ending: deque[tuple[float, str, AttributeUpdates, bool]] = deque()  # When, which, how, failed.
        self._uncaught: dict[str, str] = {}  # The latest error that nothing in R has caught.

    def answer(self, words: list[str]) -> Sequence[str]:
        match words:
            case ["push", *details]:
                return self._push(*details)
            case ["pop", name, status, error, *_] if name in self._open:
                self._pop(name, status, error)
            case ["withdraw", *names]:
                self._withdraw(names)
            case ["error", *said]:
                self._uncaught = dict(zip((attr.EXCEPTION_MESSAGE, journal_only.PLACE), said, strict=False))
        return ()

    def end_popped(self, *, at_once: bool = False) -> None:
        """End the tasks whose journal never will: cancelled ones, and those whose monitor died."""
        while self._ending and (at_once or self._ending[0][0] + _LAST_WORD_S <= time.monotonic()):
            _, span_id, facts, failed = self._ending.popleft()
            if (job := self._jobs.get(span_id)) is None or job.end_ns is not None:
                continue
            if facts.get(attr.JOB_EXIT_REASON) == kinds.VANISHED:
                self._ask_scheduler(job)
            self._jobs.finish(span_id, time.time_ns(), facts, failed=failed)

    def finish(self, code: int) -> None:
        """End the run. A script goes on after a task's failure, which is the cause only if R says so."""
        session, deadline_s = self._session, time.monotonic() + _LAST_WORD_S
        self._withdraw(list(self._open))
        while time.monotonic() < deadline_s and any(Recording(session.folder).facts.workers.values()):
            time.sleep(0.1)
        self.end_popped(at_once=True)
        session.end_jobs(KeyboardInterrupt() if signal_in(code) in ("SIGINT", "SIGTERM") else None)
        if code:
            facts = {**R_ERROR, attr.EXCEPTION_MESSAGE: f"R ended with status {code}", **self._uncaught}
            said = " ".join(self._redactor.text(facts[attr.EXCEPTION_MESSAGE]).split())
            failed = Recording(session.folder).task_spans(failed_only=True)
            is_a_tasks = any(_is_quoted(task, said) for task in failed if not task.flag(attr.SECONDARY))
            session.fail(ReportedError(facts), through_jobs=is_a_tasks)  # An interruption stands.
        session.conclude()
        say(end_of_run_summary(session))

    def _ask_scheduler(self, job: Span) -> None:
        """Have the scheduler asked why a worker died, since a monitor sees only the signal."""
        scheduler, batch_id = scheduler_named(job.text(attr.BATCH_SYSTEM)), job.text(attr.BATCH_JOB_ID)
        if scheduler and batch_id:
            self._session.follow(job.span_id, scheduler, batch_id)

    def _push(self, name: str, code: str, target: str, branch: str, size: str, timeout: str) -> list[str]:
        earlier, shown = self._crashed.pop(name, None), self._redactor.text(name)
        step = target or step_of(shown, code)
        is_sample = not (target or shown.startswith(("unnamed_task_", step)))
        facts: AttributeUpdates = {
            attr.STEP: step,
            attr.TASK_NAME: shown,
            attr.JOB_ID: shown,
            attr.JOB_ATTEMPT: (earlier.integer(attr.JOB_ATTEMPT) or 1) + 1 if earlier else 1,
            attr.LABEL: branch or (shown if is_sample else None),
            attr.INPUT_SIZE: round(float(size)) if size[:1].isdigit() else None,
        }
        links = [Link(*earlier.ref, kinds.RETRY_OF)] if earlier else []
        job = self._jobs.issue(f"job {shown}", facts, links, ends_itself=True)
        self._open[name] = job, (timeout_s := float(timeout) if timeout[:1].isdigit() else None)
        ticket = self._jobs.assignment(job), known(facts), timeout_s, os.environ.get("SLURM_JOB_ID")
        return [sys.executable, json.dumps(ticket)]

    def _pop(self, name: str, status: str, error: str) -> None:
        job, facts = self._open.pop(name)[0], {}
        if status == "crash":
            self._crashed[name], facts = job, {attr.JOB_EXIT_REASON: kinds.VANISHED}
        elif status == "error":
            facts = {**R_ERROR, attr.EXCEPTION_MESSAGE: self._redactor.text(error)}
        self._ending.append((time.monotonic(), job.span_id, facts, status != "success"))

    def _withdraw(self, names: Iterable[str]) -> None:
        """Mark tasks before crew stops them, so that a killed worker is no failure."""
        for job, timeout_s in (self._open.pop(name) for name in names if name in self._open):
            # A timeout counts from the push.
            is_late = timeout_s is not None and time.time_ns() >= job.start_ns + timeout_s * NS_PER_S
            if not is_late:
                self._jobs.annotate(job.span_id, {attr.JOB_EXIT_REASON: kinds.WITHDRAWN})
            facts = {attr.TOOL_TIME_LIMIT: timeout_s if is_late else None}
            self._ending.append((time.monotonic(), job.span_id, facts, True))


def run_r(words: Sequence[str], settings: Settings, environment: Mapping[str, str]) -> int:
    """Run an R command recorded, and return its status as Popen gives it."""
    passthrough, ended, mailbox = Passthrough(), threading.Event(), None
    run: CrewRun | None = None
    os.environ.update(environment)
    os.environ.pop(NOTIFY_VARIABLE, None)
    with guard("preparing to record R"):
        mailbox = Mailbox(Path(tempfile.mkdtemp(prefix="otel-wf-")))
        own = {"OTEL_WF_R_TESTS": os.environ["R_TESTS"]} if "R_TESTS" in os.environ else {}
        os.environ.update(own, R_TESTS=str(_STARTUP), OTEL_WF_CREW=str(mailbox.folder))
    if mailbox is None:
        return passthrough.run(words)

    def answer(said: list[str]) -> Sequence[str]:
        nonlocal run
        match said:
            case ["hello", version, "TRUE"]:
                run = run or CrewRun(settings, words, version)
            case ["hello", version, _]:
                warn_once("crew", _UNKNOWN.format(version))
        return run.answer(said) if run else ()

    def serve() -> None:
        with guard("listening to R"), closing(mailbox):
            while not ended.is_set():
                mailbox.serve(answer, 0.5)
                if run:
                    run.end_popped()

    server = Thread(serve)
    try:
        code = passthrough.run(words)
    finally:
        ended.set()
        mailbox.ring()
        server.join()
        shutil.rmtree(mailbox.folder, ignore_errors=True)
    if run:
        with guard("ending the run"):
            run.finish(code)
    return code


def _is_quoted(task: Span, said: str) -> bool:
    """Return whether R's error repeats this task's, or names a task that died without one."""
    message = " ".join((task.text(attr.EXCEPTION_MESSAGE) or "").split())[:200]
    return message in said if message else (task.text(attr.TASK_NAME) or task.name) in said
