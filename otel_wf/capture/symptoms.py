"""Gathers, on the failing host, the facts from which a cause is told."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Mapping

from otel_wf.capture.command import Command
from otel_wf.capture.scope import TaskScope
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.diagnosis.culprit import culprit_of
from otel_wf.diagnosis.exit_status import NOT_FOUND, relayed_signal
from otel_wf.diagnosis.facts import Facts
from otel_wf.incidents.host import this_host
from otel_wf.incidents.inputs import Kept
from otel_wf.incidents.watchdog import Stopped, Watchdog
from otel_wf.quiet_files import small_content, tail_text
from otel_wf.recording.span import Span, Value
from otel_wf.redaction.files import is_credential_file, learn_from_file
from otel_wf.shell import command_line
from otel_wf.shell.named_paths import named_paths
from otel_wf.units import format_size

_MOST_EMPTY = 20


def stderr_text(command: Command, own: Mapping[str, Kept]) -> str | None:
    """A tool may repeat what it has read, so the secrets in its files are learnt first."""
    tail, redactor = command.stderr_tail(), command.task.worker.redactor
    if tail:
        for path, kept in own.items():
            learn_from_file(redactor, path, kept.data or b"")
        elsewhere = [p for p in named_paths(command.launch()) if p not in own and is_credential_file(p)]

        def learn(step: Callable[[], None]) -> None:
            for path in elsewhere:
                learn_from_file(redactor, path, small_content(path) or b"")

        if elsewhere:
            with Watchdog() as watchdog, contextlib.suppress(Stopped):
                watchdog.run(learn)
    return None if tail is None else redactor.text(tail_text(tail))


def of_command(command: Command, own: Mapping[str, Kept]) -> Span:
    task, redactor, error = command.task, command.task.worker.redactor, command.spawn_error
    command.stderr_text = stderr = stderr_text(command, own)
    status, limit_s = command.returncode or 0, command.tool.time_limit_s if command.tool else None
    search_path = command.environment.get("PATH", os.defpath)
    seen = [
        f"{stage.process.pid} {redactor.text(stage.arguments[0])}" for stage in command.meter.stages.values()
    ]
    may_relay = relayed_signal(status) is not None
    span = command.span.with_attributes(
        {
            # A shell's report of a long pipe can be long.
            attr.STDERR_TAIL: stderr[-(8000 if may_relay else 2000) :] if stderr else None,
            attr.EXCEPTION_TYPE: type(error).__name__ if error else None,
            attr.EXCEPTION_MESSAGE: redactor.text(str(error)) if error else None,
            attr.TOOL_TIME_LIMIT: limit_s if limit_s and (command.span.duration_s or 0) >= limit_s else None,
            attr.REQUEST_MEMORY: task.span.integer(attr.REQUEST_MEMORY),
            attr.OOM_KILLS: None if task.in_fork else task.meter.usage().oom_kills,
            attr.EMPTY_INPUTS: _empty_inputs(command) or None,
            attr.SEARCH_PATH: search_path
            if (error or status == NOT_FOUND) and not command.container
            else None,
            journal_only.LAUNCHER: redactor.text(command.executable or command.argv[0]),
            journal_only.RELAYS_SIGNALS: may_relay
            and bool(command.container or seen or _runs_others(command, search_path)),
            journal_only.PROGRAMS_SEEN: seen,
            journal_only.WORKER_RSS: command.worker_memory.rss_bytes if task.owns_process else None,
        }
    )
    places = [command.cwd, command.stdout.path, command.environment.get("TMPDIR")]
    places += named_paths(command.launch())
    return span.with_attributes(of_surroundings(task, span, *places))


def of_surroundings(task: TaskScope, span: Span, *places: str | None) -> dict[str, Value | None]:
    """``places`` are where it may have been writing."""
    said = f"{span.text(attr.STDERR_TAIL)} {span.text(attr.EXCEPTION_MESSAGE)}"
    if "No space left" in said or "quota exceeded" in said:
        named = [word.strip("'\":,") for word in said.split()]
        return {attr.FILE_SYSTEM: _fullest([*filter(None, places), *(w for w in named if w[:1] == "/")])}
    if culprit_of(Facts.of(span.attributes))[1] == "SIGILL":
        return {attr.HOST_CPU: this_host().cpu_model}
    if attr.COMMAND_ARGS not in span.attributes:
        return {
            attr.EMPTY_INPUTS: [read.file_id for read in task.files.reads if read.size_bytes == 0] or None
        }
    return {}


def _runs_others(command: Command, search_path: str) -> bool:
    word = command.argv[0]
    path = shutil.which(os.path.join(command.cwd, word) if "/" in word else word, path=search_path)
    return command_line.runs_others(command.argv) or bool(
        path and re.match(rb"#!.*sh\b", small_content(path) or b"")
    )


def _empty_inputs(command: Command) -> list[str]:
    """By their ID in the engine's store where they have one, since that leads to the task that wrote them."""
    files, named = command.task.files, set(named_paths(command.launch()))
    named -= {command.stdout.path, command.stderr.path}
    stored = {read.path: read.file_id for read in files.reads if read.size_bytes == 0}
    if command.tool and command.task.scratch:  # A runner makes empty files for a tool to write to.
        return list(stored.values())
    own = [path for path, state in command.start.own.files.items() if not state.size_bytes]
    empty = dict.fromkeys((*own, *files.staged_empty, *stored))
    return [stored.get(path, path) for path in empty if path in named][:_MOST_EMPTY]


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
