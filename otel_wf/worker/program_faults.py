"""Why the system could not start a file that is there."""

import os
import shutil
from collections.abc import Callable

from otel_wf.base.quiet_files import open_quietly
from otel_wf.shell import command_line
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.worker.command import Command


def program_fault(command: Command, step: Callable[[], None]) -> tuple[str, str] | None:
    """The program as the command names it, and a sentence."""
    search_path = command.environment.get("PATH", os.defpath)
    words = (
        [command.executable or command.argv[0]]
        if command.spawn_error
        else command_line.programs(command.argv)
    )
    followed = follow_paths(command.launch(), lambda *_: None).programs  # After each cd.
    for word in () if command.container else words:
        step()
        reached = (each for each in sorted(followed) if each.endswith(os.path.normpath("/" + word)))
        path = (
            next(reached, os.path.join(command.cwd, word))
            if "/" in word
            else shutil.which(word, os.F_OK, search_path)
        )
        is_named = command.spawn_error or not command.stderr_text or word in command.stderr_text
        if path and os.path.isfile(path) and (fault := _fault_of(path, search_path, bool(is_named))):
            return word, f"{word} {fault}"
    return None


def _fault_of(path: str, search_path: str, is_named: bool) -> str | None:
    if not os.access(path, os.X_OK):
        return (
            "may not be executed: it lacks the permission, or its disk is mounted noexec."
            if is_named
            else None
        )
    if not os.access(path, os.R_OK):
        return None
    with open_quietly(path) as file:
        first = os.fsdecode(file.readline(256))
    if not first.startswith("#!") or not (words := first[2:].split()):
        return None
    if first.endswith("\r\n"):
        return "has Windows line ends, so its first line names no interpreter that exists."
    names = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    interpreter = names[0] if os.path.basename(words[0]) == "env" and names else words[0]
    is_there = shutil.which(interpreter, path=search_path)
    return None if is_there else f"names the interpreter {interpreter}, which is not there."
