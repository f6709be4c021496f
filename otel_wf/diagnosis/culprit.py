"""Tells which program of a command line failed, and of what signal."""

import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.base.text import signal_name
from otel_wf.base.units import parse_duration
from otel_wf.conventions import spans as kinds
from otel_wf.conventions.causes import CRASH_SIGNALS
from otel_wf.diagnosis.evals import EVAL, through_evals
from otel_wf.diagnosis.exit_status import NOT_FOUND, TIMED_OUT, relayed_signal
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failed_stage import FailedScript
from otel_wf.shell import command_line
from otel_wf.shell.container_line import APPTAINERS_ERROR, DAEMON_RUNTIMES
from otel_wf.shell.grammar import simple_commands

_DOCKERS_OWN_FAILURE = 125
_MOST_LINE_CHARACTERS = 300  # The patterns below take quadratic time in a line's length.
_MOST_RAISED_LINES = 12
_CANNOT_LOAD = r"(?m)^(\S+): (?:error while loading shared libraries|symbol lookup error)"
# "sh: line 1:  4242 Segmentation fault   (core dumped) | tool x", then one such line for each stage.
_JOB_REPORT = (
    r"(?m)^(?:\S+: (?:[^\n:]*\d+: )?)? *(\d+) (\S.*?)(?: {2,}(?:\(.*?\) +)?(?:\| )?| (?:\(.*?\) )?\| )(\S.*)$"
)
_NOT_FOUND = r"(?m)^.*?([^\s:'‘]+)['’]?: (?:command not found|not found|No such file or directory)$"  # noqa: RUF001


class Culprit(NamedTuple):
    programs: Sequence[str] = ()  # All that may have failed, as the command names them.
    signal: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(command_line.program_name, self.programs)))


def with_culprit(facts: Facts, culprit: Culprit | None = None) -> Facts:
    """Add to a command's facts the program that failed, its signal, its words and the limit that it met."""
    if facts.kind != kinds.SUBPROCESS:
        return facts._replace(said=_raised(facts))
    culprit = culprit or culprit_of(facts)
    script, programs = FailedScript(facts := _as_it_ran(facts)), culprit.names
    program = programs[0] if len(programs) == 1 else None
    said, last_line = script.quoted_lines(program)
    return facts._replace(
        program=program,
        said=said or _raised(facts),
        last_line=last_line,
        candidates=programs if len(programs) > 1 else (),
        signal=culprit.signal,
        starved=script.starved_stage(),
        # The request is for the worker and its command together.
        peak_rss_bytes=facts.peak_rss_bytes and facts.peak_rss_bytes + (facts.worker_rss_bytes or 0),
    )


def culprit_of(facts: Facts) -> Culprit:
    """Find the programs of a command that may have failed, and the signal."""
    facts = _as_it_ran(facts)
    stderr = "\n".join(line[:_MOST_LINE_CHARACTERS] for line in (facts.stderr or "").splitlines())
    name = facts.signal or (relayed_signal(facts.exit_code) if facts.relays_signals else None)
    if facts.launcher and (facts.exception_type or _runtime_failed(facts)):
        return Culprit([facts.launcher], name)
    if facts.missing_output and not facts.lost_stages:  # Nothing shows which program should have made it.
        programs = command_line.programs(facts.arguments)
        return Culprit(programs if len(programs) == 1 else ())
    if facts.faulty_program:
        return Culprit([facts.faulty_program], None)
    for pattern in (_CANNOT_LOAD, _NOT_FOUND) if facts.exit_code == NOT_FOUND else ():
        if missing := re.findall(pattern, stderr):
            return Culprit(missing[-1:])
    if killed := re.search(r"(?m)^xargs: (.+): terminated by signal (\d+)$", stderr):
        return Culprit([killed[1]], signal_name(int(killed[2])))
    for stage, status in facts.stage_statuses():
        ended_by = signal_name(-status) if status < 0 else None
        if stage in facts.lost_stages and ended_by and name in (None, ended_by, "SIGPIPE"):
            return Culprit([stage], ended_by)
    seen = dict(each.split(" ", 1) for each in facts.programs_seen)
    reports = re.findall(_JOB_REPORT, stderr)
    for candidate in [name] if name else CRASH_SIGNALS:
        wording = signal.strsignal(getattr(signal, candidate, signal.SIGUSR1)) or "?"
        for pid, status, text in reversed(reports):
            if status.startswith(wording):
                return Culprit([_program_in(text, seen.get(pid))], candidate)
    if name and len(command_line.programs(facts.arguments)) > 1:
        # In another language, the stages that did not die are those whose status repeats or has a number.
        statuses = [status for _, status, _ in reports]
        odd = [each for each in reports if statuses.count(each[1]) == 1 and not re.search(r"\d", each[1])]
        if len(odd) == 1:
            return Culprit([_program_in(odd[0][2], seen.get(odd[0][0]))], name)
    name = name or _signal_reported_by_sh(facts)
    shell = command_line.unwrapped(facts.arguments)[:1]  # It stands for what an unread ``eval`` ran.
    failed = FailedScript(facts).failed_stages(name)
    return Culprit([shell[0] if word == EVAL else word for word in failed], name)


def _as_it_ran(facts: Facts) -> Facts:
    """Spell out the command's ``eval``, and take the limit from a ``timeout`` that has stopped it."""
    facts = facts._replace(arguments=through_evals(facts.arguments))
    timeout = re.search(r"\btimeout(?: +-[sk] +\S+| +-\S+)* +(\d*\.?\d+[mhd]?)", " ".join(facts.arguments))
    if timeout and facts.exit_code == TIMED_OUT:
        return facts._replace(tool_time_limit_s=parse_duration(timeout[1], bare="s"))
    return facts


def _signal_reported_by_sh(facts: Facts) -> str | None:
    """Read the signal of a pipe's stage, which dash and busybox name without the stage, and bash never."""
    shell = command_line.unwrapped(facts.arguments)
    script = command_line.script_of(shell) or ""
    if not script or command_line.program_name(shell[0]) not in ("sh", "dash", "ash"):
        return None
    if not any(each.is_piped and not each.is_forgiven for each in simple_commands(script)):
        return None
    lines = {line.removesuffix(" (core dumped)") for line in (facts.stderr or "").splitlines()}
    wordings = {str(signal.strsignal(signal.Signals[name])): name for name in CRASH_SIGNALS}
    return next((name for text, name in wordings.items() if text in lines and text not in script), None)


def _raised(facts: Facts) -> list[str]:
    kind = facts.exception_type
    return f"{kind}: {facts.exception_message or ''}".splitlines()[:_MOST_RAISED_LINES] if kind else []


def _runtime_failed(facts: Facts) -> bool:
    """The container never started, so the tool inside is not to blame."""
    if facts.runtime in DAEMON_RUNTIMES:
        return facts.exit_code == _DOCKERS_OWN_FAILURE
    return facts.runtime is not None and bool(re.search(APPTAINERS_ERROR, facts.stderr or ""))


def _program_in(text: str, observed: str | None) -> str:
    stages = command_line.stages(["sh", "-c", text])
    return stages[0][0] if stages else observed or text.split()[0]
