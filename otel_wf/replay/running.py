"""Runs a replay's script, and gathers how it ended and what it said."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from otel_wf.base.quiet_files import TAIL_BYTES, file_tail, tail_text
from otel_wf.diagnosis.culprit import culprit_of
from otel_wf.diagnosis.exit_status import NOT_RUNNABLE, relayed_signal, shell_status
from otel_wf.diagnosis.facts import Facts
from otel_wf.replay import script
from otel_wf.replay.layout import Layout
from otel_wf.replay.stage_statuses import StageEnd, first_to_fail, without_reports
from otel_wf.shell import command_line
from otel_wf.shell.launch import Launch

STDERR, STDOUT = "stderr", "stdout"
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
    # The ends of its STDERR and STDOUT, and of its logs by their paths. A debugger keeps the two streams.
    said: Mapping[str, str] = {}
    backtrace: Sequence[Frame] = ()  # Where a debugger saw the signal.


@contextmanager
def _interrupts_left_to_child() -> Iterator[None]:
    """Ignore Ctrl-C here, since it reaches the child too, and gdb and shells have their own use for it."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def hand_over(argv: Sequence[str]) -> int:
    """Give the terminal to a program, and return its status as a shell would."""
    with _interrupts_left_to_child():
        return shell_status(subprocess.call(argv))


def run_script(command: Sequence[str], layout: Layout) -> ReplayEnd:
    """Run the command that ``Layout.write_protected`` gave, and pass its output on as it comes."""
    incident, launch = layout.plan.incident, layout.plan.incident.launches[-1]
    may_be_merged = launch.stdout.kind == "inherit" or launch.stderr.kind == "stdout"
    with (
        _interrupts_left_to_child(),
        subprocess.Popen(
            command,
            env={**os.environ, script.CALLER_VARIABLE: script.COMPARING},
            stdout=subprocess.PIPE if may_be_merged else None,
            stderr=subprocess.PIPE,
            bufsize=0,
        ) as shell,
        ThreadPoolExecutor(1) as beside,
    ):
        stdout = beside.submit(_relay, shell.stdout, sys.stdout.fileno(), b"")
        said = _relay(shell.stderr, sys.stderr.fileno(), script.COMMAND_STARTS.encode())
    status = shell_status(shell.returncode)
    # The script's own shell gives 128+N for a signal too, but then also names it.
    relayed = relayed_signal(status)
    is_named = relayed and str(signal.strsignal(signal.Signals[relayed])) in said[-_REPORT_CHARACTERS:]
    is_new = incident.exit_status != status and command_line.runs_others(launch.argv)
    relays = bool(relayed and (is_named or is_new or incident.signal))
    name = culprit_of(Facts(arguments=launch.words, exit_code=status, stderr=said, relays_signals=relays))[1]
    refusals = (words for words in _WRITE_REFUSED if words not in (incident.stderr_tail or ""))
    is_as_in_the_run = status in (incident.exit_status, NOT_RUNNABLE if incident.start_error else None)
    refused = not layout.unprotected and any(
        words in said for words in refusals if words != "Permission denied" or not is_as_in_the_run
    )
    was_run = not (status == script.REFUSED_STATUS and (layout.folder / script.REFUSED_FILE).exists())
    streams = {STDERR: without_reports(said), STDOUT: stdout.result(), **logs_in(layout)}
    return ReplayEnd(status, name, None, refused, was_run, first_to_fail(said), streams)


def logs_in(layout: Layout) -> dict[str, str]:
    """Read the end of each file to which the replayed command has sent its stderr."""
    paths = filter(None, (script.stderr_file(layout.plan.incident), *layout.plan.logs))
    return {path: tail_text(file_tail(layout.root + path) or b"") for path in paths}


def ask(layout: Layout, launch: Launch, words: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Run a command of our own in a launch's folder and environment, protected as the replay is."""
    command = layout.write_protected("ask.sh", script.lines_within(launch, words))
    return subprocess.run(command, input="", capture_output=True, text=True, errors="replace")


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
