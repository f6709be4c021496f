"""Gathers, on the failing host, the facts from which a cause is told."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from otel_wf.base.quiet_files import TAIL_BYTES, small_content
from otel_wf.base.units import format_size
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.diagnosis.culprit import culprit_of, with_culprit
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE, relayed_signal
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.reasons import TRUNCATED_INPUT, reason_for
from otel_wf.diagnosis.rules import diagnose
from otel_wf.incidents.host import this_host
from otel_wf.recording.span import Span, Value
from otel_wf.redaction.files import is_credential_file, learn_from_file
from otel_wf.shell import command_line
from otel_wf.shell.named_paths import named_paths
from otel_wf.worker.bad_inputs import empty_inputs, input_facts, truncated_inputs
from otel_wf.worker.command import Command
from otel_wf.worker.inputs import Kept
from otel_wf.worker.logs import file_logs, in_reading_order, stream_log
from otel_wf.worker.lost_stages import stage_facts
from otel_wf.worker.program_faults import program_fault
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.usage import system
from otel_wf.worker.watchdog import Stopped, Watchdog

_HEAP_VARIABLES = ("JAVA_TOOL_OPTIONS", "JAVA_OPTS", "_JAVA_OPTIONS", "NODE_OPTIONS")
Found = TypeVar("Found")
Attributes = dict[str, Value | None]


def of_command(command: Command, own: Mapping[str, Kept], beside: Sequence[Command]) -> Span:
    task, redactor, error = command.task, command.task.worker.redactor, command.spawn_error
    status, limit_s = command.returncode or 0, command.tool.time_limit_s if command.tool else None
    search_path = command.environment.get("PATH", os.defpath)
    seen = [
        f"{stage.process.pid} {redactor.text(stage.arguments[0])}" for stage in command.meter.stages.values()
    ]
    heap = " ".join(command.environment.get(name, "") for name in _HEAP_VARIABLES)
    span = command.span.with_attributes(
        {
            **_stderr_facts(command, own),
            **stage_facts(command, beside),
            attr.EXCEPTION_TYPE: type(error).__name__ if error else None,
            attr.EXCEPTION_MESSAGE: redactor.text(str(error)) if error else None,
            attr.TOOL_TIME_LIMIT: limit_s if limit_s and (command.span.duration_s or 0) >= limit_s else None,
            attr.REQUEST_MEMORY: task.span.integer(attr.REQUEST_MEMORY),
            attr.RESERVED_MEMORY: task.worker.assignment.reserved_bytes,
            attr.OOM_KILLS: None if task.in_fork else task.meter.usage().oom_kills,
            attr.SEARCH_PATH: search_path
            if (error or status == NOT_FOUND) and not command.container
            else None,
            journal_only.LAUNCHER: redactor.text(command.executable or command.argv[0]),
            journal_only.RELAYS_SIGNALS: relayed_signal(status) is not None
            and bool(command.container or seen or _runs_others(command, search_path)),
            journal_only.PROGRAMS_SEEN: seen,
            journal_only.HEAP_OPTIONS: " ".join(re.findall(r"-Xmx\w+|--max.old.space.size=\d+", heap))
            or None,
            journal_only.WORKER_RSS: command.worker_memory.rss_bytes if task.owns_process else None,
        }
    )
    if error or status in (NOT_FOUND, NOT_RUNNABLE):
        answer = _looked_up(lambda step: program_fault(command, step))
        word, fault = answer or ("", "")
        found = {journal_only.FAULTY_PROGRAM: word, journal_only.PROGRAM_FAULT: fault}
        span = span.with_attributes({name: redactor.text(text) for name, text in found.items() if text})
    named = named_paths(command.launch())
    places = [command.cwd, command.stdout.path, command.environment.get("TMPDIR"), *named]
    given = (path for path in (*named, *task.files.staged) if command.start.existed(path))
    return span.with_attributes(
        {**_of_surroundings(span, places), **_of_inputs(task, span, empty_inputs(command), given)}
    )


def of_task(task: TaskScope, span: Span, let_pass: Command | None) -> Attributes:
    """For an exception that is about no command. ``let_pass`` is the last that failed before it."""
    paths = [read.path or read.file_id for read in task.files.reads]
    empty = [path for path, read in zip(paths, task.files.reads, strict=True) if read.size_bytes == 0]
    inputs = _of_inputs(task, span, [*empty, *task.files.staged_empty], [*paths, *task.files.staged])
    found = {**_of_surroundings(span, [task.scratch]), **inputs}
    if let_pass is not None:
        failure = diagnose(Facts.of(let_pass.span.attributes))
        found[journal_only.LET_PASS] = "this: " + " ".join(failure.evidence[:2])
    return found


def _stderr_facts(command: Command, own: Mapping[str, Kept]) -> Attributes:
    logs, redactor = [stream_log(command)], command.task.worker.redactor
    is_redirected = re.search(r">|\|&|\.sh\b", " ".join((*command.argv, *command.words)))
    if is_redirected or (command.tool and command.tool.logs):
        logs = in_reading_order(logs + (_looked_up(lambda step: list(file_logs(command, step))) or []))
    files = [log for log in logs if log.path]
    by_program = {log.program for log in files}
    if None in by_program or by_program >= set(
        map(command_line.program_name, command_line.programs(command.words))
    ):
        logs = [log for log in logs if log.path or log.text]  # The programs had no use for the stream.
    if any(log.text for log in logs):
        _learn_secrets(command, own)
    logs = [log._replace(text=log.text and redactor.text(log.text)) for log in logs]
    command.stderr_text = "\n".join(log.text.removesuffix("\n") for log in logs if log.text) + "\n"
    if not any(log.text for log in logs):
        command.stderr_text = None if any(log.text is None for log in logs) else ""
    command.log_path = next((log.path for log in reversed(logs) if log.text and log.path), None)
    is_shared = any(log.is_shared for log in logs)
    is_in_stdout = "2>&1" in " ".join(command.words) and not files
    return {
        attr.STDERR_TAIL: (command.stderr_text or "")[-TAIL_BYTES:] or None,
        journal_only.STAGE_LOGS: [f"{log.program}\n{log.text}" for log in logs if log.program and log.text]
        or None,
        journal_only.STDERR_SEEN: not (is_shared or is_in_stdout)
        and all(log.text is not None for log in logs),
        journal_only.STDERR_SHARED: is_shared or None,
    }


def _learn_secrets(command: Command, own: Mapping[str, Kept]) -> None:
    """A tool may repeat what it has read."""
    redactor = command.task.worker.redactor
    for path, kept in own.items():
        learn_from_file(redactor, path, kept.data or b"")
    if elsewhere := [p for p in named_paths(command.launch()) if p not in own and is_credential_file(p)]:
        for path, content in _looked_up(lambda _: [(p, small_content(p)) for p in elsewhere]) or ():
            learn_from_file(redactor, path, content or b"")


def _looked_up(work: Callable[[Callable[[], None]], Found]) -> Found | None:
    """None where a file system gives no answer, or refuses."""
    answers: list[Found] = []
    with Watchdog(system.excluded_from_usage) as watchdog, contextlib.suppress(Stopped, OSError):
        watchdog.run(lambda step: answers.append(work(step)))
    return answers[0] if answers else None


def _of_inputs(task: TaskScope, span: Span, empty: Sequence[str], given: Iterable[str]) -> Attributes:
    facts = with_culprit(Facts.of(span.attributes))
    is_cut = (reason_for(facts) or ("",))[0] == TRUNCATED_INPUT

    def find(step: Callable[[], None]) -> Attributes:
        return input_facts(task, empty, truncated_inputs(list(given), facts.said, step) if is_cut else ())

    return (_looked_up(find) or {}) if is_cut or empty else {}


def _of_surroundings(span: Span, places: Sequence[str | None]) -> Attributes:
    """``places`` are where it may have been writing."""
    said = f"{span.text(attr.STDERR_TAIL)} {span.text(attr.EXCEPTION_MESSAGE)}"
    if "No space left" in said or "quota exceeded" in said:
        named = [word.strip("'\":,") for word in said.split()]
        return {attr.FILE_SYSTEM: _fullest([*filter(None, places), *(w for w in named if w[:1] == "/")])}
    if culprit_of(Facts.of(span.attributes))[1] == "SIGILL":
        return {attr.HOST_CPU: this_host().cpu_model}
    return {}


def _runs_others(command: Command, search_path: str) -> bool:
    word = command.argv[0]
    path = shutil.which(os.path.join(command.cwd, word) if "/" in word else word, path=search_path)
    return command_line.runs_others(command.argv) or bool(
        path and re.match(rb"#!.*sh\b", small_content(path) or b"")
    )


def _fullest(places: list[str]) -> str | None:
    free: dict[str, int] = {}
    for place in (place for place in places if place.startswith("/")):
        mount = os.path.realpath(place)
        while not os.path.ismount(mount):
            mount = os.path.dirname(mount)
        if (usage := shutil.disk_usage(mount)).total:
            free[mount] = usage.free
    mount = min(free, key=free.__getitem__, default="")
    return f"{mount} ({format_size(free[mount])} free)" if mount else None
