"""The one record of a failure. Every command, the report, spans and metrics read this."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from otel_wf.conventions import attributes as attr, causes
from otel_wf.conventions.attribute_fields import from_attributes

_TELLING_WORDS = 3


class Failure(NamedTuple):
    cause: Annotated[str, attr.CAUSE] = causes.UNKNOWN
    evidence: Annotated[Sequence[str], attr.EVIDENCE] = ()
    advice: Annotated[str, attr.ADVICE] = ""
    program: Annotated[str | None, attr.FAILED_PROGRAM] = None
    candidates: Annotated[Sequence[str], attr.CANDIDATES] = ()  # Where the run does not show which failed.
    signal: Annotated[str | None, attr.SIGNAL] = None
    exit_code: Annotated[int | None, attr.EXIT_CODE] = None
    exception_type: Annotated[str | None, attr.EXCEPTION_TYPE] = None
    secondary: Annotated[bool, attr.SECONDARY] = False  # It failed only because something else did.
    incident: Annotated[str | None, attr.INCIDENT_ID] = None
    replays: Annotated[bool, attr.INCIDENT_HAS_COMMAND] = False
    reason: Annotated[str | None, attr.REASON] = None  # Finer than the cause, where the evidence gives one.
    hidden: Annotated[bool, attr.HIDDEN] = False  # A stage died, and its command passed all the same.
    next_memory_bytes: Annotated[int | None, attr.NEXT_MEMORY] = None  # What the advice says to ask for.
    wording: Annotated[str, attr.WORDING] = ""  # The first plain words of what the evidence quotes.

    @property
    def is_crash(self) -> bool:
        return self.signal in causes.CRASH_SIGNALS

    @property
    def headline(self) -> str:
        has_status = self.exit_code is not None and not self.hidden  # A hidden one's is its script's 0.
        ending = self.signal or (f"exit {self.exit_code}" if has_status else None)
        details = ", ".join(filter(None, (self.program, ending, self.reason)))
        cause = f"hidden {self.cause}" if self.hidden else self.cause
        return f"{cause} ({details})" if details else cause

    @property
    def span_status(self) -> str:
        """Describe the failure with none of the user's text, since this is always sent."""
        details = " ".join(filter(None, (self.program, self.signal or self.exception_type)))
        return f"{self.cause}: {details}" if details else self.cause

    @property
    def likeness(self) -> tuple[object, ...]:
        """Give a key by which a step's like failures are shown as one."""
        exception = self.exception_type if self.cause == causes.EXCEPTION else None
        ending = self.signal, self.exit_code, exception
        return self.cause, self.reason, self.hidden, self.program, self.wording, *ending

    def with_evidence(self, *lines: str | None) -> "Failure":
        return self._replace(evidence=(*self.evidence, *filter(None, lines)))

    def next_commands(self, incident: str, job_store: str | None) -> list[str]:
        """List what to run next. ``incident`` is the ID or path by which a shell will find it."""
        if self.incident is None or self.cause == causes.NODE_LOST:  # Then the step was not at fault.
            return []
        crashed = self.cause in (causes.CRASH, causes.ILLEGAL_INSTRUCTION)
        debug = crashed if self.replays else self.exception_type is not None
        commands = [rerun_command(incident, job_store, replays=self.replays, debug=debug)]
        if crashed and self.replays:
            commands.append(shlex.join(["otel-wf", "shrink", incident]))
            commands.append(shlex.join(["otel-wf", "pack", incident, "-o", f"{self.incident}.tar.gz"]))
        return list(filter(None, commands))

    def attributes(self) -> dict[str, Any]:
        """Give the conclusions as attributes. The other fields are on the span already."""
        return {
            attr.CAUSE: self.cause,
            attr.EVIDENCE: self.evidence,
            attr.WORDING: self.wording,
            attr.ADVICE: self.advice,
            attr.FAILED_PROGRAM: self.program,
            attr.CANDIDATES: self.candidates or None,
            attr.SIGNAL: self.signal,
            attr.SECONDARY: self.secondary or None,
            attr.REASON: self.reason,
            attr.NEXT_MEMORY: self.next_memory_bytes,
        }

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> "Failure":
        return _with_older_facts(from_attributes(Failure, attributes), attributes)


def _with_older_facts(failure: Failure, attributes: Mapping[str, Any]) -> Failure:
    """Read the two facts that earlier releases stored only as words. These prefixes are theirs, and fixed."""
    if failure.evidence and attr.WORDING not in attributes:
        said = next((line for line in failure.evidence if line.startswith("It said: ")), "")
        failure = failure._replace(wording=wording_of(said))
    if attr.INCIDENT_REPLAY in attributes and attr.INCIDENT_HAS_COMMAND not in attributes:
        failure = failure._replace(replays=attributes[attr.INCIDENT_REPLAY].startswith("otel-wf replay"))
    return failure


def wording_of(line: str) -> str:
    """Pick the first plain words of a program's line, which tell errors apart without names or numbers."""
    return " ".join(re.findall(r"(?<!\S)[a-z]+(?!\S)", line)[:_TELLING_WORDS])


def rerun_command(
    incident: str, job_store: str | None = None, *, replays: bool = True, debug: bool = False
) -> str | None:
    """Give the command that reruns the failed command, or else its whole job. None if there is none."""
    if replays:
        return shlex.join(["otel-wf", "replay", incident, *(["--gdb"] if debug else [])])
    words = ["otel-wf", "debug-job", job_store or "", incident, *(["--pdb"] if debug else [])]
    return job_store and shlex.join(words)
