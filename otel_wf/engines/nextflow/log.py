"""Reads .nextflow.log a line at a time, so that a growing log and a finished one are read alike."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.recording.span import Value, known

SUBMITTED, RESUBMITTED, CACHED = "Submitted", "Re-submitted", "Cached"
_HEAD = re.compile(r"(\S+-\d\d \d\d:\d\d:\d\d\.\d{3}) \[.*?\] (TRACE|DEBUG|INFO|WARN|ERROR) +(\S+) - ?(.*)")
_BEGUN = re.compile(r"\[(\w\w/\w{6})\] (Submitted|Re-submitted|Cached) process > (.*)")
_QUEUED = re.compile(r"\[(\w+)\] submitted process (.*) > jobId: (.*?); workDir: (.*)")
_COMPLETED = re.compile(
    r"Task completed > TaskHandler\[(?:jobId: (.*?); )?id: (\d+); name: (.*?); status: \w+; exit: (-?\d*); "
    r"error: (.*); workDir: (.*?)(?: started: .*; exited: .*)?\]",
    re.DOTALL,
)
_FAULTED = re.compile(
    r"Handling unexpected condition for\n  task: name=(.*); work-dir=(.*)\n  error \[(?:\w+\.)*(.*?)\]: (.*)"
)
_DECIDED = re.compile(
    r"\[(\w\w/\w{6})\] NOTE: .* -- (?:(Error is ignored)|Execution is retried.*)", re.DOTALL
)
_FACTS = {
    "command": r"\$> (.*)",
    "version": r"N E X T F L O W +~ +version (\S+)",
    "project": r"Launching `(.*)` \[.*",
    "session": r"Session UUID: (\S+)",
    "run_name": r"Run name: (.*)",
    "work_folder": r"Work-dir: (.*) \[.*\]",
    "trace_file": r"Workflow started -- trace file: (.*)",
    "aborted_for": r"Session aborted -- Cause: (.*)",
}
_FACT = re.compile("|".join(pattern.replace("(", f"(?P<{name}>", 1) for name, pattern in _FACTS.items()))
_EXCEPTION = r"(?m)^(?:[a-z]\w*\.)+(\w+(?:Exception|Error))\b:? ?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MOST_LINES = 300  # Of one entry. A dump of the threads has thousands.


class Begun(NamedTuple):
    """Says that a task was submitted, or found in the cache."""

    stamp: str  # For ``time_ns``, as in each event.
    hash: str  # The start of its work folder's name, as "ab/cdef12".
    how: str  # SUBMITTED, RESUBMITTED or CACHED.
    name: str


class Queued(NamedTuple):
    """Gives a cluster's ID for a task. It comes just before ``Begun``."""

    stamp: str
    executor: str
    name: str
    batch_id: str
    folder: str


class Completed(NamedTuple):
    """Says that a task has ended, before Nextflow has looked for its outputs."""

    stamp: str
    batch_id: str | None
    task_id: int
    name: str
    exit_code: int | None
    error: str | None  # Such as the local executor's time limit.
    folder: str  # A path, or a URL.

    @property
    def is_over_time(self) -> bool:
        """True if the local executor stopped it. That may fail in asking the dying process for its status."""
        return bool(re.search("exceeded running time limit|process hasn't exited", self.error or ""))


class Faulted(NamedTuple):
    """Says that Nextflow counts a task as failed, also one that exited well or was never submitted."""

    stamp: str
    name: str
    folder: str | None
    exception: str  # Such as MissingFileException.
    message: str


class Decided(NamedTuple):
    """Says that the run goes on after a task's failure, which is either ignored or retried."""

    stamp: str
    hash: str
    is_ignored: bool


Event = Begun | Queued | Completed | Faulted | Decided


class RunLog:
    """Gives the tasks' events from ``read``, and keeps what the log says of the run in its fields."""

    def __init__(self) -> None:
        self.command: str | None = None
        self.version: str | None = None
        self.project: str | None = None  # As the user named it, or its URL.
        self.session: str | None = None  # A resumed run has the same as the one before.
        self.run_name: str | None = None
        self.work_folder: str | None = None
        self.trace_file: str | None = None
        self.aborted_for: str | None = None
        self.scripts: dict[str, str] = {}  # Paths, by their name in a stack trace.
        self.first_stamp = self.last_stamp = ""
        self.has_ended = False
        self._entry: list[str] = []
        self._awaits_event = False
        self._error: list[str] = []  # The first entry that reports one.

    def read(self, lines: Iterable[str]) -> Iterator[Event]:
        for line in lines:
            line = line.rstrip("\r\n")
            if head := _HEAD.fullmatch(line):
                self._begin_entry(*head.groups())
            elif self._entry and len(self._entry) < _MOST_LINES:
                self._entry.append(line)
                if script := re.fullmatch(r"  (_nf_script_\w+|Script_\w+): (.*)", line):
                    self.scripts[script[1]] = script[2]
            if self._awaits_event and (event := _event(self.last_stamp, "\n".join(self._entry))):
                self._awaits_event = False
                yield event

    @property
    def was_interrupted(self) -> bool:
        return bool(re.match(r"SIG(?:INT|TERM|HUP)\b", self.aborted_for or ""))

    @property
    def failed_task(self) -> str | None:
        """Name the task that ended the run. It never ran if its script could not be made."""
        named = re.match(r"Error executing process > '(.*)'", "".join(self._error[:1]))
        return named[1] if named else None

    def error_section(self, title: str) -> str | None:
        """Give a part of the report on the task that ended the run, such as "Command error"."""
        found = re.search(rf"\n{title}(?: \[.*\])?:\n+((?:(?:  .*)?\n)+)", "\n".join((*self._error, "")))
        return found and re.sub(r"(?m)^  ", "", found[1]).strip("\n").removeprefix("(empty)")

    def error_facts(self) -> dict[str, Value]:
        """Describe the error that ended the run, with its place in the pipeline. Secrets are still in it."""
        text = "\n".join(self._error)
        own, *thrown = re.split(_EXCEPTION, text, maxsplit=1)
        if cause := re.search(r"\nCaused by:\n(.*?)(?:\n\n|$)", own, re.DOTALL):
            own = f"{self.failed_task}: {cause[1].strip()}" if self.failed_task else cause[1]
        elif thrown and own.strip() in ("@unknown", "Operation aborted"):
            own = thrown[1].partition("\n\tat ")[0]
        facts = {
            attr.EXCEPTION_TYPE: thrown[0] if thrown else "Nextflow error",
            attr.EXCEPTION_MESSAGE: own.partition(" -- Check script")[0].strip() or self.aborted_for,
            journal_only.PLACE: self._place(text),
        }
        return known(facts)

    def _begin_entry(self, stamp: str, level: str, logger: str, message: str) -> None:
        self.first_stamp, self.last_stamp = self.first_stamp or stamp, stamp
        self._entry = [message]
        # A pipeline's own log.info and log.error come through nextflow.Nextflow, and prove nothing.
        is_own = logger != "nextflow.Nextflow"
        self._awaits_event = is_own and message.startswith(("[", "Task completed", "Handling unexpected"))
        if is_own and (fact := _FACT.fullmatch(message)) and fact.lastgroup:
            setattr(self, fact.lastgroup, getattr(self, fact.lastgroup) or fact[fact.lastgroup])
        is_error = level == "ERROR" or message == "Operation aborted"
        if is_own and is_error and not self._error:
            self._error = self._entry
        self.has_ended |= message.endswith("-- Goodbye") or (is_error and logger.endswith(".Launcher"))

    def _place(self, text: str) -> str | None:
        if said := re.search(r"Check script '(.*)' at line: (\d+)", text):
            return f"{said[1]}, line {said[2]}"
        if said := re.search(
            r"(?:- file : (.*)\n- cause: |config file: '(.*)'\n)(?s:.*?) @ line (\d+)", text
        ):
            return f"{said[1] or said[2]}, line {said[3]}"
        if frame := re.search(r"\n\tat .*\((_nf_script_\w+|Script_\w+|.*\.nf):(\d+)\)", text):
            return f"{self.scripts.get(frame[1], frame[1])}, line {frame[2]}"
        return None


def _event(stamp: str, text: str) -> Event | None:
    if found := _BEGUN.fullmatch(text):
        return Begun(stamp, *found.groups())
    if found := _COMPLETED.fullmatch(text):
        batch_id, task_id, name, code, error, folder = found.groups()
        batch_id, exit_code = None if batch_id == "null" else batch_id, None if code == "-" else int(code)
        return Completed(
            stamp, batch_id, int(task_id), name, exit_code, None if error == "-" else error, folder
        )
    if found := _QUEUED.fullmatch(text):
        return Queued(stamp, found[1].lower(), found[2], found[3], found[4])
    if found := _FAULTED.fullmatch(text):
        return Faulted(stamp, found[1], None if found[2] == "null" else found[2], found[3], found[4])
    if found := _DECIDED.fullmatch(text):
        return Decided(stamp, found[1], bool(found[2]))
    return None


def time_ns(stamp: str, written_ns: int) -> int:
    """Turn a stamp into a time in this host's zone. It has no year, so give when the log was last written."""
    month, _, rest = stamp.lower().rpartition("-")
    clock = datetime.strptime(rest[3:], "%H:%M:%S.%f").time()
    day = datetime.fromtimestamp(written_ns / NS_PER_S).date() + timedelta(days=1)
    for _ in range(4 * 366):  # A month in another language is taken to be the latest that has the day.
        if day.day == int(rest[:2]) and month[:3] in (_MONTHS[day.month - 1], *{month[:3]} - {*_MONTHS}):
            break
        day -= timedelta(days=1)
    return round(datetime.combine(day, clock).timestamp() * 1000) * 10**6
