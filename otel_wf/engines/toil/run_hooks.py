"""The start and end of a Toil leader."""

import sys
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from otel_wf import engines
from otel_wf.base.guard import guard
from otel_wf.base.hooks import Call, Steps, patch_object
from otel_wf.base.settings import Settings
from otel_wf.conventions import attributes as attr
from otel_wf.engines.toil import invocation_hooks, leader_hooks
from otel_wf.engines.toil.engine import VERSIONS
from otel_wf.engines.toil.job_store import JobStore
from otel_wf.engines.toil.seams import ISSUE_JOB
from otel_wf.leader.invocation import Start
from otel_wf.leader.runner_exit import RunEnding
from otel_wf.leader.session import Session
from otel_wf.redaction.credentials import credentials_withheld, for_jobs

_starting: tuple[Settings, Any] | None = None  # With Toil's options.
_ending = RunEnding("toil")


class RunnerFailed(Exception):
    """A runner has only returned its status."""


def run_runner(call: Call) -> Steps:
    """toil-cwl-runner and toil-wdl-runner can fail before there is a leader, and after its last job."""
    _ending.workflow_without_run = None
    yield from _ending.in_runner()
    _leave(call.error or (RunnerFailed("See the end of its output.") if call.result else None))


def _leave(error: BaseException | None) -> None:
    _ending.note_failed_start(engines.current_settings(), error)
    _ending.leave(error)


def set_options(call: Call) -> Steps:
    """--setEnv values are saved in the job store, and shown on the submit line."""
    _ending.workflow_without_run = _workflow_name(call.argument("options"))
    yield
    if engines.current_settings().endpoint is not None and call.instance.environment:
        call.instance.environment = for_jobs(call.instance.environment)


def start(call: Call) -> Steps:
    """Begin the run, and hide credentials meanwhile, since Toil copies its environment to every job."""
    global _starting
    settings = engines.current_settings()
    if settings.endpoint is None:
        return
    _ending.conclude()
    _starting = settings, call.instance.options
    with credentials_withheld():
        yield
    run, leader_hooks.active, _starting = leader_hooks.active, None, None
    # By now the batch system has stopped its workers, and the job store is still there.
    if run is not None:
        _ending.end_jobs(run.session, call.error)


def leave(call: Call) -> Steps:
    """Note the end of ``with Toil``. A program exports its outputs between its last job and here."""
    yield
    invocation_hooks.imported.clear()  # What came after the start is no input of a later run.
    _leave(call.args[1] or call.error)


def lead(call: Call) -> None:
    _ending.workflow_without_run = None
    if _starting is None:
        return
    from toil.version import baseVersion

    VERSIONS.warn_unless_fitting(baseVersion)
    leader, (settings, options) = call.instance, _starting
    facts = {
        attr.ENGINE_VERSION: baseVersion,
        attr.JOB_STORE: leader.config.jobStore,
        attr.BATCH_SYSTEM: leader.config.batchSystem,
        attr.RUN_SCATTER_CHAINS: tuple(invocation_hooks.chains) or None,
    }
    # A restart keeps the workflow's ID, and so joins the same run.
    run_id = leader.config.workflowID.replace("-", "")[:12]
    start = Start()
    with guard("reading the workflow's parameters"):
        start = _start_of(options)
    invocation_hooks.forget()
    store = JobStore(leader.jobStore)
    session = Session(settings, run_id, _workflow_name(options), "toil", facts, start, store)
    session.outputs = invocation_hooks.exported
    leader_hooks.active = leader_hooks.ToilRun(leader, session)
    patch_object(leader.batchSystem, ISSUE_JOB)
    session.collect(store.take)


def _start_of(options: Any) -> Start:
    document = _document_of(options)
    is_unread = options.restart and not invocation_hooks.parameters  # The first start has recorded them.
    parameters = dict(invocation_hooks.parameters) if document else invocation_hooks.own_options(options)
    file = document.partition("#")[0] if document else getattr(sys.modules["__main__"], "__file__", None)
    inputs = None if options.restart else list(invocation_hooks.imported)
    file = file and invocation_hooks.path_or_url(file)
    return Start(file, None if document and is_unread else parameters, inputs)


def _document_of(options: Any) -> str | None:
    document: str | None = getattr(options, "cwltool", None) or getattr(options, "wdl_uri", None)
    return document


def _workflow_name(options: Any) -> str:
    source = _document_of(options) or sys.argv[0]
    path = PurePath(urlsplit(source).path or source)
    return (path.parent.name if path.stem == "__main__" else path.stem).lstrip("-") or "workflow"
