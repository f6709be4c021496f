"""A task's step, and an R error's call, from what R has said of them."""

import re
import zlib
from collections.abc import Mapping

from otel_wf.conventions import attributes as attr
from otel_wf.conventions.journal_only import PLACE
from otel_wf.recording.span import Value, known

R_INTERRUPT, R_ERROR = "R interrupt", {attr.EXCEPTION_TYPE: "R error"}
_NOT_A_STEP = {"function", "if", "for", "while", "repeat", "local", "c", "list", "eval", "with", "tryCatch"}
_MADE_UP = r"unnamed_task_\w+|[0-9a-f]{16,}(?:_\d+)?"
_CREWS_FRAME = "eval(expr = command, envir = envir)\n"
_HANDLER = r"(?m)^(?:\.handleSimpleError\(|h\(simpleError|signal_abort\(|\(function \(condition\))"
_RAISES = r"(?:\w+::)?(?:stop|abort|cli_abort)\("


def step_of(name: str, code: str) -> str:
    """Name a step by its function, its task's name without a number, or a checksum of its code."""
    called = re.fullmatch(r"(?:[\w.]+:::?)?([A-Za-z.][\w.]*)\(.*", code.strip(), re.DOTALL)
    if called and called[1] not in _NOT_A_STEP:
        return called[1]
    if re.fullmatch(_MADE_UP, name):
        return f"task-{zlib.crc32(code.encode()) & 0xFFFF:04x}"
    return re.sub(r"[\s_.-]*\d+$", "", name) or "task"


def error_facts(message: str, trace: str, timeout_s: float | None) -> Mapping[str, Value]:
    """Describe an R error. ``trace`` is R's calls, from the worker's first to the error's handler."""
    if not message and not trace:
        # crew interrupts a task at its timeout, and when it is cancelled. The leader knows which.
        return known({attr.EXCEPTION_TYPE: R_INTERRUPT, attr.TOOL_TIME_LIMIT: timeout_s})
    own = trace.rpartition(_CREWS_FRAME)[2]
    frames, *handlers = re.split(_HANDLER, own, maxsplit=1)
    calls = [line for line in frames.splitlines() if line[:1].strip() and not re.match(_RAISES, line)]
    named = re.search(r"base::quote\((.*)\)\)$", "".join(handlers), re.MULTILINE)
    call = named[1] if named and not named[1].startswith(("eval(", "NULL")) else (calls or [""])[-1]
    texts = {attr.EXCEPTION_MESSAGE: message, attr.EXCEPTION_STACKTRACE: frames, PLACE: call[:300]}
    return R_ERROR | {name: text for name, text in texts.items() if text}
