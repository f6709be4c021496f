"""Runs a replay's script, and gathers how it ended and what it said."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from otel_wf.base.quiet_files import TAIL_BYTES, file_tail, tail_text
from otel_wf.diagnosis.culprit import culprit_of
from otel_wf.diagnosis.exit_status import NOT_RUNNABLE, relayed_signal, shell_status
from otel_wf.diagnosis.facts import Facts
from otel_wf.replay.plan import ReplayPlan
from otel_wf.replay.protection import REFUSED_FILE, REFUSED_STATUS, UNPROTECTED
from otel_wf.replay.script import CALLER_VARIABLE, COMMAND_STARTS, COMPARING
from otel_wf.replay.stage_statuses import StageEnd, first_to_fail, until_failure_of, without_reports
from otel_wf.shell import command_line

_WRITE_REFUSED = ("Read-only file system", "Permission denied", "otel-wf-replay-needs--unprotected")
_REPORT_CHARACTERS = 5000  # The script prints the end of the command's log after the shell's report.


class Frame(NamedTuple):
    """One call of a backtrace. It has none of the arguments, which may be anyone's data."""

    function: str | None  # None in a program without symbols.
    file: str  # The name of the program or library.
    offset: int  # In that file's memory, so the same in every run.
    line: str | None  # As source.c:16.


class ReplayEnd(NamedTuple):
    """How a replayed command ended."""

    status: int
    signal: str | None
    program: str | None = None  # The one that got the signal, where a debugger saw it.
    refused_write: bool = False
    was_run: bool = True
    first_to_fail: StageEnd | None = None
    stderr: str | None = None  # Its end. None under a debugger, which keeps the terminal.
    other_output: Sequence[str] = ()  # The ends of its stdout and logs, which the run's record may include.
    stderr_until_failure: str = ""  # What was said before ``first_to_fail`` ended.
    backtrace: Sequence[Frame] = ()  # Where a debugger saw the signal.


@contextmanager
def interrupts_left_to_child() -> Iterator[None]:
    """Ignore Ctrl-C here, since it reaches the child too, and gdb and shells have their own use for it."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def hand_over(argv: Sequence[str | Path]) -> int:
    """Give the terminal to a program, and return its status as a shell would."""
    with interrupts_left_to_child():
        return shell_status(subprocess.call(argv))


def run_script(script: Path, options: Sequence[str], plan: ReplayPlan, root: str) -> ReplayEnd:
    """Run a script of the replay whose mirror is ``root``, and pass its output on as it comes."""
    incident, launch = plan.incident, plan.incident.launches[-1]
    (refusal := script.with_name(REFUSED_FILE)).unlink(missing_ok=True)
    may_be_merged = launch.stdout.kind == "inherit" or launch.stderr.kind == "stdout"
    with (
        interrupts_left_to_child(),
        subprocess.Popen(
            ["/bin/sh", str(script), *options],
            env={**os.environ, CALLER_VARIABLE: COMPARING},
            stdout=subprocess.PIPE if may_be_merged else None,
            stderr=subprocess.PIPE,
            bufsize=0,
        ) as shell,
        ThreadPoolExecutor(1) as beside,
    ):
        stdout = beside.submit(_relay, shell.stdout, sys.stdout.fileno(), b"")
        said = _relay(shell.stderr, sys.stderr.fileno(), COMMAND_STARTS.encode())
    status = shell_status(shell.returncode)
    words = launch.container.command if launch.container else launch.argv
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
    was_run = not (status == REFUSED_STATUS and refusal.exists())
    others = [stdout.result(), *(tail_text(file_tail(root + path) or b"") for path in plan.logs)]
    stage = first_to_fail(said)
    before = until_failure_of(stage, said) if stage else ""
    return ReplayEnd(status, name, None, refused, was_run, stage, without_reports(said), others, before)


def _relay(source: IO[bytes] | None, descriptor: int, start: bytes) -> str:
    """Copy a stream to a descriptor, and return its end. What precedes the mark ``start`` is not returned."""
    tail = b""
    if source is not None:
        with source, suppress(BrokenPipeError), open(descriptor, "wb", closefd=False) as target:
            while block := source.read(65536):
                tail = (tail + block)[-TAIL_BYTES:]
                if start and start in block:
                    before, _, after = block.partition(start)
                    block, tail, start = before + after, after[-TAIL_BYTES:], b""
                target.write(block)
                target.flush()
    return tail_text(tail)
