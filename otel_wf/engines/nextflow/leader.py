"""Runs Nextflow with its command untouched, and records the run from its log and its cache."""

import contextlib
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import psutil

from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.base.guard import guard, say, warn_once
from otel_wf.base.settings import Settings
from otel_wf.base.text import signal_name
from otel_wf.base.threads import Thread
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.exit_status import NOT_FOUND
from otel_wf.engines.nextflow.cache import CacheLog
from otel_wf.engines.nextflow.command_line import start_of, workflow_name
from otel_wf.engines.nextflow.engine import VERSIONS
from otel_wf.engines.nextflow.jobs import NextflowJobs
from otel_wf.engines.nextflow.log import AFTER_A_STOP, RunLog
from otel_wf.engines.nextflow.startup import write_startup
from otel_wf.engines.standalone.passthrough import Passthrough
from otel_wf.leader.end_of_run_summary import end_of_run_summary
from otel_wf.leader.session import Session
from otel_wf.recording.span import Link
from otel_wf.redaction.credentials import credentials_withheld
from otel_wf.redaction.workflow_secrets import report_inputs
from otel_wf.worker.exceptions import ReportedError

_LOOK_EVERY_S = 0.05  # A local task's monitor waits for its ticket.
_SEARCH_EVERY_S, _START_PATIENCE_S = 0.2, 60.0
_MOST_EARLIER_RUNS = 50  # The first tickets wait while they are read.
_LAUNCHERS_LINE = b" nextflow.cli.Launcher - $> "
_RUN_NOTHING = {"-preview", "-h", "-help"}
_INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP, *AFTER_A_STOP)


class NextflowRun:
    """Begins when it is made. Nextflow must be started with ``bash_env``, by which it is known."""

    def __init__(self, settings: Settings, words: Sequence[str]) -> None:
        start = start_of(words)
        report_inputs(start.parameters)
        name = workflow_name(start.workflow_file or os.path.abspath("main.nf"))
        self.session = Session(settings, os.urandom(6).hex(), name, "nextflow", {}, start)
        self._tickets = self.session.folder.path / "tickets"
        self._tickets.mkdir()
        self.bash_env = write_startup(self._tickets, os.environ.get("BASH_ENV"))
        self._log = RunLog()
        self._jobs = NextflowJobs(self.session, self._log, self._tickets)
        self._java: psutil.Process | None = None
        self._log_file: BinaryIO | None = None
        self._cache: CacheLog | None = None
        self._unfinished, self._is_described = b"", False

    def wait_for_java(self) -> None:
        """Wait for a Nextflow that its launcher has left in the background."""
        deadline_s = time.monotonic() + _START_PATIENCE_S
        while self._java is None and time.monotonic() < deadline_s:
            time.sleep(_SEARCH_EVERY_S)
        with contextlib.suppress(psutil.Error):
            while self._java and self._java.is_running() and self._java.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_SEARCH_EVERY_S)

    def follow(self, ended: threading.Event) -> None:
        while not ended.wait(_LOOK_EVERY_S if self._log_file else _SEARCH_EVERY_S):
            self._look()

    def finish(self, code: int | None) -> None:
        """End the run. ``code`` is None where Nextflow was not our child."""
        self._look()
        self._look()  # For the rows of the tasks that the first has found ended.
        log, session = self._log, self.session
        was_interrupted = log.was_interrupted or code in _INTERRUPTED
        reason = kinds.RUN_STOPPED if log.was_interrupted else kinds.WITHDRAWN if log.aborted_for else None
        self._jobs.finish(reason)
        shutil.rmtree(self._tickets, ignore_errors=True)
        if self._log_file is None and not code:
            warn_once("no Nextflow", "no run of Nextflow was seen on this host, so no task is recorded.")
        session.end_jobs(KeyboardInterrupt() if was_interrupted else None)
        facts = log.error_facts()
        is_said = attr.EXCEPTION_MESSAGE in facts
        if code or (code is None and (is_said or not log.has_ended)):
            failed = (each for each in log.attempts.all.values() if each.exception)
            # With failOnIgnore, it fails for its tasks and reports no error.
            is_a_tasks = any(log.was_ended_by(each) if is_said else log.has_ended for each in failed)
            how = f"died of {signal_name(-code)}" if code and code < 0 else f"ended with status {code}"
            said = {attr.EXCEPTION_MESSAGE: f"Nextflow {how if code else 'is gone'}, and logged no error."}
            session.fail(ReportedError({**said, **facts}), through_jobs=is_a_tasks)  # An interruption stands.
        session.conclude()
        say(end_of_run_summary(session))

    def _look(self) -> None:
        with guard("following Nextflow"):
            if self._log_file is None or (self._cache is None and not self._log.attempts.all):
                self._find_files()
            rows = list(self._cache.rows()) if self._cache and self._jobs.awaits_rows else []
            self._jobs.take(rows, self._log.read(self._new_lines()))
            if self._log.session and not self._is_described:
                self._is_described = True
                self._describe()

    def _new_lines(self) -> Iterator[str]:
        while self._log_file and (block := self._log_file.read(2**20)):
            *lines, self._unfinished = (self._unfinished + block).split(b"\n")
            yield from map(os.fsdecode, lines)

    def _find_files(self) -> None:
        """Find the log and the cache among the JVM's open files, since many settings can move them."""
        for process in [self._java] if self._java else psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.name() == "java" and process.environ().get("BASH_ENV") == self.bash_env:
                    self._take_files(process)

    def _take_files(self, java: psutil.Process) -> None:
        for file in (each for each in java.open_files() if each.mode != "r"):
            if Path(file.path).match("db/[0-9]*.log"):
                self._cache, self._jobs.has_rows = self._cache or CacheLog(Path(file.path)), True
            elif self._log_file is None and file.position:  # The last run's log is open too, but not written.
                log = Path(f"/proc/{java.pid}/fd/{file.fd}").open("rb", buffering=0)  # noqa: SIM115
                if _LAUNCHERS_LINE in os.pread(log.fileno(), 200, 0):
                    self._java, self._log_file = java, log

    def _describe(self) -> None:
        """Note the version and the session. A resumed run gets a link to the last, and its suspects."""
        log, jobs, run_id = self._log, self.session.jobs, self.session.run.span_id
        jobs.annotate(run_id, {attr.ENGINE_VERSION: log.version, attr.RUN_SESSION: log.session})
        if log.version:
            VERSIONS.warn_unless_fitting(log.version)
        recent = islice(earlier_runs(self.session.folder), _MOST_EARLIER_RUNS)
        runs = ((each, run) for each in recent for run in each.notable_spans(kinds.RUN))
        resumed = [(each, run) for each, run in runs if run.text(attr.RUN_SESSION) == log.session]
        for _, run in resumed[:1]:
            jobs.link(run_id, Link(*run.ref, kinds.RESTART_OF))
        for earlier, _ in resumed:  # The first run comes last, and has the evidence.
            for task in earlier.flagged(kinds.TASK, attr.SUSPECT):
                self._jobs.suspects[task.text(attr.WORKING_DIRECTORY)] = earlier.info.id


def run_nextflow(words: Sequence[str], settings: Settings, environment: Mapping[str, str]) -> int:
    """Run a Nextflow command recorded, and return its status as Popen gives it."""
    is_script = os.path.basename(words[0]) != "nextflow"
    runs_nothing = not is_script and ("run" not in words or not _RUN_NOTHING.isdisjoint(words))
    if not (runs_nothing or psutil.LINUX):
        warn_once("system", "Nextflow is recorded only on Linux. Afterwards, run `otel-wf import .`")
    if runs_nothing or not psutil.LINUX:
        return Passthrough().run(words)
    if is_script or "-bg" not in words:
        return _record(words, settings)
    # The launcher returns at once, so this process does too, and a fork records.
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        return int(ours.recv(16) or 1)

    def tell(code: int) -> int:
        with contextlib.suppress(OSError), theirs:
            theirs.send(b"%d" % code)
        return code

    return tell(_record(words, settings, on_return=tell))


def _record(
    words: Sequence[str], settings: Settings, on_return: Callable[[int], object] | None = None
) -> int:
    passthrough, run = Passthrough(), None
    with guard("preparing to record Nextflow"):
        run = NextflowRun(settings, words)
    if run is None:
        return passthrough.run(words)
    os.environ["BASH_ENV"], ended = run.bash_env, threading.Event()
    follower, code = Thread(lambda: run.follow(ended)), NOT_FOUND
    try:
        with credentials_withheld():
            code = passthrough.run(words)
        if on_return and code == 0:
            on_return(code)
            run.wait_for_java()
    finally:
        ended.set()
        follower.join()
        with guard("ending the run"):
            run.finish(None if on_return and code == 0 else code)
    return code
