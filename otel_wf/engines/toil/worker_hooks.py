"""Turns what a Toil worker does into tasks."""

import contextlib
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from otel_wf.base import bundle
from otel_wf.base.guard import guard
from otel_wf.base.hooks import Call, Steps
from otel_wf.base.quiet_files import TAIL_BYTES, file_tail, tail_text
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.engines.toil import context
from otel_wf.engines.toil.descriptions import (
    CWL_TOOL_JOB,
    FACTS_STAMP,
    REQUESTS_STAMP,
    RULES_STAMP,
    STOPS_A_SERVICE,
    WDL_TASK_JOB,
    facts_of,
    is_service,
    names_of,
)
from otel_wf.engines.toil.job_store import JobStore
from otel_wf.recording.assignment import Assignment
from otel_wf.worker.task import Task, current_task
from otel_wf.worker.usage import system
from otel_wf.worker.worker import Worker

_ENGINE_PACKAGES = ("toil", "cwltool", "cwl_utils", "schema_salad", "WDL", "galaxy", "spython")
_RUNS_THE_USERS_TOOL = (("cwltool.job", "_job_popen"), ("WDL.runtime.backend.cli_subprocess", "_run"))
_HELPERS_FOR_JOBS = ("toil.lib.misc", "toil.lib.bioio", "toil.lib.docker", "toil.lib.retry")
_ROUTINE = [(level, name) for level in (b"I", b"D") for name in (b"toil.", b"cwltool]")]
_MONITOR = ("sleep", "1")  # Toil adds a loop to each Docker command of CWL and WDL.
_MOST_ARGUMENTS_SEARCHED = 10_000

_worker: Worker | None = None
unpadded: dict[str, str] = {}  # Commands to which Toil has added its monitor, and what they were.


def work(call: Call) -> Steps:
    global _worker
    store = JobStore(call.args[0])
    if bundle.name:
        bundle.read, bundle.folder = store.read_shared, store.shared_folder
    assignment = context.in_process or (bundle.given and Assignment(*json.loads(bundle.given)))
    if not assignment:
        return
    _worker = worker = Worker(assignment, store)
    worker.shares_history = context.in_process is not None
    logging.getLogger("toil.worker").addFilter(_note_crash)
    yield
    logging.getLogger("toil.worker").removeFilter(_note_crash)
    _worker = None
    # A scheduler's limit also holds while the worker starts and tidies up.
    peak_bytes = None if worker.shares_history else system.high_water_bytes()
    worker.close({attr.JOB_EXIT_CODE: call.result, attr.WORKER_PEAK: peak_bytes})


def _note_crash(record: logging.LogRecord) -> bool:
    """Note an error that Toil logs and swallows, as it does also in loading or committing a job."""
    error = sys.exc_info()[1]
    if _worker is not None and record.levelno == logging.CRITICAL and error is not None:
        with guard("noting a worker's crash"):
            from otel_wf.worker.exceptions import exception_facts

            log = tail_text(file_tail(_worker.log_path) or b"") + record.getMessage()[-TAIL_BYTES:] + "\n"
            facts = exception_facts(error, _worker.redactor)
            _worker.note({**facts, journal_only.WORKER_LOG: _worker.redactor.text(log)})
    return True


def run_body(call: Call) -> Steps:
    if (worker := _worker) is None or current_task() is not None:
        return
    job, file_store = call.instance, call.argument("fileStore")
    description, scratch = job.description, os.path.abspath(file_store.localTempDir)
    if not worker.tasks_begun:
        _note_log(worker, scratch)
    names = names_of(description)
    facts = facts_of(description, file_store.jobStore.config.jobStore)
    facts.update({attr.SERVICE_READY: False} if is_service(description) else {})
    span = worker.task_span(names.task, names.step, {**facts, **getattr(description, FACTS_STAMP, {})})
    # CWL and WDL say exactly what a tool's environment is.
    plain = description.jobName not in (CWL_TOOL_JOB, WDL_TASK_JOB)
    task = Task(worker, span, scratch=scratch, propagate=plain, is_users=_is_users)
    task.is_engines_line = _is_toils_line
    task.monitor = _MONITOR
    task.files.engine_reports_inputs = True
    store = file_store.jobStore.config.jobStore.removeprefix("file:")
    task.files.store_folder = store if os.path.isabs(store) else None
    task.unread_inputs = lambda: {str(file): file.size for file in _file_ids(vars(job))}
    yield
    unpadded.clear()
    with contextlib.suppress(OSError, ValueError):
        if sys.__stdout__ is not None and not worker.shares_history:
            sys.__stdout__.flush()  # Into the worker's log, as Toil does just before it removes that.
    if call.error is not None and getattr(sys.modules.get("toil.worker"), "_walltime_expired", False):
        task.annotate({attr.JOB_EXIT_REASON: "TIMELIMIT"})
    if call.error is None and worker.assignment.reserved_bytes and task.meter.usage().oom_kills:
        # Our smaller reservation killed a program and the job went on, so its results must not be kept.
        os.kill(os.getpid(), signal.SIGKILL)
    if call.error is not None and (place := place_of(call.error)):
        task.annotate({journal_only.PLACE: worker.redactor.text(place)})
    task.was_stopped = is_service(description) and STOPS_A_SERVICE in str(call.error)
    task.end(call.error)


def service_started(call: Call) -> None:
    task = current_task()
    if task is not None and not task.span.flag(attr.SERVICE_READY):
        from otel_wf.engines.toil.debugging.addresses import remember

        task.annotate({attr.SERVICE_READY: True})
        remember(call.instance, call.argument("returnValues"), call.argument("jobStore"))


def limit_chain(call: Call) -> Steps:
    """Stop a chain that may outgrow the request that we chose for its job, or that leaves its route."""
    config, reserved = call.argument("config"), _worker and _worker.assignment.reserved_bytes
    if not (reserved or hasattr(config, RULES_STAMP) or hasattr(config, REQUESTS_STAMP)):
        return
    yield
    successor, call.result = call.result, None  # Should the rest fail, going back to the leader is right.
    if successor is not None and not (reserved and successor.memory > reserved):
        from otel_wf.engines.toil.routing import may_chain

        call.result = successor if may_chain(call.argument("predecessor"), successor, config) else None


def unpad(call: Call) -> Steps:
    yield
    if call.error is None:
        unpadded[call.result] = call.argument("command_string")


def place_of(error: BaseException) -> str | None:
    """Find where in a WDL document an exception arose."""
    from otel_wf.worker.exceptions import chain_of

    errors = (each for each in chain_of(error) if type(each).__module__.startswith("WDL."))
    return next((f"{pos.uri}, line {pos.line}" for each in errors if (pos := vars(each).get("pos"))), None)


def _note_log(worker: Worker, scratch: str) -> None:
    for folder in (os.path.dirname(scratch), os.path.dirname(os.path.dirname(scratch))):
        if os.path.isfile(path := os.path.join(folder, "worker_log.txt")):
            worker.log_path = os.path.realpath(path)
            worker.note({attr.WORKER_LOG_PATH: path})
            return


def _is_toils_line(line: bytes) -> bool:
    """True for a routine line of Toil's. Its warnings and errors are worth keeping."""
    head = line[:120]
    return line.startswith(b"[") and any(b"] [%b] [%b" % (level, name) in head for level, name in _ROUTINE)


def _is_users(module: str, function: str) -> bool | None:
    if module in _HELPERS_FOR_JOBS:
        return None
    is_engine = module.partition(".")[0] in _ENGINE_PACKAGES and not module.startswith("toil.test.")
    return not is_engine or (module, function) in _RUNS_THE_USERS_TOOL


def _file_ids(arguments: dict[str, Any]) -> Iterator[Any]:
    from toil.fileStores import FileID

    found = [arguments[name] for name in arguments if name not in ("_description", "_registry", "_fileStore")]
    for _, value in zip(range(_MOST_ARGUMENTS_SEARCHED), found, strict=False):
        if isinstance(value, FileID):
            yield value
        elif isinstance(value, dict):
            found += value.values()
        elif isinstance(value, list | tuple | set):
            found += value
