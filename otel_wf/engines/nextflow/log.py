"""Reads .nextflow.log a line at a time, so that a growing log and a finished one are read alike."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.engines.nextflow.attempts import Attempt, Attempts
from otel_wf.recording.span import Value, known

AFTER_A_STOP = (130, 143)  # The exit statuses of SIGINT and SIGTERM.
_HEAD = re.compile(r"(\S+-\d\d \d\d:\d\d:\d\d\.\d{3}) \[.*?\] (TRACE|DEBUG|INFO|WARN|ERROR) +(\S+) - ?(.*)")
_FACTS = {
    "command": r"\$> (.*)",
    "version": r"N E X T F L O W +~ +version (\S+)",
    "project": r"Launching `(.*)` \[.*",
    "session": r"Session UUID: (\S+)",
    "work_folder": r"Work-dir: (.*) \[.*\]",
    "trace_file": r"Workflow started -- trace file: (.*)",
    "aborted_for": r"Session aborted -- Cause: (.*)",
}
_FACT = re.compile("|".join(pattern.replace("(", f"(?P<{name}>", 1) for name, pattern in _FACTS.items()))
_EXCEPTION = r"(?m)^(?:[a-z]\w*\.)+(\w+(?:Exception|Error))\b:? ?"
_PLACES = (
    r"Check script '(.*)' at line: (\d+)",
    r"(?:- file : |config file: ')(.*?)(?:\n- cause: |'\n)(?s:.*?) @ line (\d+)",
    r"\n\tat .*\((_nf_script_\w+|Script_\w+|.*\.nf):(\d+)\)",
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MOST_LINES = 300  # Of one entry. A dump of the threads has thousands.


class RunLog:
    """Keeps in its fields what the log has said of the run and its tasks."""

    def __init__(self) -> None:
        self.attempts = Attempts()
        self.command: str | None = None
        self.version: str | None = None
        self.project: str | None = None  # As the user named it, or its URL.
        self.session: str | None = None  # A resumed run has the same as the one before.
        self.work_folder: str | None = None
        self.trace_file: str | None = None
        self.aborted_for: str | None = None
        self.scripts: dict[str, str] = {}  # Paths, by their name in a stack trace.
        self.first_stamp = self.last_stamp = ""
        self.has_ended = False
        self._entry: list[str] = []
        self._may_be_news = False
        self._error: list[str] = []  # The first entry that reports one.

    def read(self, lines: Iterable[str]) -> Iterator[Attempt]:
        """Take in more lines, and yield an attempt each time that there is news of it."""
        for line in lines:
            line = line.rstrip("\r\n")
            if head := _HEAD.fullmatch(line):
                self._begin_entry(*head.groups())
            elif self._entry and len(self._entry) < _MOST_LINES:
                self._entry.append(line)
                if script := re.fullmatch(r"  (_nf_script_\w+|Script_\w+): (.*)", line):
                    self.scripts[script[1]] = script[2]
            if self._may_be_news and (attempt := self.attempts.take(self.last_stamp, "\n".join(self._entry))):
                self._may_be_news = False
                yield attempt

    @property
    def was_interrupted(self) -> bool:
        return bool(re.match(r"SIG(?:INT|TERM|HUP)\b", self.aborted_for or ""))

    @property
    def failed_task(self) -> str | None:
        """Name the task that ended the run. It never ran if its script could not be made."""
        named = re.match(r"Error executing process > '(.*)'", "".join(self._error[:1]))
        return named[1] if named else None

    def was_ended_by(self, attempt: Attempt) -> bool:
        """True for the failure that the log reports in full. Older logs give only its status besides."""
        return attempt.has_failed and attempt.name == self.failed_task and not attempt.is_decided

    def reported(self, attempt: Attempt, title: str) -> str:
        """Give a part of the report on an attempt, such as "Command error", if that ended the run."""
        report = "\n".join((*self._error, "")) if self.was_ended_by(attempt) else ""
        found = re.search(rf"\n{title}(?: \[.*\])?:\n+((?:(?:  .*)?\n)+)", report)
        return re.sub(r"(?m)^  ", "", found[1]).strip("\n").removeprefix("(empty)") if found else ""

    def refusal_of(self, attempt: Attempt) -> str:
        """Give the scheduler's words for not taking a job, or else Nextflow's."""
        return self.reported(attempt, "Command output") or attempt.message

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
        self._may_be_news = is_own and message.startswith(("[", "Task completed", "Handling unexpected"))
        if is_own and (fact := _FACT.fullmatch(message)) and fact.lastgroup:
            setattr(self, fact.lastgroup, getattr(self, fact.lastgroup) or fact[fact.lastgroup])
        is_error = level == "ERROR" or message == "Operation aborted"
        if is_own and is_error and not self._error:
            self._error = self._entry
        self.has_ended |= message.endswith("-- Goodbye") or (is_error and logger.endswith(".Launcher"))

    def _place(self, text: str) -> str | None:
        for pattern in _PLACES:
            if said := re.search(pattern, text):
                return f"{self.scripts.get(said[1], said[1])}, line {said[2]}"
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
