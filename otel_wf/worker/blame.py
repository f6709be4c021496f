"""Decides which failed command, if any, a task's exception is about."""

import dis
import os
import re
import subprocess
from collections.abc import Sequence
from types import FrameType, TracebackType

from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.culprit import with_culprit
from otel_wf.diagnosis.facts import Facts
from otel_wf.worker.command import Command
from otel_wf.worker.exceptions import chain_of

_GIVES_A_STATUS = ("returncode", "wait", "poll", "call", "system", "WEXITSTATUS")
# A job raises these for its own bugs, also while it deals with a command's failure.
_OWN_FAULTS = (ArithmeticError, AttributeError, ImportError, LookupError, NameError, TypeError, ValueError)


def blamed(error: BaseException, failed: Sequence[Command], last_success: Command | None) -> Command | None:
    """``failed`` is in the order of ending."""
    is_own_bug = isinstance(error, _OWN_FAULTS) and not error.__cause__ and not _is_raised_by_hand(error)
    errors = [error] if is_own_bug else list(chain_of(error))
    for command in reversed(failed):
        if command.tool is not None or any(_is_about(each, command) for each in errors):
            return _first_of_its_pipe(command, failed)
    failed = [command for command in failed if not command.lost_its_reader]
    if not failed:
        return None
    last = failed[-1]
    if last_success is not None and last_success.span.start_ns > (last.span.end_ns or 0):
        return None  # The job went on after it.
    # Of the stages of one pipe, a crash explains the others' failures.
    together = [c for c in failed if (c.span.end_ns or 0) >= last.span.start_ns]
    if crashed := [command for command in together if attr.INCIDENT_ID in command.span.attributes]:
        return crashed[0]
    last = next(filter(complained, reversed(together)), last)
    facts = with_culprit(Facts.of(last.span.attributes))
    program, said, code = facts.program or last.span.name, str(error), abs(last.returncode or 0)
    if any(isinstance(each, subprocess.SubprocessError) for each in errors):
        return last if program in said else None  # It names a command, and a wrapper may have reworded it.
    named = re.search(rf"(?<![\w.]){re.escape(program)}(?!\w)|(?i:exit|code|status)\D{{0,12}}{code}\b", said)
    is_about = (
        named
        or any(line in said for line in facts.said)
        or _follows_a_status_check(error.__traceback__, last)
    )
    return _first_of_its_pipe(last, failed) if is_about else None


def complained(command: Command) -> bool:
    """A silent status 1 is how grep, diff and test say "no"."""
    return not command.lost_its_reader and (command.returncode != 1 or bool(command.stderr_text))


def _first_of_its_pipe(command: Command, failed: Sequence[Command]) -> Command:
    """A stage that fails starves those after it, unless it only says that its reader has left."""
    earlier = (each for each in command.pipeline() if each in failed and complained(each))
    return next((each for each in earlier if "roken pipe" not in (each.stderr_text or "")), command)


def _is_about(error: BaseException, command: Command) -> bool:
    if isinstance(error, subprocess.CalledProcessError | subprocess.TimeoutExpired):
        given = error.cmd if isinstance(error.cmd, list | tuple) else [error.cmd]
        words = tuple(os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in given)
        same_status = getattr(error, "returncode", command.returncode) == command.returncode
        shown = command.task.worker.redactor.arguments(words)  # As a child process has passed them on.
        return same_status and command.argv[-len(words) :] in (words, tuple(shown))
    is_its_own = error is command.spawn_error or id(error) == command.interrupted_by
    return is_its_own or getattr(error, "exit_status", object()) == command.returncode


def _follows_a_status_check(trace: TracebackType | None, command: Command) -> bool:
    """Whether the job raised it within a branch on a status, as under ``if done.returncode:``."""
    while trace is not None:
        code, at = trace.tb_frame.f_code, trace.tb_lasti
        lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
        steps = [step for step in dis.get_instructions(code) if step.offset < at]
        tests = [
            step for step in steps if "JUMP" in step.opname and "_IF_" in step.opname and step.argval > at
        ]
        names = (
            step.argval for step in steps if tests and lines.get(step.offset) == lines.get(tests[-1].offset)
        )
        is_last_frames = trace.tb_next is None or trace.tb_next.tb_next is None
        if is_last_frames and any(_is_status(name, trace.tb_frame, command) for name in names):
            return True
        trace = trace.tb_next
    return False


def _is_status(name: object, frame: FrameType, command: Command) -> bool:
    """Whether the name gives a status, or is a variable that holds this command's."""
    if not isinstance(name, str):
        return False
    value, code = frame.f_locals.get(name), command.returncode or 0
    held = value if isinstance(value, list | tuple) else [value]
    is_called_so = re.search(r"(?i)^r\w{0,2}$|ret|code|status|exit|result", name)
    return name in _GIVES_A_STATUS or bool(
        is_called_so and any(type(v) is int and v in (code, code << 8) for v in held)
    )


def _is_raised_by_hand(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace is not None and dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
