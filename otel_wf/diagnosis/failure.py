"""The one record of a failure. Every command, the report, spans and metrics read this."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_wf.conventions import attributes as attr, causes

SAID = "It said: "
_TELLING_WORDS = 3


class Failure(NamedTuple):
    cause: str
    evidence: tuple[str, ...] = ()
    advice: str = ""
    program: str | None = None
    candidates: tuple[str, ...] = ()  # Where the run does not show which of these failed.
    signal: str | None = None
    exit_code: int | None = None
    exception_type: str | None = None
    secondary: bool = False  # It failed only because something else did.
    incident: str | None = None
    replays: bool = False  # The incident holds a command.
    reason: str | None = None  # Finer than the cause, where the evidence gives one.
    hidden: bool = False  # A stage died, and its command passed all the same.
    next_memory_bytes: int | None = None  # What the advice says to ask for.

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
        said = next((line for line in self.evidence if line.startswith(SAID)), "")
        wording = re.findall(r"(?<!\S)[a-z]+(?!\S)", said)[:_TELLING_WORDS]  # No names, paths or numbers.
        return (
            *wording,
            self.cause,
            exception,
            self.program,
            self.signal,
            self.exit_code,
            self.reason,
            self.hidden,
        )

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
            attr.ADVICE: self.advice,
            attr.FAILED_PROGRAM: self.program,
            attr.CANDIDATES: self.candidates or None,
            attr.SIGNAL: self.signal,
            attr.SECONDARY: self.secondary or None,
            attr.REASON: self.reason,
            attr.NEXT_MEMORY: self.next_memory_bytes,
        }

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> Failure:
        get = attributes.get
        return Failure(
            get(attr.CAUSE, causes.UNKNOWN),
            tuple(get(attr.EVIDENCE, ())),
            get(attr.ADVICE, ""),
            get(attr.FAILED_PROGRAM),
            tuple(get(attr.CANDIDATES, ())),
            get(attr.SIGNAL),
            get(attr.EXIT_CODE),
            get(attr.EXCEPTION_TYPE),
            get(attr.SECONDARY, False),
            get(attr.INCIDENT_ID),
            get(attr.INCIDENT_REPLAY, "").startswith("otel-wf replay"),
            get(attr.REASON),
            get(attr.HIDDEN, False),
            get(attr.NEXT_MEMORY),
        )


def rerun_command(
    incident: str, job_store: str | None = None, *, replays: bool = True, debug: bool = False
) -> str | None:
    """Give the command that reruns the failed command, or else its whole job. None if there is none."""
    if replays:
        return shlex.join(["otel-wf", "replay", incident, *(["--gdb"] if debug else [])])
    return job_store and shlex.join(
        ["otel-wf", "debug-job", job_store, incident, *(["--pdb"] if debug else [])]
    )
