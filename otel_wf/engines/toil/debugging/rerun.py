"""Does what a worker does for one job, but commits nothing, chains nothing and keeps its folder."""

import logging
import os
import pdb
import pickle
import re
import signal
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from toil.deferred import DeferredFunctionManager
from toil.fileStores.abstractFileStore import AbstractFileStore
from toil.job import Job, Promise
from toil.statsAndLogging import configure_root_logger, set_log_level

from otel_wf.base.errors import UserError
from otel_wf.base.guard import say
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted, one_line
from otel_wf.engines.toil.debugging.arguments import save_inputs
from otel_wf.engines.toil.debugging.graph import JobGraph
from otel_wf.engines.toil.debugging.overlay import Overlay, open_store
from otel_wf.engines.toil.debugging.services import Service
from otel_wf.engines.toil.descriptions import CWL_TOOL_JOB, is_service, names_of
from otel_wf.replay.layout import free_folder, make_private
from otel_wf.worker.exceptions import chain_of

# These describe the host and the login, not the run.
_OF_THIS_HOST = r"TMP(DIR)?|HOST(NAME|TYPE)|HOME|LOGNAME|USER|DISPLAY|JAVA_HOME|TERM|(XDG|DBUS|SSH)_.*"


class Rerun:
    """Finds a job of the store and makes its folder. ``run`` must follow."""

    def __init__(
        self, locator: str, name: str, folder: Path | None, *, post_mortem: bool, starts_services: bool
    ) -> None:
        self._post_mortem, self._starts_services = post_mortem, starts_services
        self._settings = read_settings()  # Before the run's variables replace the user's.
        self._graph = JobGraph(base := open_store(locator))
        self._description = self._graph.find(name, self._settings.directory)
        self._name = names_of(self._description).task
        self._folder = free_folder(folder, "debug-" + re.sub(r"[^A-Za-z0-9_.-]+", "_", self._name)[:60])
        make_private(self._folder)
        say(f"job {self._name} ({self._description.jobStoreID}), in {self._folder}")
        self._store = Promise._jobstore = Overlay(base, self._folder)
        self._open_things = ExitStack()
        self._services: list[Service] = []

    def run(self, *, only_inputs: bool) -> bool:
        """Run the job again, and return whether it succeeded."""
        _imitate_worker(self._store)
        with self._open_things:
            try:
                outcome, succeeded = self._outcome(self._description, only_inputs), True
            except UserError:
                raise
            except (Exception, SystemExit) as error:
                outcome, succeeded = f"failed: {self._examine(error)}", False  # While its services still run.
        say(f"{self._name} {outcome}\nits files are kept in {self._folder}; the job store is unchanged")
        return succeeded

    def _outcome(self, description: Any, only_inputs: bool) -> str:
        deferred = DeferredFunctionManager(self._store.config.coordination_dir)
        self._defer = self._open_things.enter_context(deferred.open())
        for host in self._graph.services_for(description):
            self._provide(Service(host, self._store))
        if is_service(description) and not only_inputs:
            self._start(service := Service(description, self._store), "work")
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
            save_inputs(job, self._store, self._folder / "inputs", self._settings.export.limit_bytes)
        except Exception as error:  # It is not the job's failure, and the job reads its files by itself.
            say(f"warning: could not lay out the job's input files: {error!r}")
        if only_inputs:
            return "was not run"
        if description.jobName == CWL_TOOL_JOB:
            job.runtime_context.rm_tmpdir = False
        file_store = self._open_file_store(job, "work")
        job._runner(jobGraph=None, jobStore=self._store, fileStore=file_store, defer=self._defer)
        added = len(job._registry) - 1
        return "succeeded" + (f", and added {counted(added, 'job')} that did not run" if added else "")

    def _provide(self, service: Service) -> None:
        if not self._starts_services:
            say(f"not starting {service.instructions()}")
            return
        try:
            self._start(service, "services")
        except Exception as error:
            raise UserError(
                f"a service that the job may need did not start ({self._examine(error)}). Start "
                f"{service.instructions()}, at that address yourself, and run this with --no-services."
            ) from error

    def _start(self, service: Service, place: str) -> None:
        file_store = self._open_file_store(service.host, place)
        service.host._defer = self._defer
        self._open_things.enter_context(service.running(self._store, file_store, self._services))
        self._services.append(service)

    def _open_file_store(self, job: Any, place: str) -> Any:
        (self._folder / place).mkdir(exist_ok=True)
        file_store = AbstractFileStore.createFileStore(
            self._store, job.description, str(self._folder / place), lambda: True, caching=False
        )
        self._open_things.enter_context(file_store.open(job))
        return file_store

    def _examine(self, error: BaseException) -> str:
        """Print the error, open pdb if asked, and sum it up. This looks behind WDL's empty SystemExit."""
        cause = next((each for each in chain_of(error) if not isinstance(each, SystemExit)), error)
        traceback.print_exception(cause)
        if self._post_mortem:
            pdb.post_mortem(cause.__traceback__)
        return one_line(f"{type(cause).__name__}: {cause}", 400)


def _imitate_worker(store: Any) -> None:
    with store.read_shared_file_stream("environment.pickle") as file:
        saved = {**store.config.environment, **pickle.load(file)}
    paths = (saved.get("PATH") or "", os.environ.get("PATH", ""))
    os.environ |= {k: v for k, v in saved.items() if v is not None and not re.fullmatch(_OF_THIS_HOST, k)}
    os.environ["PATH"] = os.pathsep.join(filter(None, paths))
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    configure_root_logger()
    set_log_level(store.config.logLevel)
    logging.getLogger("toil.resource").setLevel(logging.ERROR)  # It warns that this is no worker.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that services are stopped.
