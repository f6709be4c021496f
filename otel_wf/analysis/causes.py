"""From a failed span's facts to its cause. A cause is one rule; the first that fits wins."""

from __future__ import annotations

import re
from dataclasses import replace

from otel_wf.analysis.diagnosis import (
    Diagnosis,
    Rule,
    last_line,
    memory_advice,
    memory_evidence,
    own_lines,
    who,
)
from otel_wf.analysis.scheduler_causes import SCHEDULER_RULES
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.conventions import spans as kinds
from otel_wf.recording.span import Span
from otel_wf.text import one_line
from otel_wf.units import format_duration

_ALLOCATION_ERROR = r"bad_alloc|java\.lang\.OutOfMemoryError|MemoryError(?::|$)"
# These also stand in warnings and usage texts, so they count only as a program's last words.
_ALLOCATION_WORDS = (
    r"(?i)cannot allocate (?:memory|vector)|out of memory|memory exhausted|failed to allocate"
    r"|memory allocation (?:of \d+ bytes )?failed|(?:m|c|re)alloc(?:\(\))?:? failed"
)
_BROKEN_PIPE = (
    "A stage got SIGPIPE because a later one, such as head, stopped reading. That is mostly harmless, but "
    "pipefail makes it a failure."
)
_DISK_FULL = r"No space left on device|[Dd]isk quota exceeded"
_NEAR_THE_REQUEST = 0.9
_TORN_DOWN = "error jobStoreID has been removed"  # How Toil stops a healthy service when another job fails.


def diagnosed(span: Span, rules: tuple[Rule, ...] | None = None) -> Span:
    """The span with a cause, its evidence and advice. Unchanged if none of ``rules`` fits."""
    found = next(filter(None, (rule(span) for rule in rules or RULES)), None)
    if found is None:
        return span
    facts = {
        attr.CAUSE: found.cause,
        attr.EVIDENCE: [line for line in found.evidence if line],
        attr.ADVICE: found.advice,
        attr.SECONDARY: found.secondary or None,
    }
    # The status goes on the wire even without text, so it holds none of the user's.
    details = (span.text(attr.FAILED_PROGRAM), span.text(attr.SIGNAL) or span.text(attr.EXCEPTION_TYPE))
    status = " ".join(filter(None, (found.cause + (":" if any(details) else ""), *details)))
    return replace(span.with_attributes(facts), error=status)


def _said(span: Span, pattern: str, *, last: int = 0) -> str | None:
    """The latest line of stderr or the exception that matches and is no warning, among the ``last`` few."""
    kind = span.text(attr.EXCEPTION_TYPE)
    raised = f"{kind}: {span.text(attr.EXCEPTION_MESSAGE) or ''}".splitlines() if kind else []
    lines = [*own_lines(span), *raised][-last:]
    fitting = (
        line for line in reversed(lines) if re.search(pattern, line) and not re.search(r"(?i)\bwarn", line)
    )
    return next((f"It said: {one_line(line)}" for line in fitting), None)


def _died(span: Span) -> str | None:
    signal, code = span.text(attr.SIGNAL), span.integer(attr.EXIT_CODE)
    reported = "" if code is None else f", reported as exit status {code}"
    return signal and f"{who(span)} died of {signal}{reported}."


def _vanished(span: Span) -> str | None:
    if span.text(attr.JOB_EXIT_REASON) != kinds.VANISHED:
        return None
    return "Its process is gone without a last record, as after SIGKILL or the loss of its node."


def _workflow_error(span: Span) -> Diagnosis | None:
    if span.type != kinds.RUN:
        return None
    evidence = ["The workflow's own program failed, outside any job.", raised_in(span)]
    return Diagnosis(causes.WORKFLOW_ERROR, evidence, "Read the end of its output.")


def _torn_down(span: Span) -> Diagnosis | None:
    if _TORN_DOWN not in (span.text(attr.EXCEPTION_MESSAGE) or ""):
        return None
    return Diagnosis(causes.CANCELLED, ["Toil stopped this service because another job failed."], "", True)


def _time_limit(span: Span) -> Diagnosis | None:
    limit_s = span.number(attr.TOOL_TIME_LIMIT)
    if limit_s is None:
        return None
    evidence = [f"{who(span)} was stopped at its time limit of {format_duration(limit_s)}."]
    return Diagnosis(
        causes.TIME_LIMIT, evidence, "Raise the limit (in CWL, ToolTimeLimit), or split the input."
    )


def _missing_output(span: Span) -> Diagnosis | None:
    complaint = span.text(attr.MISSING_OUTPUT)
    if complaint is None:
        return None
    made = ", ".join(span.texts(attr.OUTPUTS_MADE)) or "nothing"
    evidence = [f"{who(span)} succeeded, but: {one_line(complaint, 400)}", f"It made: {made}"]
    return Diagnosis(causes.MISSING_OUTPUT, evidence, "Compare the declared output with what was made.")


def _disk_full(span: Span) -> Diagnosis | None:
    said = _said(span, _DISK_FULL)
    if said is None:
        return None
    where = span.text(attr.FILE_SYSTEM)
    evidence = [said, where and f"The fullest file system that it used: {where}"]
    return Diagnosis(
        causes.DISK_FULL,
        evidence,
        "Free space there, ask for more disk, or work elsewhere (in Toil, --workDir).",
    )


def _not_found(span: Span) -> Diagnosis | None:
    message, program = span.text(attr.EXCEPTION_MESSAGE) or "", span.text(attr.FAILED_PROGRAM)
    at_spawn = span.text(attr.EXCEPTION_TYPE) == "FileNotFoundError" and program and program in message
    if not at_spawn and span.integer(attr.EXIT_CODE) != 127:
        return None
    if library := _said(span, "error while loading shared libraries"):
        return Diagnosis(
            causes.COMMAND_NOT_FOUND, [library], "Load the module that has it, or set LD_LIBRARY_PATH."
        )
    said = _said(span, "not found|No such file")
    if said is None and span.text(attr.STDERR_TAIL):
        return None  # A program may exit 127 for reasons of its own.
    path, image = span.text(attr.SEARCH_PATH), span.text(attr.CONTAINER_IMAGE)
    where = f"in the image {image}" if image else f"on {span.text(attr.HOST)}"
    evidence = [f"{who(span)} was not found {where}.", said, path and f"PATH={path}"]
    return Diagnosis(causes.COMMAND_NOT_FOUND, evidence, "Install it there, or add its folder to PATH.")


def _illegal_instruction(span: Span) -> Diagnosis | None:
    if span.text(attr.SIGNAL) != "SIGILL":
        return None
    cpu = f"The CPU of {span.text(attr.HOST)} is {span.text(attr.HOST_CPU) or 'unknown'}."
    advice = "Use a build made for this CPU (not -march=native), or send the step to newer nodes."
    return Diagnosis(causes.ILLEGAL_INSTRUCTION, [_died(span), cpu], advice)


def _out_of_memory(span: Span) -> Diagnosis | None:
    sign = _said(span, _ALLOCATION_ERROR)
    if span.text(attr.SIGNAL) in (None, "SIGABRT", "SIGKILL"):  # A segfault after such words is still a bug.
        sign = sign or _said(span, _ALLOCATION_WORDS, last=2)
    if span.text(attr.SIGNAL) == "SIGKILL" or _vanished(span):
        peak, request = span.integer(attr.RSS_PEAK) or 0, span.integer(attr.REQUEST_MEMORY)
        if kills := span.integer(attr.OOM_KILLS):
            sign = f"The job's cgroup counted {kills} out-of-memory kill(s)."
        elif request and peak >= _NEAR_THE_REQUEST * request:
            sign = "It was killed with its memory at or above the request."
    if sign is None:
        return None
    return Diagnosis(causes.OUT_OF_MEMORY, [_died(span), sign, memory_evidence(span)], memory_advice(span))


def _crash(span: Span) -> Diagnosis | None:
    if span.text(attr.SIGNAL) not in causes.CRASH_SIGNALS:
        return None
    advice = "Replay it under gdb to see where, and pack it for the tool's author."
    if span.type != kinds.SUBPROCESS:
        advice = "The job's own process crashed, most likely in a compiled module. Run the job again alone."
    return Diagnosis(causes.CRASH, [_died(span), last_line(span)], advice)


def _service_failed(span: Span) -> Diagnosis | None:
    if not span.flag(attr.IS_SERVICE):
        return None
    never_ready = span.attributes.get(attr.SERVICE_READY) is False
    if not never_ready and attr.CLOSED_BY in span.attributes:
        return None  # It was serving when the run was stopped or its worker killed.
    evidence = [
        f"The service {'never became ready' if never_ready else 'failed'}.",
        raised_in(span),
        _died(span),
    ]
    return Diagnosis(
        causes.SERVICE_FAILED, evidence, "Look at its start() and check(); its clients cannot run."
    )


def _stopped_with_the_run(span: Span) -> Diagnosis | None:
    reason = span.text(attr.JOB_EXIT_REASON)
    if span.text(attr.EXCEPTION_TYPE) == "KeyboardInterrupt":
        reason = kinds.RUN_STOPPED
    if reason not in (kinds.RUN_STOPPED, kinds.LEADER_DIED):
        return None
    how = "The run was stopped" if reason == kinds.RUN_STOPPED else "The leader died"
    return Diagnosis(
        causes.CANCELLED, [f"{how} before this job had finished."], "Run it again (in Toil, with --restart)."
    )


def _killed(span: Span) -> Diagnosis | None:
    if span.text(attr.SIGNAL) in (None, "SIGPIPE") and not _vanished(span):
        return None
    evidence = [
        _died(span) or _vanished(span),
        "Nothing shows that memory was the reason.",
        memory_evidence(span),
    ]
    return Diagnosis(
        causes.KILLED, evidence, "See the node's and the scheduler's logs for who sent the signal."
    )


def _exit_status(span: Span) -> Diagnosis | None:
    code = span.integer(attr.EXIT_CODE)
    if code is None and span.text(attr.SIGNAL) is None:
        return None
    counts = ", which its definition counts as a failure" if code == 0 else ""
    evidence = [_died(span) or f"{who(span)} exited with status {code}{counts}.", last_line(span)]
    advice = _BROKEN_PIPE if span.text(attr.SIGNAL) == "SIGPIPE" else "Read its stderr, or replay it."
    return Diagnosis(causes.EXIT_STATUS, evidence, advice)


def raised_in(span: Span) -> str | None:
    kind = span.text(attr.EXCEPTION_TYPE)
    return kind and one_line(f"{kind}: {span.text(attr.EXCEPTION_MESSAGE) or ''}", 400)


def _exception(span: Span) -> Diagnosis | None:
    raised = raised_in(span)
    if raised is None:
        return None
    places = re.findall(r'File "(.+)", line (\d+), in (.+)', span.text(attr.EXCEPTION_STACKTRACE) or "")
    where = "Raised at {}:{}, in {}.".format(*places[-1]) if places else None
    message = span.text(attr.EXCEPTION_MESSAGE) or ""
    # A long message may bury the error that matters, as one about a CWL expression does.
    buried = [line for line in re.findall(r"\b\w+Error: .*", message) if one_line(line) not in raised]
    advice = _BROKEN_PIPE if "exit status 141" in message else "Run the job again under a debugger."
    if span.type == kinds.SUBPROCESS:
        advice = "The command could not be started. Check its folder, its permissions and its image."
    return Diagnosis(causes.EXCEPTION, [raised, one_line(buried[-1]) if buried else None, where], advice)


def _unknown(span: Span) -> Diagnosis:
    code = span.integer(attr.JOB_EXIT_CODE)
    evidence = ["The worker recorded no reason." + ("" if code is None else f" Its exit status was {code}.")]
    return Diagnosis(
        causes.UNKNOWN, evidence, "Read the worker's log (in Toil, --cleanWorkDir=never keeps it)."
    )


# These use what only the leader knows, so it applies them to spans that a worker has diagnosed already.
LEADER_RULES: tuple[Rule, ...] = (_torn_down, *SCHEDULER_RULES)
RULES: tuple[Rule, ...] = (
    _workflow_error,
    *LEADER_RULES,
    _time_limit,
    _missing_output,
    _disk_full,
    _not_found,
    _illegal_instruction,
    _out_of_memory,
    _crash,
    _service_failed,
    _stopped_with_the_run,
    _killed,
    _exit_status,
    _exception,
    _unknown,
)
