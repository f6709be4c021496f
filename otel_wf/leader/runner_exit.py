"""Decides when a run is over, since it can still fail after its last job, as in saving outputs.

Under an engine's own runner, the run ends with the runner's ``main``. In a user's program it ends when the
program leaves the engine.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from otel_wf.base.guard import guard, say

if TYPE_CHECKING:  # A process that only runs one job loads this module too.
    from otel_wf.base.settings import Settings
    from otel_wf.leader.session import Session
    from otel_wf.recording.span import Value

_all: list[RunEnding] = []


class RunEnding:
    """Holds one engine's run between its last job and its end."""

    def __init__(self, engine: str) -> None:
        self.workflow_without_run: str | None = None  # The engine has loaded it, and has no leader yet.
        self._engine = engine
        self._held: dict[int, Session] = {}  # By process, since a fork must not end its parent's run.
        self._runners = 0
        _all.append(self)
        atexit.register(self.conclude)

    def in_runner(self) -> Iterator[None]:
        """Keep the run open while a runner's ``main`` runs. A hook yields from this, and calls ``leave``."""
        self._runners += 1
        yield
        self._runners -= 1

    def end_jobs(self, session: Session, error: BaseException | None) -> None:
        session.end_jobs(error)
        self._held[os.getpid()] = session

    def note_failed_start(
        self, settings: Settings, error: BaseException | None, known: Mapping[str, Value | None] | None = None
    ) -> None:
        """Make a run for a workflow that has failed before its first job. ``known`` goes on its span."""
        if _is_clean(error):
            return
        workflow, self.workflow_without_run = self.workflow_without_run, None
        if workflow and settings.endpoint is not None and not isinstance(error, KeyboardInterrupt):
            from otel_wf.leader.session import Session

            self.conclude()
            self.end_jobs(Session(settings, os.urandom(6).hex(), workflow, self._engine, known or {}), None)

    def leave(self, error: BaseException | None) -> None:
        """The program has left the engine, or the runner's ``main``, with this error or with none."""
        if (session := self._held.get(os.getpid())) and error is not None and not _is_clean(error):
            session.fail(error)
        if not self._runners:
            self.conclude()

    def conclude(self) -> None:
        """Record and send the end of the run that is held, if there is one."""
        if session := self._held.pop(os.getpid(), None):
            with guard("ending the run"):
                from otel_wf.leader.end_of_run_summary import end_of_run_summary

                session.conclude()
                if session.info.parent is None:  # Otherwise this is a job's stderr.
                    say(end_of_run_summary(session))


def conclude_all() -> None:
    for ending in _all:
        ending.conclude()


def _is_clean(error: BaseException | None) -> bool:
    return error is None or (isinstance(error, SystemExit) and not error.code)
