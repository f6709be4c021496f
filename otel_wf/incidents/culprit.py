"""Tells which program of a command line failed, and of what signal."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.conventions.causes import CRASH_SIGNALS
from otel_wf.incidents import command_line

# An exit status of 128+N is how shells, `time` and container runtimes report these.
_REPORTED = {
    signal.Signals[name] for name in (*CRASH_SIGNALS, "SIGKILL", "SIGTERM", "SIGPIPE", "SIGXCPU", "SIGXFSZ")
}
# "sh: line 1:  4242 Segmentation fault   (core dumped) | tool x", then one such line for each stage.
_JOB_REPORT = (
    r"(?m)^(?:\S+: (?:[^\n:]*\d+: )?)? *(\d+) (\S.*?)(?: {2,}(?:\(.*?\) +)?(?:\| )?| (?:\(.*?\) )?\| )(\S.*)$"
)
_NOT_FOUND = r"(?m)^.*?([^\s:'‘]+)['’]?: (?:command not found|not found|No such file or directory)$"  # noqa: RUF001


class Culprit(NamedTuple):
    programs: tuple[str, ...]  # More than one: the shell hid which it was.
    signal: int | None


def find_culprit(
    argv: Sequence[str], returncode: int | None, stderr: str, seen: Mapping[int, str]
) -> Culprit:
    """``seen`` has the programs that were observed running inside the command, by PID."""
    programs = tuple(command_line.programs(argv))
    number = None
    if returncode is not None and (returncode < 0 or returncode - 128 in _REPORTED):
        number = -returncode if returncode < 0 else returncode - 128
    if returncode == command_line.NOT_FOUND_STATUS and (missing := re.findall(_NOT_FOUND, stderr)):
        return Culprit((missing[-1],), None)
    reports = [(int(pid), status, text) for pid, status, text in re.findall(_JOB_REPORT, stderr)]
    for candidate in [number] if number else [signal.Signals[name] for name in CRASH_SIGNALS]:
        wording = signal.strsignal(candidate) or "?"
        for pid, status, text in reversed(reports):
            if status.startswith(wording):
                return Culprit((_program_in(text, seen.get(pid)),), candidate)
    if number and len(programs) > 1 and reports:
        # In another language, the stages that did not die are those whose status repeats or has a number.
        statuses = [status for _, status, _ in reports]
        odd = [r for r in reports if statuses.count(r[1]) == 1 and not re.search(r"\d", r[1])]
        if len(odd) == 1:
            return Culprit((_program_in(odd[0][2], seen.get(odd[0][0])),), number)
    return Culprit(programs, number)


def _program_in(text: str, observed: str | None) -> str:
    stages = command_line.stages(["sh", "-c", text])
    return stages[0][0] if stages else observed or text.split()[0]
