"""Finds why the system could not start a file that is there."""

import os
import shutil

from otel_wf.base.quiet_files import open_quietly
from otel_wf.shell import command_line
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.worker.failed_command import FailedCommand
from otel_wf.worker.watchdog import Step


def program_fault(failed: FailedCommand, step: Step) -> tuple[str, str] | None:
    """Give the program as the command names it, and a sentence on what is wrong with it."""
    launch, said = failed.launch, failed.stderr.text
    words = (
        [launch.executable or launch.argv[0]] if failed.start_error else command_line.programs(launch.argv)
    )
    followed = sorted(follow_paths(launch, lambda *_: None).programs)  # After each cd.
    for word in words:
        step()
        reached = (each for each in followed if each.endswith(os.path.normpath("/" + word)))
        given = next(reached, os.path.join(launch.cwd, word))
        path = given if "/" in word else shutil.which(word, os.F_OK, launch.search_path)
        is_named = bool(failed.start_error) or not said or word in said
        if path and os.path.isfile(path) and (fault := _fault_of(path, launch.search_path, is_named)):
            return word, f"{word} {fault}"
    return None


def _fault_of(path: str, search_path: str, is_named: bool) -> str | None:
    if not os.access(path, os.X_OK):
        fault = "may not be executed: it lacks the permission, or its disk is mounted noexec."
        return fault if is_named else None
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
