"""Does what a worker does for one job, but commits nothing, chains nothing and keeps its folder."""

import logging
import os
import pdb
import pickle
import re
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from toil.deferred import DeferredFunctionManager
from toil.fileStores.abstractFileStore import AbstractFileStore
from toil.job import Job, Promise
from toil.statsAndLogging import configure_root_logger, set_log_level

from otel_wf.base.errors import UserError
from otel_wf.base.guard import say
from otel_wf.base.settings import Settings
from otel_wf.base.text import counted, one_line
from otel_wf.engines.toil.debugging.graph import JobGraph
from otel_wf.engines.toil.debugging.overlay import Overlay, open_store
from otel_wf.engines.toil.debugging.services import Service
from otel_wf.engines.toil.debugging.stored_inputs import save_inputs
from otel_wf.engines.toil.descriptions import CWL_TOOL_JOB, is_service, names_of
from otel_wf.replay.layout import free_folder, make_private
from otel_wf.worker.exceptions import chain_of

# These describe the host and the login, not the run.
_OF_THIS_HOST = r"TMP(DIR)?|HOST(NAME|TYPE)|HOME|LOGNAME|USER|DISPLAY|JAVA_HOME|TERM|(XDG|DBUS|SSH)_.*"


class RerunOptions(NamedTuple):
    """What the user has asked of ``debug-job``."""

    folder: Path | None
    post_mortem: bool
    start_services: bool
    run: bool


def debug_job(locator: str, name: str, options: RerunOptions, settings: Settings) -> bool:
    """Run a job of the store again, and return whether it succeeded."""
    base = open_store(locator)
    graph = JobGraph(base)
    description = graph.find(name, settings.directory)
    names = names_of(description)
    folder = free_folder(options.folder, "debug-" + re.sub(r"[^A-Za-z0-9_.-]+", "_", names.task)[:60])
    make_private(folder)
    say(f"job {names.task} ({description.jobStoreID}), in {folder}")
    store = Promise._jobstore = Overlay(base, folder)
    _imitate_worker(store)
    rerun = _Rerun(store, folder, options, settings.export.limit_bytes)
    with ExitStack() as rerun.open_things:
        try:
            outcome = rerun.run(description, graph.services_for(description))
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            cause = _examine(error, options)  # While its services still run.
            outcome, failed = f"failed: {one_line(cause, 400)}", True
        else:
            failed = False
    say(f"{names.task} {outcome}\nits files are kept in {folder}; the job store is unchanged")
    return not failed


class _Rerun:
    def __init__(self, store: Any, folder: Path, options: RerunOptions, limit_bytes: int) -> None:
        self.open_things = ExitStack()
        self._store = store
        self._folder = folder
        self._options = options
        self._limit_bytes = limit_bytes
        self._services: list[Service] = []

    def run(self, description: Any, hosts: Sequence[Any]) -> str:
        deferred = DeferredFunctionManager(self._store.config.coordination_dir)
        self._defer = self.open_things.enter_context(deferred.open())
        for host in hosts:
            self._provide(Service.load(host, self._store))
        if is_service(description) and self._options.run:
            self._start(service := Service.load(description, self._store), "work")
            service.instance.check()
            return "started, and passed its check"
        job = Job.loadJob(self._store, description)
        for service in self._services:
            if not service.hand_to(job):
                say(
                    f"warning: the job's arguments hold no address of {service.name} to replace. If it reads "
                    f"one from elsewhere, such as a file, start {service.instructions()}, at that address "
                    "yourself, and run this with --no-services."
                )
        try:
            save_inputs(job, self._store, self._folder / "inputs", self._limit_bytes)
        except Exception as error:  # It is not the job's failure, and the job reads its files by itself.
            say(f"warning: could not lay out the job's input files: {error!r}")
        if not self._options.run:
            return "was not run"
        if description.jobName == CWL_TOOL_JOB:
            job.runtime_context.rm_tmpdir = False
        file_store = self.open_things.enter_context(self._file_store(job, "work"))
        job._runner(jobGraph=None, jobStore=self._store, fileStore=file_store, defer=self._defer)
        added = len(job._registry) - 1
        return "succeeded" + (f", and added {counted(added, 'job')} that did not run" if added else "")

    def _provide(self, service: Service) -> None:
        if not (self._options.start_services and self._options.run):
            say(f"not starting {service.instructions()}")
            return
        try:
            self._start(service, "services")
        except Exception as error:
            cause = _examine(error, self._options)
            raise UserError(
                f"a service that the job may need did not start ({one_line(cause, 400)}). Start "
                f"{service.instructions()}, at that address yourself, and run this with --no-services."
            ) from error

    def _start(self, service: Service, place: str) -> None:
        file_store = self.open_things.enter_context(self._file_store(service.host, place))
        service.host._defer = self._defer
        self.open_things.enter_context(service.running(self._store, file_store, self._services))
        self._services.append(service)

    @contextmanager
    def _file_store(self, job: Any, place: str) -> Iterator[Any]:
        (self._folder / place).mkdir(exist_ok=True)
        file_store = AbstractFileStore.createFileStore(
            self._store, job.description, str(self._folder / place), lambda: True, caching=False
        )
        with file_store.open(job):
            yield file_store


def _examine(error: BaseException, options: RerunOptions) -> str:
    """Print the error, open pdb if asked, and return a summary. It looks behind WDL's empty SystemExit."""
    cause = next((each for each in chain_of(error) if not isinstance(each, SystemExit)), error)
    traceback.print_exception(cause)
    if options.post_mortem:
        pdb.post_mortem(cause.__traceback__)
    return f"{type(cause).__name__}: {cause}"


def _imitate_worker(store: Any) -> None:
    with store.read_shared_file_stream("environment.pickle") as file:
        saved = {**store.config.environment, **pickle.load(file)}
    paths = (saved.get("PATH") or "", os.environ.get("PATH", ""))
    os.environ.update(
        {k: v for k, v in saved.items() if v is not None and not re.fullmatch(_OF_THIS_HOST, k)}
    )
    os.environ["PATH"] = os.pathsep.join(filter(None, paths))
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    configure_root_logger()
    set_log_level(store.config.logLevel)
    logging.getLogger("toil.resource").setLevel(logging.ERROR)  # It warns that this is no worker.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that services are stopped.
