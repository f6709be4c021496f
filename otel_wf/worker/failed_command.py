"""All that is known of a failed command, as one frozen record.

Diagnosis and saving read this record and the files that it names, and never a process. So it can as well be
made from a killed worker's journal, or from a work folder that is found a week later.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.culprit import Culprit
from otel_wf.recording.journal import FileRead
from otel_wf.recording.span import Span, Value
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import is_within
from otel_wf.worker.start import FileState, Start
from otel_wf.worker.streams import StreamEnd
from otel_wf.worker.tool import Tool
from otel_wf.worker.usage.stage_exits import StageExit


class TaskInputs(NamedTuple):
    """What an engine says that a task was given."""

    scratch: str | None = None  # A folder that is the task's alone.
    reads: Sequence[FileRead] = ()  # From the engine's store.
    staged: Sequence[str] = ()  # Files and folders that the engine put in place by other means.
    staged_empty: Sequence[str] = ()
    stored_as: Mapping[str, str] = {}  # The IDs of the files read, by their resolved local path.
    store_folder: str | None = None  # Where those IDs are paths in a folder.
    makers: Mapping[str, str] = {}  # The tasks that wrote its inputs.
    own_words: Sequence[str] = ()  # Names of files that no other task has.
    staged_links: Mapping[str, str] = {}  # Where each file that was staged as a link led.

    def origin_of(self, path: str) -> str:
        """Give the user's own path, or else the ID in the engine's store, which leads to the file's maker."""
        known = (read.file_id for read in self.reads if path in (read.path, read.file_id))
        file_id, store = next(known, None) or self.stored_as.get(os.path.realpath(path)), self.store_folder
        if file_id is None:
            return os.path.realpath(path) if self.scratch else path
        real = os.path.realpath(os.path.join(store or "", file_id))  # An imported file may be a link.
        return real if store and not is_within(real, os.path.realpath(store)) else file_id


class Log(NamedTuple):
    """The end of one place to which a command's stderr went."""

    text: str | None  # None if it could not be read.
    path: str | None = None  # None for the stream that the command was started with.
    program: str | None = None  # The only one that wrote to it.
    is_shared: bool = False  # Other tasks wrote there too.


class StartError(NamedTuple):
    """The exception that kept a command from starting."""

    type: str
    message: str
    is_about_its_folder: bool = False


class Kept(NamedTuple):
    """A file as it was when the command had failed, with its content if that was set aside."""

    state: FileState | None  # None for stdin's data, and for a removed link, which led to ``copy``.
    data: bytes | None = None
    copy: str | None = None


class FailedCommand(NamedTuple):
    """Whoever finds the failure gives the first five fields, and as many of the next as it knows."""

    span: Span
    task: Span
    launches: tuple[Launch, ...]  # Unredacted. Any before its own are the commands that were piped into it.
    returncode: int | None  # As Popen gives it.
    start: Start
    inputs: TaskInputs = TaskInputs()
    tool: Tool | None = None  # With its declared outputs and logs.
    stderr: Log = Log(None)  # Its stream's. ``symptoms.examined`` adds the logs that its script wrote.
    start_error: StartError | None = None
    stages: tuple[Span, ...] = ()  # The programs that were seen inside it.
    stage_exits: tuple[StageExit, ...] = ()
    piped_from: tuple[str, ...] = ()  # The span IDs of those earlier commands.
    stdin: StreamEnd = StreamEnd("inherit")  # Of the first of them.
    has_neighbours: bool = False  # Other tasks ran meanwhile, and may have written to the same logs.
    beside: tuple[str, ...] = ()  # The command lines that its task ran meanwhile.
    was_signalled: bool = False  # By the job's own code.
    interrupted_by: int | None = None  # The ID of the exception that ended a wait for it.
    culprit: Culprit = Culprit()  # ``symptoms.examined`` gives this and the next.
    said: Sequence[str] = ()  # The lines that state the fault.

    def with_attributes(self, facts: Mapping[str, Value | None]) -> "FailedCommand":
        return self._replace(span=self.span.with_attributes(facts))

    @property
    def launch(self) -> Launch:
        return self.launches[-1]

    @property
    def has_incident(self) -> bool:
        return attr.INCIDENT_ID in self.span.attributes

    @property
    def complained(self) -> bool:
        """False for SIGPIPE, and for the silent status 1 by which grep, diff and test say "no"."""
        return self.culprit.signal != "SIGPIPE" and (self.returncode != 1 or bool(self.stderr.text))
