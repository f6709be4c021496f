"""From a failed span's facts to its cause. A cause is one rule; the first that fits wins."""

import re
from collections.abc import Sequence

from otel_wf.base.engine import load
from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration
from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.culprit import with_culprit
from otel_wf.diagnosis.exit_status import NOT_FOUND, relayed_signal
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.phrases import (
    CauseRule,
    Diagnosis,
    Quote,
    memory_evidence,
    out_of_memory,
    out_of_time,
    quoted,
    quotes,
    who,
    with_user_paths,
)
from otel_wf.diagnosis.reasons import ALLOCATION_WORDS, MISSING_INPUT, MISSING_PROGRAM, reason_for
from otel_wf.diagnosis.scheduler_rules import SCHEDULER_RULES
from otel_wf.diagnosis.speakers import SHELLS_LINE
from otel_wf.diagnosis.stderr import faults_in, own_lines
from otel_wf.shell.command_line import program_name
from otel_wf.shell.suspects import suspects

_ALLOCATION_ERROR = r"bad_alloc|java\.lang\.OutOfMemoryError|MemoryError(?::|$)"
_BROKEN_PIPE = (
    "A stage got SIGPIPE because a later one, such as head, stopped reading. That is mostly harmless, but "
    "pipefail makes it a failure. Write `set +o pipefail` before that pipe."
)
_DISK_FULL = r"No space left on device|[Dd]isk quota exceeded"
_OUR_PREFIX = "otel-wf: "  # Our own warnings are about the recording's disk, not the job's.
_UNSEEN = "The job went on as if it had passed, so what it wrote is probably cut short."
_REMAKE = "Do not trust this task's outputs. Make them again, with pipefail on and this status checked."
_MADE_GOOD = "None is needed: otel-wf had reserved less than it declared, and has submitted it again."
_HAVE_REASONS = (
    *(causes.EXIT_STATUS, causes.EXCEPTION, causes.OUT_OF_MEMORY, causes.COMMAND_NOT_FOUND),
    *(causes.DISK_FULL, causes.WORKFLOW_ERROR, causes.SERVICE_FAILED),
)
_SAY_NO_MORE = (MISSING_INPUT, MISSING_PROGRAM)
_NEAR_THE_REQUEST = 0.9
_XARGS_LOST_ONE = 125


def diagnose(facts: Facts) -> Failure:
    facts = _with_limit(with_culprit(facts))
    failure = _failure(facts, _first(_RULES, facts) or _unknown(facts))
    is_open = failure.cause in _HAVE_REASONS and not (failure.reason or _by_leader(facts))
    found = reason_for(facts) if is_open else None
    # A program that is not there is reported in the same words as an input.
    if found and not (failure.cause == causes.COMMAND_NOT_FOUND and found.reason in _SAY_NO_MORE):
        request = failure.next_memory_bytes if found.asks_for_memory else None
        failure = failure._replace(reason=found.reason, advice=found.advice, next_memory_bytes=request)
        failure = failure.with_evidence(found.evidence)
    return failure.with_evidence(_UNSEEN)._replace(hidden=True, advice=_REMAKE) if facts.hidden else failure


def reconsidered(failure: Failure, facts: Facts) -> Failure:
    """Judge a failure that a worker saw again, knowing how its job ended. Nothing later changes a crash."""
    facts = _with_limit(facts._replace(own_cause=failure.cause))
    found = None if failure.is_crash else _by_leader(facts)
    return failure if found is None else _failure(facts, found)


def _with_limit(facts: Facts) -> Facts:
    return facts._replace(requested_memory_bytes=facts.reserved_memory_bytes or facts.requested_memory_bytes)


def _failure(facts: Facts, found: Diagnosis) -> Failure:
    return Failure(
        found.cause,
        tuple(str(line) for line in found.evidence if line),
        _MADE_GOOD if facts.outgrown else found.advice,
        facts.program,
        tuple(facts.candidates),
        facts.signal,
        facts.exit_code,
        facts.exception_type,
        found.secondary,
        reason=found.reason,
        next_memory_bytes=found.next_memory_bytes,
        wording=next((line.wording for line in found.evidence if isinstance(line, Quote)), ""),
    )


def _said(facts: Facts, pattern: str) -> str | None:
    """Quote the latest of the lines that state the fault and match the pattern."""
    fitting = (line for line in reversed(facts.said) if re.search(pattern, line))
    return next((quoted(facts, line) for line in fitting), None)


def _died(facts: Facts) -> str | None:
    signal, code = facts.signal, facts.exit_code
    is_relayed = relayed_signal(code) == signal or code == _XARGS_LOST_ONE
    reported = f", reported as exit status {code}" if is_relayed else ""
    return signal and f"{who(facts)} died of {signal}{reported}."


def _vanished(facts: Facts) -> str | None:
    if facts.job_exit_reason != kinds.VANISHED:
        return None
    return "Its process is gone without a last record, as after SIGKILL or the loss of its node."


def _workflow_error(facts: Facts) -> Diagnosis | None:
    if facts.kind != kinds.RUN:
        return None
    evidence = ["The workflow's own program failed, outside any job.", *_raised(facts)]
    found = Diagnosis(causes.WORKFLOW_ERROR, evidence, "Correct that error, and run it again.")
    return _engines_exception(facts) or found


def _time_limit(facts: Facts) -> Diagnosis | None:
    limit_s = facts.tool_time_limit_s
    if limit_s is None:
        return None
    what = who(facts) if facts.kind == kinds.SUBPROCESS else "The task"
    evidence = [f"{what} was stopped at its time limit of {format_duration(limit_s)}."]
    return out_of_time(facts, evidence, facts.engine.more_tool_time)


def _missing_output(facts: Facts) -> Diagnosis | None:
    complaint = facts.missing_output
    if complaint is None or facts.lost_stages:
        return None
    what = facts.program or ("The command" if facts.kind == kinds.SUBPROCESS else "The task")
    made = one_line(", ".join(facts.outputs_made or facts.files_new), 1200)
    whose = "It made" if facts.outputs_made else "New in its folder, from it or another program"
    evidence = [
        f"{what} succeeded, but: {with_user_paths(facts, complaint)}",
        f"{whose}: {made}" if made else "No new file was found where its outputs belong.",
        *(quotes(facts) if facts.kind == kinds.SUBPROCESS and facts.stderr else ()),
    ]
    advice = "Compare the declared output with what was made." if made else "Check where the command writes."
    if facts.kind == kinds.SUBPROCESS and facts.said:
        advice = f"It reported an error though it passed, so start with that. {advice}"
    return Diagnosis(causes.MISSING_OUTPUT, evidence, advice)


def _disk_full(facts: Facts) -> Diagnosis | None:
    said = _said(facts, _DISK_FULL)
    if said is None:
        return None
    where = facts.fullest_file_system
    evidence = [said, where and f"The fullest file system that it used: {where}"]
    return Diagnosis(causes.DISK_FULL, evidence, facts.engine.more_disk)


def _logged_by_the_engine(facts: Facts) -> Diagnosis | None:
    """The worker lived to give its engine a log, though its own records end early or never came."""
    if facts.engines_log is None or facts.signal or facts.exception_type:
        return None
    lines = [line for line in own_lines(facts.engines_log) if not line.startswith(_OUR_PREFIX)]
    source = (
        "This is from the engine's log. The worker's own records are missing, "
        "and with them the last command, its usage and its inputs."
    )
    if full := [line for line in lines if re.search(_DISK_FULL, line)]:
        return Diagnosis(causes.DISK_FULL, [quoted(facts, full[-1]), source], facts.engine.more_disk)
    if raised := [each.text for each in faults_in(facts.engines_log).statements if each.language == "python"]:
        evidence = [quoted(facts, raised[-1]), source]
        return Diagnosis(causes.EXCEPTION, evidence, "Read that log: `otel-wf logs`.")
    return None


def _not_found(facts: Facts) -> Diagnosis | None:
    message, program = facts.exception_message or "", facts.program
    if facts.program_fault and (facts.exit_code == NOT_FOUND or facts.exception_type == "FileNotFoundError"):
        return Diagnosis(causes.COMMAND_NOT_FOUND, [facts.program_fault, *quotes(facts)[:1]], "")
    at_spawn = facts.exception_type == "FileNotFoundError" and program and program in message
    by_the_shell = rf"{SHELLS_LINE}(?:\S*/)?{re.escape(program or '')}: (?:command )?not found$"
    in_a_pipe = program and _said(facts, by_the_shell)
    if not at_spawn and not in_a_pipe and facts.exit_code != NOT_FOUND:
        return None
    if library := _said(facts, "error while loading shared libraries"):
        return Diagnosis(causes.COMMAND_NOT_FOUND, [library], "Load the module that it needs.")
    said = _said(facts, "not found|No such file")
    if said is None and facts.stderr:
        return None  # A program may exit 127 for reasons of its own.
    path, image = facts.search_path, facts.image
    where = f"in the image {image}" if image else f"on {facts.host or 'its host'}"
    evidence = [f"{who(facts)} was not found {where}.", said, path and f"PATH={path}"]
    return Diagnosis(causes.COMMAND_NOT_FOUND, evidence, "Install it there, or add its folder to PATH.")


def _illegal_instruction(facts: Facts) -> Diagnosis | None:
    if facts.signal != "SIGILL":
        return None
    cpu = f"The CPU of {facts.host} is {facts.cpu_model or 'unknown'}."
    advice = "Use a build made for this CPU (not -march=native), or send the step to newer nodes."
    return Diagnosis(causes.ILLEGAL_INSTRUCTION, [_died(facts), cpu], advice)


def _out_of_memory(facts: Facts) -> Diagnosis | None:
    sign = _said(facts, _ALLOCATION_ERROR)
    if facts.signal in (None, "SIGABRT", "SIGKILL"):  # A segfault after such words is still a bug.
        sign = sign or _said(facts, ALLOCATION_WORDS)
    if facts.signal == "SIGKILL" or _vanished(facts):
        peak, request = facts.peak_rss_bytes or 0, facts.requested_memory_bytes
        if kills := facts.oom_kills:
            sign = f"Linux counted {kills} out-of-memory kill(s) in the job's cgroup, or as it died."
        elif request and peak >= _NEAR_THE_REQUEST * request:
            sign = "It was killed with its memory at or above the request."
    if sign is None:
        return None
    return out_of_memory(facts, [_died(facts), sign, memory_evidence(facts)])


def _crash(facts: Facts) -> Diagnosis | None:
    if facts.signal not in causes.CRASH_SIGNALS:
        return None
    advice = "Replay it under gdb to see where, and pack it for the tool's author."
    if facts.kind != kinds.SUBPROCESS:
        advice = "The job's own process crashed, most likely in a compiled module. Run the job again alone."
    return Diagnosis(causes.CRASH, [_died(facts), *quotes(facts)], advice)


def _service_failed(facts: Facts) -> Diagnosis | None:
    if not facts.is_service:
        return None
    never_ready = facts.service_was_ready is False
    if not never_ready and facts.closed_by is not None:
        return None  # It was serving when the run was stopped or its worker killed.
    what = "never became ready" if never_ready else "failed"
    advice = "Look at its start() and check(); its clients cannot run."
    return Diagnosis(causes.SERVICE_FAILED, [f"The service {what}.", raised_in(facts), _died(facts)], advice)


def _stopped_with_the_run(facts: Facts) -> Diagnosis | None:
    reason = facts.job_exit_reason
    if facts.interrupted or facts.exception_type == "KeyboardInterrupt":
        reason = kinds.RUN_STOPPED
    if reason not in (kinds.RUN_STOPPED, kinds.LEADER_DIED):
        return None
    how = "The run was stopped" if reason == kinds.RUN_STOPPED else "The leader died"
    return Diagnosis(causes.CANCELLED, [f"{how} before this job had finished."], facts.engine.resume)


def _killed(facts: Facts) -> Diagnosis | None:
    if facts.signal in (None, "SIGPIPE") and not _vanished(facts):
        return None
    evidence = [_died(facts) or _vanished(facts), "Nothing shows that memory was the reason."]
    advice = "See the node's and the scheduler's logs for who sent the signal."
    return Diagnosis(causes.KILLED, [*evidence, memory_evidence(facts)], advice)


def _exit_status(facts: Facts) -> Diagnosis | None:
    code = facts.exit_code
    if code is None and facts.signal is None:
        return None
    counts = ", which its definition counts as a failure" if code == 0 else ""
    evidence = [_died(facts) or f"{who(facts)} exited with status {code}{counts}."]
    if code and _is_a_pipes_status(facts):
        evidence = [f"{who(facts)} failed, and the command exited with status {code}."]
    advice = "Correct what it complains of." if facts.said else "Read its stderr, or replay it."
    reader, writer = facts.starved or (None, None)
    statuses = {name: status for name, status in facts.stage_statuses() if status > 0}
    fed = None
    if reader and facts.program in (None, reader):
        feeder = writer if writer != reader else "the stage before"
        ended = f", which exited with status {statuses[feeder]}" if feeder in statuses else ""
        fed = f"The stdin of {reader} came from {feeder}{ended}."
    elif reader:
        status = statuses.get(facts.program or "")
        how = f"failed first, with status {status}" if status else "most likely failed first"
        evidence = [f"{facts.program} {how}: {reader} then complained of its stdin."]
        advice = f"Run {facts.program} alone, without any option that silences it, to see why."
    advice = "A replay tells which stage fails first." if facts.candidates else advice
    advice = _BROKEN_PIPE if facts.signal == "SIGPIPE" else advice
    return Diagnosis(causes.EXIT_STATUS, [*evidence, facts.program_fault, *quotes(facts), fed], advice)


def _is_a_pipes_status(facts: Facts) -> bool:
    """Return whether the exit status may come from a later stage of the pipe."""
    stages = [program_name(each.program) for each in suspects(facts.arguments)]
    return facts.program in stages[:-1] and facts.signal is None and "|" in " ".join(facts.arguments)


def raised_in(facts: Facts) -> str | None:
    kind = facts.exception_type
    return kind and with_user_paths(facts, f"{kind}: {facts.exception_message or ''}")


def _raised(facts: Facts) -> list[str | None]:
    message = re.sub(r"(?m)(?<=\n)\S+:\d+:\d+: ", "", facts.exception_message or "")  # A place on each line.
    raised = raised_in(facts._replace(exception_message=message)) or ""
    frames = [frame for frame in _frames(facts) if facts.kind != kinds.RUN]  # A job's code may be installed.
    place = facts.place or next(reversed(_own_frames(facts) or frames), None)
    # A long message may bury the error that matters.
    buried = [line for line in re.findall(r"\b\w+Error: .*", message) if one_line(line) not in raised]
    return [raised, one_line(buried[-1]) if buried else None, place and f"Raised at {place}."]


def _frames(facts: Facts) -> list[str]:
    frames = re.findall(r'File "(.+)", line (\d+), in (.+)', facts.stack_trace or "")
    return ["{}:{}, in {}".format(*frame) for frame in frames if "/otel_wf/" not in frame[0]]


def _own_frames(facts: Facts) -> list[str]:
    """List the frames of the user's code. Where a library or the engine raises is of no use to them."""
    not_own = f"/lib(?:64)?/python|/bin/_?{facts.engine.name}|^<frozen"
    return [each for each in _frames(facts) if not re.search(not_own, each)]


def _exception(facts: Facts) -> Diagnosis | None:
    if facts.exception_type is None:
        return None
    is_placed = facts.place or _own_frames(facts)
    advice = "Correct that line, or its input." if is_placed else "Correct what it complains of."
    if facts.kind == kinds.SUBPROCESS:
        advice = "The command could not be started. Check its folder, its permissions and its image."
    let_pass = facts.let_pass and f"Earlier, the job went on after {facts.let_pass}"
    return Diagnosis(causes.EXCEPTION, [facts.program_fault, *_raised(facts), let_pass], advice)


def _unknown(facts: Facts) -> Diagnosis:
    code = facts.job_exit_code
    evidence = ["The worker recorded no reason." + ("" if code is None else f" Its exit status was {code}.")]
    return Diagnosis(causes.UNKNOWN, evidence, facts.engine.read_worker_log)


def _by_leader(facts: Facts) -> Diagnosis | None:
    """Apply the rules that use what only the leader knows: the engine's own, and then the scheduler's."""
    return _first(_engines(facts.engine.leader_rules), facts) or _first(SCHEDULER_RULES, facts)


def _engines_exception(facts: Facts) -> Diagnosis | None:
    return _first(_engines(facts.engine.exception_rules), facts)


def _engines(address: str | None) -> Sequence[CauseRule]:
    return load(address) if address else ()


def _first(rules: Sequence[CauseRule], facts: Facts) -> Diagnosis | None:
    return next(filter(None, (rule(facts) for rule in rules)), None)


_RULES: tuple[CauseRule, ...] = (
    _workflow_error,
    _by_leader,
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
    _engines_exception,
    _exception,
    _logged_by_the_engine,
)
