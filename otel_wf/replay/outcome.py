"""Runs a replay's script, and compares how it ends with how the run's command did."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.quiet_files import TAIL_BYTES
from otel_wf.base.text import one_line
from otel_wf.conventions import causes
from otel_wf.diagnosis.culprit import culprit_of
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE, relayed_signal, shell_status
from otel_wf.diagnosis.facts import Facts
from otel_wf.incidents.manifest import Incident
from otel_wf.replay.protection import REFUSAL, REFUSED_STATUS, UNPROTECTED
from otel_wf.replay.script import NO_VERDICT
from otel_wf.replay.stage_statuses import StageEnd, first_to_fail
from otel_wf.shell import command_line

_WRITE_REFUSED = ("Read-only file system", "Permission denied", "otel-wf-replay-needs--unprotected")
_MISSES_A_FILE = r"(?im)^.{0,300}(?:no such file|does not exist|no \w+ found|(?:cannot|unable to) open).*"
_NOT_STARTED = (NOT_RUNNABLE, NOT_FOUND)
_REPORT_CHARACTERS = 5000  # The script prints the end of the command's log after the shell's report.
_LIMITS = (causes.OUT_OF_MEMORY, causes.KILLED, causes.TIME_LIMIT, causes.DISK_FULL)


class Outcome(NamedTuple):
    status: int
    signal: str | None
    program: str | None = None  # Where a debugger saw which one got the signal.
    refused_write: bool = False
    was_run: bool = True
    new_complaint: str | None = None  # Of a missing file, which the run did not miss.
    first_to_fail: StageEnd | None = None


@contextmanager
def interrupts_left_to_child() -> Iterator[None]:
    """Ctrl-C reaches the child too, and gdb and shells have their own use for it."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def hand_over(argv: Sequence[str | Path]) -> int:
    with interrupts_left_to_child():
        return shell_status(subprocess.call(argv))


def run_script(script: Path, options: Sequence[str], incident: Incident) -> Outcome:
    argv, environment = ["/bin/sh", str(script), *options], {**os.environ, NO_VERDICT: "1"}
    tail = b""
    with (
        interrupts_left_to_child(),
        subprocess.Popen(argv, env=environment, stderr=subprocess.PIPE, bufsize=0) as shell,
    ):
        while shell.stderr and (block := shell.stderr.read(65536)):
            sys.stderr.buffer.write(block)
            sys.stderr.buffer.flush()
            tail = (tail + block)[-TAIL_BYTES:]
    status, launch = shell_status(shell.returncode), incident.launches[-1]
    words = launch.container.command if launch.container else launch.argv
    said = tail.decode(errors="replace")
    # The script's own shell gives 128+N for a signal too, but then also names it.
    relayed = relayed_signal(status)
    is_named = (
        relayed is not None and str(signal.strsignal(signal.Signals[relayed])) in said[-_REPORT_CHARACTERS:]
    )
    is_new = incident.exit_status != status and command_line.runs_others(launch.argv)
    relays = relayed is not None and (is_named or is_new or incident.signal is not None)
    name = culprit_of(Facts(arguments=words, exit_code=status, stderr=said, relays_signals=relays))[1]
    refusals = (words for words in _WRITE_REFUSED if words not in (incident.stderr_tail or ""))
    is_as_in_the_run = status in (incident.exit_status, NOT_RUNNABLE if incident.start_error else None)
    refused = UNPROTECTED not in options and any(
        words in said for words in refusals if words != "Permission denied" or not is_as_in_the_run
    )
    was_run = not (status == REFUSED_STATUS and REFUSAL.encode() in tail)
    has_missed = incident.stderr_tail is None or re.search(_MISSES_A_FILE, incident.stderr_tail)
    missed = None if has_missed else re.search(_MISSES_A_FILE, said)
    return Outcome(status, name, None, refused, was_run, missed[0] if missed else None, first_to_fail(said))


def verdict(incident: Incident, outcome: Outcome, lacks: Sequence[str]) -> str:
    if not outcome.was_run:
        return "It was not run, to protect your files."
    if outcome.status == shell_status(-signal.SIGINT) and incident.signal != "SIGINT":
        return "It was interrupted."
    lacked = "; ".join([*lacks[:3], *([f"and {len(lacks) - 3:,} more"] if len(lacks) > 3 else [])])
    passed = outcome.status == 0 and not outcome.signal
    if outcome.refused_write and not outcome.signal:
        return (
            f"Inconclusive: exit {outcome.status}, probably since a write outside the replay's folder was "
            "refused. --unprotected lets it write there, over the real files."
        )
    if outcome.new_complaint and not (passed or outcome.signal or incident.start_error):
        return f"Inconclusive: it misses a file that the run had ({one_line(outcome.new_complaint)})."
    if lacks and passed:
        return f"Inconclusive: it exited 0, but the replay lacked {lacked}."
    sentences = [_compared(incident, outcome), f"The replay lacked {lacked}." if lacks else ""]
    if stage := outcome.first_to_fail:
        how = relayed_signal(stage.status) or f"exit {stage.status}"
        sentences.insert(1, f"The stage that failed first is {stage.program} ({how}).")
    return " ".join(filter(None, sentences))


def _compared(incident: Incident, outcome: Outcome) -> str:
    if (cwd := incident.launches[-1].cwd) in incident.absent_folders:
        return f"The same failure as in the run: it cannot start, as its working folder {cwd} did not exist."
    now = outcome.signal or f"exit {outcome.status}"
    now += f" in {outcome.program}" if outcome.program else ""
    status = NOT_FOUND if incident.cause == causes.COMMAND_NOT_FOUND else incident.exit_status
    then = incident.signal or (incident.cause if status is None else f"exit {status}")
    if incident.start_error and incident.cause != causes.COMMAND_NOT_FOUND:
        if outcome.status in _NOT_STARTED:
            return f"The same failure as in the run: it cannot start ({incident.start_error})."
        return f"In the run it could not start ({incident.start_error}). Here a shell started it: {now}."
    limits = " A replay has none of the job's limits." if incident.cause in _LIMITS else ""
    if incident.cause == causes.MISSING_OUTPUT and outcome.status == status:
        return f"It ended as in the run ({now}), where an output was then missing. See what it made."
    if incident.exit_status == 0 and incident.signal and outcome.status == 0:
        stage = outcome.first_to_fail
        is_again = (outcome.signal or (stage and relayed_signal(stage.status))) == incident.signal
        return (
            f"The same hidden failure as in the run: {then}."
            if is_again
            else f"No stage was seen to fail; the run had {then}."
        )
    if outcome.status == 0 and not outcome.signal:
        return f"It did not fail this time; the run had {then}.{limits}"
    if outcome.signal == incident.signal and (outcome.signal or outcome.status == status):
        return f"The same failure as in the run: {now}."
    if outcome.program and not incident.signal:
        return f"The run showed only {then}; the debugger found {now}."
    return f"A different failure: {now}, where the run had {then}.{limits}"
