"""Changes the container runtimes' commands in a command line, also inside shell strings."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import pairwise

from otel_wf.shell.command_line import SCRIPT_OPTION
from otel_wf.shell.container_line import RUNTIMES, ContainerLine, Option, split_line
from otel_wf.shell.grammar import simple_commands
from otel_wf.shell.launch import Mount

Edit = Callable[[ContainerLine], ContainerLine]


def edit_containers(argv: Sequence[str], edit: Edit, outside: Callable[[str], str] = str) -> tuple[str, ...]:
    """Apply ``edit`` to each container's command in a command line, and ``outside`` to all other text."""
    for start in range(len(argv)):
        if argv[start].endswith(RUNTIMES) and (line := split_line(argv[start:])):
            return (*map(outside, argv[:start]), *edit(line).words())
    return tuple(
        _edit_script(word, edit, outside) if re.fullmatch(SCRIPT_OPTION, before) else outside(word)
        for before, word in zip(("", *argv), argv, strict=False)
    )


def container_lines(argv: Sequence[str]) -> list[ContainerLine]:
    lines = []

    def note(line: ContainerLine) -> ContainerLine:
        lines.append(line)
        return line

    edit_containers(argv, note)
    return lines


def with_options(line: ContainerLine, *added: Option, without: Sequence[str] = ()) -> ContainerLine:
    return line._replace(options=(*(each for each in line.options if each.flag not in without), *added))


def option(flag: str, *value: str) -> Option:
    return Option(flag, "".join(value), (flag, *value))


def bind(line: ContainerLine, mount: Mount) -> Option:
    spec = f"{mount.source}:{mount.target}" + (":ro" if mount.read_only else "")
    return option("--volume" if line.is_docker else "--bind", spec)


def running(line: ContainerLine, *command: str) -> ContainerLine:
    """Give the same container with this command in place of its entry point and arguments."""
    if line.is_docker:
        line = with_options(line, option("--entrypoint", command[0]), without=["--entrypoint"])
        return line._replace(command=command[1:])
    return line._replace(head=(*line.head[:-1], "exec"), command=command)


def _edit_script(script: str, edit: Edit, outside: Callable[[str], str]) -> str:
    """Edit a script's containers. Words keep their spelling, so variables and patterns still expand."""
    source, pieces, done = os.fsencode(script), [], 0
    for command in simple_commands(script) if any(runtime in script for runtime in RUNTIMES) else ():
        words = [word.value for word in command.words]
        names_a_runtime = any(name in word for word in words for name in RUNTIMES)
        edited = edit_containers(words, edit, outside) if names_a_runtime else None
        if edited and edited != tuple(map(outside, words)) and command.words[0].start >= done:
            written = [os.fsdecode(source[word.start : word.end]) for word in command.words]
            spelling = dict(zip(map(outside, words), map(outside, written), strict=True))
            spelling.update(zip(words, written, strict=True))
            pieces.append(outside(os.fsdecode(source[done : command.words[0].start])))
            pieces.append(" ".join(spelling.get(word) or shlex.quote(word) for word in edited))
            between = (source[left.end : right.start] for left, right in pairwise(command.words))
            pieces += (outside(os.fsdecode(gap)) for gap in between if gap.strip(b" \t\\\n"))  # Redirections.
            done = command.words[-1].end
    return "".join(pieces) + outside(os.fsdecode(source[done:]))
