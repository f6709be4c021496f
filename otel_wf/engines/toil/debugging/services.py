"""Starts a job's services in this process, and gives the job their new addresses."""

from __future__ import annotations

import io
import os
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from toil.job import Job, Promise

from otel_wf.base.guard import say
from otel_wf.base.text import counted
from otel_wf.engines.toil.debugging.addresses import changed_parts, earlier_addresses, readdressed
from otel_wf.engines.toil.debugging.arguments import replace_values
from otel_wf.engines.toil.descriptions import names_of
from otel_wf.redaction import Redactor


class Service:
    """A service of the run, which the description of its host names."""

    def __init__(self, description: Any, store: Any) -> None:
        self.name = names_of(description).step
        self.host = Job.loadJob(store, description)  # The job in which Toil runs it.
        self.earlier = earlier_addresses(self.host, store)  # Those that it had in the run.
        self.address: object = None
        self.changes: dict[str | int, str | int] = {}

    def instructions(self) -> str:
        """Describe the service for a user who is to start it."""
        module = self.host.serviceModule
        place = f"at {_shown(self.earlier[-1])}" if self.earlier else "at an address that was not recorded"
        return f"the service {self.name} (module {module.name} in {module.dirPath}), which was {place}"

    @contextmanager
    def running(self, store: Any, file_store: Any, earlier_services: list[Service]) -> Iterator[None]:
        host = self.host
        # Unpickled only now, since it may hold a promise of its parent service's address.
        module = Job._loadUserModule(host.serviceModule)
        self.instance = Job._unpickle(module, io.BytesIO(host.pickledService))
        for other in earlier_services:
            other.readdress(self.instance)
        self.instance.assignConfig(store.config)
        host._fileStore = file_store
        self.address = self.instance.start(host)
        try:
            host._fulfillPromises(self.address, store)
            self.changes = {a: b for old in self.earlier for a, b in changed_parts(old, self.address)}
            was = f"; in the run it was at {_shown(self.earlier[-1])}" if self.earlier else ""
            say(f"started the service {self.name} at {_shown(self.address)}{was}")
            yield
        finally:
            try:
                self.instance.stop(host)
            except Exception as error:  # It must not hide how the job went.
                say(f"warning: the service {self.name} did not stop well: {error!r}")

    def readdress(self, holder: Any) -> int:
        """Put the new address wherever a job in between passed the old one on, and count the places."""
        return replace_values(holder, lambda value: readdressed(value, self.changes)) if self.changes else 0

    def hand_to(self, job: Any) -> bool:
        """Give a loaded job the new address, and return whether it now knows it."""
        if count := self.readdress(job):
            say(f"put {self.name}'s new address in place of the old, in {counted(count, 'value')} of the job")
        promised = any(key in Promise.filesToDelete for keys in self.host._rvs.values() for key in keys)
        return bool(count) or promised or self.earlier[-1:] == [self.address]


def _shown(address: object) -> str:
    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 2000
    brief.maxdict = 20
    shown = vars(address) if type(address).__repr__ is object.__repr__ else address
    return Redactor(os.environ).text(brief.repr(shown))
