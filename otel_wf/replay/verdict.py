"""Judges whether a replay failed as the run did. ``judge`` gives the value, and ``sentence`` the words."""

import os
import re
import signal
from enum import Enum
from typing import NamedTuple

from otel_wf.base.text import one_line, some
from otel_wf.conventions import causes
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE, relayed_signal, shell_status
from otel_wf.diagnosis.stderr import faults_in, own_lines
from otel_wf.incidents.manifest import Incident
from otel_wf.redaction import PLACEHOLDER, restore
from otel_wf.replay.layout import Layout
from otel_wf.replay.plan import LACKED_STDIN
from otel_wf.replay.running import STDERR, ReplayEnd
from otel_wf.replay.script import ending_of, secret_names

_MISSES_A_FILE = r"(?i)no such file|does not exist|no \w+ found|(?:cannot|unable to) open"
_LIMITS = (causes.OUT_OF_MEMORY, causes.KILLED, causes.TIME_LIMIT, causes.DISK_FULL)
_MOST_NAMED, _MOST_STATEMENTS = 3, 5
_NAME_END = r"(?<=(?P<after>\w[._-]))(?!\w*Error\b)(?P<end>\w{6,10})\b"
_VARYING = re.compile(
    rf"""[^\s'"]*(?:/|{PLACEHOLDER})[^\s'"]*"""  # A path, or a secret.
    r"|[\w.-]*(?i:te?mp[._-]|\.te?mp|\btmp)[\w.-]*"  # A temporary name.
    r"|(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})"  # A UUID, of which a part may have no digit.
    r"|\d+ ?(?:[mnµu]?s|[kKMGT]i?B?)\b"  # A number with a unit.
    r"|(?<![^\W_])(?:0x[\da-fA-F]+|(?=[a-f]*\d)[\da-f]{4,}|[a-f]{8,})(?![^\W_])"  # An address, or a hash.
    r"|(?<![^\W_])(?=[^\W_]*\d[A-Za-z])[^\W_]{6,}"  # An ID.
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M)\b"
    rf"|{_NAME_END}"
)


class Ground(Enum):
    """What the comparison found. Each has the result that it gives, and its sentence."""

    SAME = "same", "The same failure as in the run: {now}."
    SAME_HIDDEN = "same", "The same hidden failure as in the run: {then}."
    NO_FOLDER = (
        "same",
        "The same failure as in the run: it cannot start, as its working folder {cwd} did not exist.",
    )
    NOT_STARTED = "same", "The same failure as in the run: it cannot start ({run.start_error})."
    STARTED = (
        "different",
        "In the run it could not start ({run.start_error}). Here a shell started it: {now}.",
    )
    OTHER_ENDING = "different", "A different failure: {now}, where the run had {then}."
    OTHER_MESSAGE = "different", "A different failure: {now} as in the run, but with another message."
    PASSED = "passed", "It did not fail this time; the run had {then}."
    NO_STAGE_FAILED = "passed", "No stage was seen to fail; the run had {then}."
    PASSED_LACKING = "inconclusive", "Inconclusive: it exited 0, but the replay lacked {lacked}."
    OTHER_MESSAGE_LACKING = "inconclusive", "Inconclusive: {now} as in the run, but with another message."
    MISSES_A_FILE = "inconclusive", "Inconclusive: it misses a file that the run had, and ends with {now}."
    SAYS_MORE = (
        "inconclusive",
        "It ended as in the run ({now}), but with a message that the run's record lacks.",
    )
    RUN_UNHEARD = "inconclusive", "It ended as in the run ({now}). The run left no stderr to compare."
    REPLAY_UNHEARD = "inconclusive", "It ended as in the run ({now}). Under gdb, messages are not compared."
    OUTPUT_UNCHECKED = (
        "inconclusive",
        "It ended as in the run ({now}), where an output was then missing. See what it made.",
    )
    HIDDEN_UNSEEN = "inconclusive", "It exited 0, as in the run, which had {then}. That was not seen again."
    FOUND_BY_DEBUGGER = "inconclusive", "The run showed only {then}; the debugger found {now}."
    NOT_RUN = "inconclusive", "It was not run, to protect your files."
    INTERRUPTED = "inconclusive", "It was interrupted."
    WRITE_REFUSED = (
        "inconclusive",
        "Inconclusive: {now}, probably since a write outside the replay's folder was refused. "
        "--unprotected lets it write there, over the real files.",
    )


_MAY_BE_A_VARIABLE = (Ground.OTHER_MESSAGE_LACKING, Ground.OTHER_ENDING, Ground.PASSED)


class Verdict(NamedTuple):
    """How a replay compares with the run."""

    ground: Ground
    incident: Incident
    end: ReplayEnd
    only_in_run: list[str]  # The lines that state the run's fault, and that the replay did not say.
    only_in_replay: list[str]
    lacks: list[str]  # Inputs, and variables that the command or its messages name.
    unset: list[str]  # The run's other variables that the replay did not have.
    changed: list[str]  # Variables that are named, and had the caller's value or a new one.

    @property
    def result(self) -> str:
        """Give "same", "different", "passed" or "inconclusive"."""
        return self.ground.value[0]


def judge(layout: Layout, end: ReplayEnd) -> Verdict:
    """Compare a replay with the run."""
    plan, incident, environ = layout.plan, layout.plan.incident, os.environ
    then, now = incident.stderr_tail or "", end.said.get(STDERR, "")
    then_lines, now_lines = fault_lines(then, end.signal), fault_lines(now, end.signal)
    # The run's record may include its stdout and logs.
    only_in_run = [line for line in then_lines if not_said([restore(line, environ)], *end.said.values())]
    only_in_replay = not_said(now_lines, restore(then, environ))

    said = " ".join((*then_lines, *now_lines))
    named, recorded = plan.words | set(re.findall(r"\w+", said)), incident.launches[-1].environment
    unknown = secret_names(plan.launches)
    unset = [name for name in unknown if name not in environ]
    changed = [
        name
        for name, value in recorded.items()
        if (name in named or (name == "TMPDIR" and value and value in said))
        and name not in unset
        and (name in unknown or plan.launches[-1].environment.get(name, environ.get(name)) != value)
    ]
    lacks = [*layout.lacks, *(f"the variable {name}" for name in unset if name in named)]
    unset = [name for name in unset if name not in named]
    facts = Verdict(Ground.SAME, incident, end, only_in_run, only_in_replay, lacks, unset, changed)
    return facts._replace(ground=_ground(facts))


def fault_lines(stderr: str, signal_name: str | None = None) -> list[str]:
    """Return the last lines that state a fault, and the last line of all, which may do so in plain words."""
    faults = faults_in(stderr)
    # A signal cuts the output off anywhere, so the last line says nothing of it.
    last = [] if signal_name else [faults.after] if faults.statements else own_lines(stderr)[-1:]
    return list(filter(None, (*(each.text for each in faults.statements[-_MOST_STATEMENTS:]), *last)))


def not_said(lines: list[str], *texts: str) -> list[str]:
    """Return those of ``lines`` that none of the texts has, apart from what varies between runs."""
    heard = []
    for text in texts:
        faults = faults_in(text)
        heard += [*own_lines(text), *(each.text for each in (*faults.earlier, *faults.statements))]
    # An end with a capital or a digit is random. Its counterpart may have neither, by chance.
    ends = re.findall(_NAME_END, "\n".join((*lines, *heard)))
    random_ends = {(after, len(end)) for after, end in ends if re.search(r"[A-Z\d]", end)}

    def kept(match: re.Match[str]) -> str:
        is_word = match["end"] and (match["after"], len(match["end"])) not in random_ends
        return match[0] if is_word else " "

    def wording(line: str) -> tuple[str, ...]:
        return tuple(re.findall(r"[^\W\d_]+", _VARYING.sub(kept, line)))

    said = set(map(wording, heard))
    return [line for line in lines if wording(line) not in said]


def _ground(facts: Verdict) -> Ground:
    incident, end = facts.incident, facts.end
    passed = end.status == 0 and not end.signal
    if not end.was_run:
        return Ground.NOT_RUN
    if end.status == shell_status(-signal.SIGINT) and incident.signal != "SIGINT":
        return Ground.INTERRUPTED
    if end.refused_write and not end.signal:
        return Ground.WRITE_REFUSED
    if incident.launches[-1].cwd in incident.absent_folders and not passed:
        return Ground.NO_FOLDER
    if incident.start_error and end.status in (NOT_RUNNABLE, NOT_FOUND):
        return Ground.NOT_STARTED
    if incident.is_hidden and end.status == 0:
        return _ground_of_hidden(facts)
    if passed and facts.lacks:
        return Ground.PASSED_LACKING
    if incident.start_error and incident.cause != causes.COMMAND_NOT_FOUND:
        return Ground.STARTED
    if incident.cause == causes.MISSING_OUTPUT and end.status == incident.exit_status:
        return Ground.OUTPUT_UNCHECKED
    if passed:
        return Ground.PASSED
    run_missed, replay_missed = (
        re.search(_MISSES_A_FILE, "\n".join(lines)) for lines in (facts.only_in_run, facts.only_in_replay)
    )
    if replay_missed and facts.only_in_run and not (run_missed or end.signal):
        return Ground.MISSES_A_FILE
    if end.signal == incident.signal and (end.signal or end.status == incident.exit_status):
        return _ground_in_messages(facts)
    return Ground.FOUND_BY_DEBUGGER if end.program and not incident.signal else Ground.OTHER_ENDING


def _ground_of_hidden(facts: Verdict) -> Ground:
    """Judge a replay that passed, as the run's command did although a program in it had failed."""
    incident, stage = facts.incident, facts.end.first_to_fail
    if incident.signal and incident.signal == (facts.end.signal or (stage and relayed_signal(stage.status))):
        return Ground.SAME_HIDDEN
    if not incident.signal and not facts.only_in_run:
        is_same_stage = stage and stage.program in (each.name for each in incident.suspects)
        if is_same_stage or faults_in(incident.stderr_tail).statements:
            return Ground.SAME_HIDDEN
    if facts.lacks:
        return Ground.PASSED_LACKING
    is_gone = not stage and (incident.signal or facts.only_in_run)
    return Ground.NO_STAGE_FAILED if is_gone else Ground.HIDDEN_UNSEEN


def _ground_in_messages(facts: Verdict) -> Ground:
    """Judge a replay that ended as the run did. Where no message can be compared, a signal is enough."""
    heard_then, heard_now = facts.incident.stderr_tail, facts.end.said.get(STDERR)
    if facts.end.signal and (not heard_then or heard_now is None):
        return Ground.SAME
    if heard_then is None or heard_now is None:
        return Ground.RUN_UNHEARD if heard_then is None else Ground.REPLAY_UNHEARD
    if facts.only_in_run:
        is_fair = not (facts.lacks or facts.unset or facts.changed)
        return Ground.OTHER_MESSAGE if is_fair else Ground.OTHER_MESSAGE_LACKING
    return Ground.SAYS_MORE if facts.only_in_replay else Ground.SAME


def sentence(verdict: Verdict) -> str:
    """Put a verdict into words, with the messages that differ on lines of their own."""
    incident, end, ground = verdict.incident, verdict.end, verdict.ground
    now = (end.signal or f"exit {end.status}") + (f" in {end.program}" if end.program else "")
    lacks = [each for each in verdict.lacks if each != LACKED_STDIN or verdict.result != "same"]
    lacked, cwd = some(lacks, _MOST_NAMED, "; "), incident.launches[-1].cwd
    template: str = ground.value[1]
    parts = [template.format(now=now, then=ending_of(incident), lacked=lacked, cwd=cwd, run=incident)]
    if ground in (Ground.NOT_RUN, Ground.INTERRUPTED, Ground.WRITE_REFUSED):
        return parts[0]
    if stage := end.first_to_fail:
        how = relayed_signal(stage.status) or f"exit {stage.status}"
        parts.append(f"The stage that failed first is {stage.program} ({how}).")
    if lacks and ground is not Ground.PASSED_LACKING:
        parts.append(f"The replay lacked {lacked}.")
    if verdict.result == "same":
        return " ".join(parts)
    if verdict.changed:
        parts.append(f"It may have had another value of {some(verdict.changed, _MOST_NAMED)}.")
    if verdict.unset and not lacks and ground in _MAY_BE_A_VARIABLE:
        parts.append(f"The run also had {some(verdict.unset, _MOST_NAMED)} set.")
    if incident.cause in _LIMITS:
        parts.append("A replay has none of the job's limits.")
    differing = {"The run said:   ": verdict.only_in_run, "The replay said:": verdict.only_in_replay}
    are_compared = end.status != 0 and incident.stderr_tail is not None and STDERR in end.said
    quotes = [f"  {who} {one_line(lines[0], 300)}" for who, lines in differing.items() if lines]
    return "\n".join((" ".join(parts), *(quotes if are_compared else ())))
