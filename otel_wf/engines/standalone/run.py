"""A run with no leader. Each task folds its own journal, so tasks need no word with each other."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import shutil
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from otel_wf.base.errors import UserError
from otel_wf.base.guard import guard, say
from otel_wf.base.settings import Settings
from otel_wf.base.threads import no_fork
from otel_wf.conventions import spans as kinds
from otel_wf.leader.fold import Fold
from otel_wf.recording.files import CannotRecord
from otel_wf.recording.folder import start_run, waiting_directory
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.resolve.runs import RunFacts
from otel_wf.recording.span import Span, SpanRef
from otel_wf.recording.writer import RecordingWriter
from otel_wf.worker.worker import FileChannel, Worker

if TYPE_CHECKING:
    from otel_wf.delivery.background import BackgroundDelivery

ENGINE = "standalone"
RUN_VARIABLE = "OTEL_WF_RUN"
_MOST_IN_CALLERS_TRACE = 100


def checked_run_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+@-]*", name) or len(os.fsencode(name)) > 200:
        raise UserError(
            f"{name!r} cannot name a run, since it names a folder too. Use up to 200 letters, digits and "
            "._+@- and begin with a letter or digit."
        )
    return name


class StandaloneRun:
    """Records a run with no leader. Any process may join one with a ``name``, which ``send`` sends.

    Without, it is this process's own, and this process sends it.
    """

    def __init__(self, settings: Settings, name: str | None, workflow: str, *, unseen: bool = False) -> None:
        """Open the run. With ``unseen``, a folder that the command would notice waits for ``move_in``."""
        self.id = checked_run_name(name) if name else os.urandom(6).hex()
        is_new = not (settings.directory / self.id).exists()
        self.settings, self._is_shared, self._workflow = settings, bool(name), workflow
        self._waits = False
        if unseen and _would_be_noticed(settings.directory, is_shared=self._is_shared):
            with contextlib.suppress(CannotRecord):
                own_id = f"{self.id}-{os.urandom(3).hex()}" if name else self.id
                self._open(waiting_directory(settings.directory), own_id)
                self._waits = True
        if not self._waits:
            self._open(settings.directory, self.id)
        self.caller = SpanRef.from_traceparent(settings.traceparent)
        # Nobody counts the tasks of a shared run, and together they could overflow the caller's trace.
        self._room_in_callers_trace = 0 if name else _MOST_IN_CALLERS_TRACE
        self._sender_pid = os.getpid() if (settings.sends or settings.tracer_provider) and not name else None
        self._first_to_send = threading.Lock()
        if name and settings.sends and is_new:
            say(f"run {name} is recorded but not sent. To send it as it goes: otel-wf send {name} --follow")

    def _open(self, directory: Path, run_id: str) -> None:
        self.folder = start_run(self.settings._replace(directory=directory), run_id, self._workflow, ENGINE)
        self.info = self.folder.info()
        if not self._is_shared:
            self.folder.keep_trace_state(self.settings)
        # One host's appends are whole, however many of its processes make them. Two hosts' are not.
        host = re.sub(r"\W", "_", socket.gethostname())
        self._writer = RecordingWriter(self.folder, f"{self.info.created_ns:016x}-{host}")

    def move_in(self, worker: Worker) -> None:
        """Bring a waiting task into its run, now that its command has ended."""
        waiting, is_there = self.folder.path, self._waits and self.settings.directory.parent.is_dir()
        if is_there and isinstance(worker.channel, FileChannel):
            self._open(self.settings.directory, self.id)
            worker.channel.move_to(self.folder.journals / worker.journal_name)
            job = worker.assignment
            worker.assignment = job._replace(folder=str(self.folder.path), marker=self.info.marker)
            shutil.rmtree(waiting)
            with contextlib.suppress(OSError):
                waiting.parent.rmdir()

    def next_parent(self) -> SpanRef | None:
        """Give the next task's parent, or None if it must be the root of a trace of its own."""
        self._room_in_callers_trace -= 1
        return self.caller if self._room_in_callers_trace >= 0 else None

    def fold(self, journal_path: Path) -> None:
        """Move this task's journal into the recording. ``send`` skips it while this process lives."""
        journal = JournalState(journal_path, self.info.engine).read()
        if not journal.finals:
            raise UserError(
                f"cannot write in {journal_path.parent}, so a task was not recorded. Set OTEL_WF_DIR to a "
                "writable folder with free space."
            )
        fold = Fold(self._writer, self.settings.export)
        fold.add(RunFacts((), {journal: False}, {}))
        spans = list(fold.spans)
        fold.write()
        self._pass_on(spans)

    def record_at_once(self, marker: Span) -> None:
        self._writer.add_spans([marker])
        self._pass_on([marker])

    def _pass_on(self, spans: Sequence[Span]) -> None:
        if self.settings.notify and (news := [s for s in spans if s.failed or s.type == kinds.MARKER]):
            with no_fork:
                from otel_wf.notifications.notifier import tell_without_leader

            for span in news:
                tell_without_leader(self.folder, self.settings, span)
        if self._sender_pid == os.getpid() and self._first_to_send.acquire(blocking=False):
            from otel_wf.delivery.background import BackgroundDelivery

            with guard("preparing to send"):
                atexit.register(self._finish_sending, BackgroundDelivery(self.folder, self.settings))

    def _finish_sending(self, delivery: BackgroundDelivery) -> None:
        from otel_wf.recording.reader import Recording

        if self._sender_pid != os.getpid():
            return
        with guard("making metrics"):
            (metrics := delivery.sender.metrics).add_recorded(self.folder)
            delivery.offer_metrics(metrics.snapshot((), status=Recording(self.folder).state().status))
        delivery.finish(quietly=True)


def _would_be_noticed(directory: Path, *, is_shared: bool) -> bool:
    """True if the recording would appear in the command's folder. A shared run minds only an empty one."""
    if directory.exists() or not (directory.parent.exists() and directory.parent.samefile(os.curdir)):
        return False
    return os.access(os.curdir, os.R_OK | os.W_OK) and not (is_shared and os.listdir())
