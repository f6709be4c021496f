"""Decides which failed command, if any, a task's exception is about."""

import os
import re
import subprocess
from collections.abc import Sequence

from otel_wf.capture.command import Command
from otel_wf.capture.exceptions import chain_of
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.culprit import with_culprit
from otel_wf.diagnosis.facts import Facts

# A job raises these for its own bugs. Others are how wrappers report a tool's failure.
_OWN_FAULTS = (
    ArithmeticError, AttributeError, ImportError, LookupError, MemoryError, NameError, OSError, TypeError,
    ValueError, KeyboardInterrupt,
)  # fmt: skip


def blamed(error: BaseException, failed: Sequence[Command], last_success: Command | None) -> Command | None:
    """``failed`` is in the order of ending, and leaves out those that died of SIGPIPE."""
    errors = list(chain_of(error))
    for command in reversed(failed):
        if command.tool is not None or any(_is_about(each, command) for each in errors):
            return command
    if not failed:
        return None
    last = failed[-1]
    if last_success is not None and last_success.span.start_ns > (last.span.end_ns or 0):
        return None  # The job went on after it.
    # Of the stages of one pipe, a crash explains the others' failures.
    together = [c for c in failed if (c.span.end_ns or 0) >= last.span.start_ns]
    if crashed := [command for command in together if attr.INCIDENT_ID in command.span.attributes]:
        return crashed[0]
    program = with_culprit(Facts.of(last.span.attributes)).program or last.span.name
    said, code = str(error), abs(last.returncode or 0)
    named = re.search(rf"(?<!\w){re.escape(program)}(?!\w)|(?i:exit|code|status)\D{{0,12}}{code}\b", said)
    if any(isinstance(each, subprocess.SubprocessError) for each in errors):
        return last if program in said else None  # It names a command, and a wrapper may have reworded it.
    return last if named or (complained(last) and not isinstance(error, _OWN_FAULTS)) else None


def complained(command: Command) -> bool:
    """A silent status 1 is how grep, diff and test say "no"."""
    return command.returncode != 1 or bool(command.stderr_text)


def _is_about(error: BaseException, command: Command) -> bool:
    if isinstance(error, subprocess.CalledProcessError | subprocess.TimeoutExpired):
        given = error.cmd if isinstance(error.cmd, list | tuple) else [error.cmd]
        words = tuple(os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in given)
        same_status = getattr(error, "returncode", command.returncode) == command.returncode
        return same_status and words == command.argv[-len(words) :]
    return error is command.spawn_error or getattr(error, "exit_status", object()) == command.returncode
