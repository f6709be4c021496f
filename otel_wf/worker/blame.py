"""Decides which failed command, if any, a task's exception is about."""

import dis
import os
import re
import subprocess
from collections.abc import Sequence
from types import FrameType, TracebackType

from otel_wf.redaction import Redactor
from otel_wf.worker.exceptions import chain_of
from otel_wf.worker.failed_command import FailedCommand

_GIVES_A_STATUS = ("returncode", "wait", "poll", "call", "system", "WEXITSTATUS")
# A job raises these for its own bugs, also while it deals with a command's failure.
_OWN_FAULTS = (ArithmeticError, AttributeError, ImportError, LookupError, NameError, TypeError, ValueError)


def blamed(
    error: BaseException, failed: Sequence[FailedCommand], last_success_ns: int, redactor: Redactor
) -> FailedCommand | None:
    """``failed`` is in the order of ending. The last one to pass began at ``last_success_ns``."""
    is_own_bug = isinstance(error, _OWN_FAULTS) and not error.__cause__ and not _is_raised_by_hand(error)
    errors = [error] if is_own_bug else list(chain_of(error))
    for command in reversed(failed):
        if command.tool is not None or any(_is_about(each, command, redactor) for each in errors):
            return _first_of_its_pipe(command, failed)
    failed = [command for command in failed if command.culprit.signal != "SIGPIPE"]
    if not failed or last_success_ns > (failed[-1].span.end_ns or 0):
        return None  # The job went on after it.
    last = failed[-1]
    # Of the stages of one pipe, a crash explains the others' failures.
    together = [c for c in failed if (c.span.end_ns or 0) >= last.span.start_ns]
    if crashed := [command for command in together if command.has_incident]:
        return crashed[0]
    last = next((command for command in reversed(together) if command.complained), last)
    program = names[0] if len(names := last.culprit.names) == 1 else last.span.name
    said, code = str(error), abs(last.returncode or 0)
    if any(isinstance(each, subprocess.SubprocessError) for each in errors):
        return last if program in said else None  # It names a command, and a wrapper may have reworded it.
    named = re.search(rf"(?<![\w.]){re.escape(program)}(?!\w)|(?i:exit|code|status)\D{{0,12}}{code}\b", said)
    is_quoted = any(line in said for line in last.said)
    is_about = named or is_quoted or _follows_a_status_check(error, last.returncode or 0)
    return _first_of_its_pipe(last, failed) if is_about else None


def _first_of_its_pipe(command: FailedCommand, failed: Sequence[FailedCommand]) -> FailedCommand:
    """A stage that fails starves those after it, unless it only says that its reader has left."""
    earlier = (each for key in command.piped_from for each in failed if each.span.span_id == key)
    return next((c for c in earlier if c.complained and "roken pipe" not in (c.stderr.text or "")), command)


def _is_about(error: BaseException, command: FailedCommand, redactor: Redactor) -> bool:
    if isinstance(error, subprocess.CalledProcessError | subprocess.TimeoutExpired):
        given = error.cmd if isinstance(error.cmd, list | tuple) else [error.cmd]
        words = tuple(os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in given)
        same_status = getattr(error, "returncode", command.returncode) == command.returncode
        shown = redactor.arguments(words)  # As a child process has passed them on.
        return same_status and command.launch.argv[-len(words) :] in (words, shown)
    if command.start_error and command.start_error[:2] == (type(error).__name__, str(error)):
        return True
    return id(error) == command.interrupted_by or getattr(error, "exit_status", "") == command.returncode


def _follows_a_status_check(error: BaseException, status: int) -> bool:
    """True if the job raised it within a branch on a status, as under ``if done.returncode:``."""
    for trace in _last_frames(error):
        code, at = trace.tb_frame.f_code, trace.tb_lasti
        lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
        steps = [step for step in dis.get_instructions(code) if step.offset < at]
        tests = [s.offset for s in steps if "JUMP" in s.opname and "_IF_" in s.opname and s.argval > at]
        names = (step.argval for step in steps if tests and lines.get(step.offset) == lines.get(tests[-1]))
        if any(_is_status(name, trace.tb_frame, status) for name in names if isinstance(name, str)):
            return True
    return False


def _is_status(name: str, frame: FrameType, code: int) -> bool:
    """True if the name gives a status, or is a variable that holds this one."""
    value = frame.f_locals.get(name)
    held = value if isinstance(value, list | tuple) else [value]
    is_called_so = re.search(r"(?i)^r\w{0,2}$|ret|code|status|exit|result", name)
    is_held = any(type(each) is int and each in (code, code << 8) for each in held)
    return name in _GIVES_A_STATUS or bool(is_called_so and is_held)


def _is_raised_by_hand(error: BaseException) -> bool:
    last = _last_frames(error)[-1:]
    return any(dis.opname[each.tb_frame.f_code.co_code[each.tb_lasti]] == "RAISE_VARARGS" for each in last)


def _last_frames(error: BaseException) -> list[TracebackType]:
    traces = [error.__traceback__] if error.__traceback__ else []
    while traces and traces[-1].tb_next:
        traces = [traces[-1], traces[-1].tb_next]
    return traces
