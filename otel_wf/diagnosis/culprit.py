"""Tells which program of a command line failed, and of what signal."""

from __future__ import annotations

import os
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.conventions.causes import CRASH_SIGNALS
from otel_wf.quiet_files import open_quietly
from otel_wf.shell import command_line
from otel_wf.units import parse_duration

# An exit status of 128+N is how shells, `time` and container runtimes report these.
_REPORTED = {
    signal.Signals[name] for name in (*CRASH_SIGNALS, "SIGKILL", "SIGTERM", "SIGPIPE", "SIGXCPU", "SIGXFSZ")
}
_LAUNCHERS = ("srun", "mpirun", "mpiexec", "conda", "mamba", "micromamba", "ssh", "parallel")
_MOST_LINE_CHARACTERS = 300  # The patterns below take quadratic time in a line's length.
_TIMED_OUT = 124
# "sh: line 1:  4242 Segmentation fault   (core dumped) | tool x", then one such line for each stage.
_JOB_REPORT = (
    r"(?m)^(?:\S+: (?:[^\n:]*\d+: )?)? *(\d+) (\S.*?)(?: {2,}(?:\(.*?\) +)?(?:\| )?| (?:\(.*?\) )?\| )(\S.*)$"
)
_NOT_FOUND = r"(?m)^.*?([^\s:'‘]+)['’]?: (?:command not found|not found|No such file or directory)$"  # noqa: RUF001


class Culprit(NamedTuple):
    programs: tuple[str, ...]  # More than one: the shell hid which it was.
    signal: int | None


def find_culprit(
    argv: Sequence[str], returncode: int | None, stderr: str, seen: Mapping[int, str], *, relays: bool = True
) -> Culprit:
    """``seen`` has the programs that were observed running inside the command, by PID.

    Only a command that ``relays`` another's fate means a signal by 128+N. Any other chose that status.
    """
    programs = tuple(command_line.programs(argv))
    stderr = "\n".join(line[:_MOST_LINE_CHARACTERS] for line in stderr.splitlines())
    number = None
    if returncode is not None and (returncode < 0 or (relays and returncode - 128 in _REPORTED)):
        number = -returncode if returncode < 0 else returncode - 128
    if returncode == command_line.NOT_FOUND_STATUS and (missing := re.findall(_NOT_FOUND, stderr)):
        return Culprit((missing[-1],), None)
    if killed := re.search(r"(?m)^xargs: (.+): terminated by signal (\d+)$", stderr):
        return Culprit((killed[1],), int(killed[2]))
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


def runs_others(argv: Sequence[str], cwd: str, search_path: str) -> bool:
    """Whether the program is a shell, a shell script, or a launcher of other programs."""
    name = os.path.basename(argv[0])
    if name in command_line.SHELLS or name in _LAUNCHERS or command_line.stages(argv) != [tuple(argv)]:
        return True
    path = shutil.which(os.path.join(cwd, argv[0]) if "/" in argv[0] else argv[0], path=search_path)
    try:
        with open_quietly(path or os.devnull) as file:
            return bool(re.match(rb"#!.*sh\b", file.read(128)))
    except OSError:
        return False


def timeout_s(argv: Sequence[str], returncode: int | None) -> float | None:
    """The limit that the `timeout` program was given, if the status is the one with which it says so."""
    found = re.search(r"\btimeout(?: +-[sk] +\S+| +-\S+)* +(\d*\.?\d+[mhd]?)", " ".join(argv))
    if found is None or returncode != _TIMED_OUT:
        return None
    return parse_duration(found[1], bare="s")


def _program_in(text: str, observed: str | None) -> str:
    stages = command_line.stages(["sh", "-c", text])
    return stages[0][0] if stages else observed or text.split()[0]
