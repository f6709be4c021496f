"""Gathers a failed command's stderr from wherever it went, and leaves out what other tasks wrote there."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from otel_wf.base.quiet_files import as_script, file_tail, small_content, tail_text
from otel_wf.diagnosis.stderr import faults_in
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.container_line import host_path
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.grammar import Redirection
from otel_wf.shell.launch import Launch
from otel_wf.worker.command import Command

_MOST_LOGS = 8
_INTO_A_PIPE = r"2>&1 *\||\|&|2> *>\("


class Log(NamedTuple):
    text: str | None  # None if it could not be read.
    path: str | None = None  # None for the stream that the command was started with.
    program: str | None = None  # The only one that wrote to it.
    is_shared: bool = False


def stream_log(command: Command) -> Log:
    tail, stream = command.stderr_tail(), command.stderr
    end = command.stdout if stream.kind == "stdout" else stream
    is_inherited = end.kind == "inherit" and command.stderr_data is None
    if tail and is_inherited and not (command.tool and command.tool.stderr_path):
        written_bytes = command.meter.totals.written_bytes
        if not written_bytes and not command.container:
            return Log("")
        has_grown_more = not (command.task.scratch or command.container) and len(tail) > written_bytes
        if has_grown_more or command.task.has_neighbours(command.span.start_ns):
            return _own_part(command, Log(tail_text(tail)))
    return Log(None if tail is None else tail_text(tail))


def file_logs(command: Command, step: Callable[[], None]) -> Iterator[Log]:
    tool = command.tool
    own = {*tool.logs, *tool.outputs} if tool else set()
    places = dict(_redirections(command, step))
    declared = [path for path in (tool.logs if tool else ()) if path not in places]
    for path, redirection in list(places.items())[-_MOST_LOGS:]:
        step()
        if path.startswith("/dev/"):
            yield from [Log(None, path)] if path == "/dev/null" else []
        elif _is_written(command, path):
            is_appended = ">>" in redirection.operator and path not in own and command.start.existed(path)
            before = command.start.own.files.get(path) if is_appended else None
            program = redirection.program and program_name(redirection.program)
            log = Log(_text(path, before.size_bytes if before else 0), path, program)
            is_common = ">>" in redirection.operator and path not in own
            is_shared = (is_appended and not before) or (
                is_common and command.task.has_neighbours(command.span.start_ns)
            )
            yield _own_part(command, log) if is_shared else log
    for path in declared[:_MOST_LOGS]:  # It may hold stdout, or be written by the tool itself.
        step()
        text = _text(path, 0) if _is_written(command, path) else None
        if text and (not places or faults_in(text).statements):
            yield Log(text, path)


def in_reading_order(logs: list[Log]) -> list[Log]:
    """What states a fault comes last, since a failure is read from the end."""

    def rank(log: Log) -> int:
        return (2 + (log.path is None)) if faults_in(log.text).statements else int(log.path is not None)

    return sorted(logs, key=rank)


def _redirections(command: Command, step: Callable[[], None]) -> Iterator[tuple[str, Redirection]]:
    def script_in(path: str, word: str) -> str | None:
        step()
        return as_script(small_content(path))

    container, launch = command.container, command.launch()
    inside = container and Launch(container.command, container.workdir or "/")
    for each in filter(None, (launch, inside if inside and inside.argv else None)):
        logs = follow_paths(each, script_in).logs
        if re.search(_INTO_A_PIPE, " ".join(each.argv)):
            tees = (stage[1:] for stage in command_line.stages(each.argv) if stage[0] == "tee")
            for word, operator in ((words[-1], ">>" if "-a" in words else ">") for words in tees if words):
                logs[os.path.normpath(os.path.join(each.cwd, word))] = Redirection(operator, word)
        for path, redirection in logs.items():
            if place := host_path(path, container) if container and each is inside else path:
                yield place, redirection


def _is_written(command: Command, path: str) -> bool:
    """A log that the script never got to is that of an earlier attempt. A file server's clock may be off."""
    try:
        return os.stat(path).st_mtime_ns >= command.start.stamp_ns or not command.start.existed(path)
    except OSError:
        return False


def _text(path: str, offset: int) -> str | None:
    tail = file_tail(path, offset)
    return None if tail is None or b"\0" in tail else tail_text(tail)


def _own_part(command: Command, log: Log) -> Log:
    """The lines that name a file which only this task has, or that its own script prints."""
    words, text = command.task.own_words, " ".join(command.argv)

    def is_own(line: str) -> bool:
        is_echoed = any(f"echo {quote}{line}{quote}" in text for quote in "'\"")
        return is_echoed or any(_names(line, word) for word in words)

    lines = [line for line in (log.text or "").splitlines() if is_own(line)]
    return log._replace(text="\n".join(lines), is_shared=True)


def _names(line: str, word: str) -> bool:
    is_engines = re.match(r"\s+\w+: ", line)  # Snakemake lists each job's files.
    return not is_engines and bool(
        re.search(r"[./]", word) and re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-])", line)
    )
