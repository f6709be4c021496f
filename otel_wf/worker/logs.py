"""Finds a failed command's stderr wherever it went, and leaves out what other tasks wrote there."""

import re
from collections.abc import Iterator

from otel_wf.base.quiet_files import as_script, file_tail, small_content, tail_text
from otel_wf.diagnosis.stderr import faults_in
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.container_line import host_path
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.grammar import Redirection
from otel_wf.shell.launch import Launch
from otel_wf.worker.failed_command import FailedCommand, Log
from otel_wf.worker.watchdog import Step, looked_up

_MOST_LOGS = 8


def logs_of(failed: FailedCommand) -> list[Log]:
    """List the command's logs. Those that state a fault come last, since a failure is read from the end."""
    launch, files = failed.launch, None
    if re.search(r">|\|&|\.sh\b", " ".join((*launch.argv, *launch.words))) or (
        failed.tool and failed.tool.logs
    ):
        files = looked_up(lambda step: list(_file_logs(failed, step)))
    logs = [_own_part(failed, log) if log.is_shared else log for log in (failed.stderr, *(files or ()))]
    writers = {log.program for log in files or ()}
    if None in writers or writers >= set(map(program_name, command_line.programs(launch.words))):
        logs = [log for log in logs if log.path or log.text]  # The programs had no use for the stream.

    def rank(log: Log) -> int:
        return (2 + (log.path is None)) if faults_in(log.text).statements else int(log.path is not None)

    return sorted(logs, key=rank) if files else logs


def _file_logs(failed: FailedCommand, step: Step) -> Iterator[Log]:
    tool, start = failed.tool, failed.start
    own = {*tool.logs, *tool.outputs} if tool else set()
    places = dict(_redirections(failed.launch, step))
    declared = [path for path in (tool.logs if tool else ()) if path not in places]
    for path, redirection in list(places.items())[-_MOST_LOGS:]:
        step()
        if path.startswith("/dev/"):
            yield from [Log(None, path)] if path == "/dev/null" else []
        elif start.was_written(path):
            is_common = ">>" in redirection.operator and path not in own
            is_appended = is_common and start.existed(path)
            before = start.files.get(path) if is_appended else None
            is_shared = (is_appended and not before) or (is_common and failed.has_neighbours)
            program = redirection.program and program_name(redirection.program)
            yield Log(_text(path, before.size_bytes if before else 0), path, program, is_shared)
    for path in declared[:_MOST_LOGS]:  # It may hold stdout, or be written by the tool itself.
        step()
        text = _text(path, 0) if start.was_written(path) else None
        if text and (not places or faults_in(text).statements):
            yield Log(text, path)


def _redirections(launch: Launch, step: Step) -> Iterator[tuple[str, Redirection]]:
    def script_in(path: str, word: str) -> str | None:
        step()
        return as_script(small_content(path))

    container = launch.container
    inside = Launch(container.command, container.workdir or "/") if container and container.command else None
    for each in filter(None, (launch, inside)):
        for path, redirection in follow_paths(each, script_in).logs.items():
            if place := host_path(path, container) if container and each is inside else path:
                yield place, redirection


def _text(path: str, offset: int) -> str | None:
    tail = file_tail(path, offset)
    return None if tail is None or b"\0" in tail else tail_text(tail)


def _own_part(failed: FailedCommand, log: Log) -> Log:
    """Keep the lines that name a file which only this task has, or that its own script prints."""
    text = " ".join(failed.launch.argv)

    def is_own(line: str) -> bool:
        is_echoed = any(f"echo {quote}{line}{quote}" in text for quote in "'\"")
        return is_echoed or any(_names(line, word) for word in failed.inputs.own_words)

    return log._replace(text="\n".join(filter(is_own, (log.text or "").splitlines())))


def _names(line: str, word: str) -> bool:
    is_listing = re.match(r"\s+\w+: ", line)  # As an engine lists each job's files.
    return not is_listing and bool(
        re.search(r"[./]", word) and re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-])", line)
    )
