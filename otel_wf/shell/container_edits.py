"""Changes the container runtimes' commands in a command line, also inside shell strings."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence

from otel_wf.shell.container_line import RUNTIMES, ContainerLine, Option, split_line
from otel_wf.shell.launch import Mount

Edit = Callable[[ContainerLine], ContainerLine]
_WORD = r"""(?:\$\([^()]*\)|[^\s'"\\;&|()<>]|\\[^\n]|'[^']*'|"(?:\\[\s\S]|[^"\\])*")+"""
_SIMPLE_COMMAND = rf"({_WORD}(?:(?:[ \t]|\\\n)+{_WORD})*)"


def edit_containers(argv: Sequence[str], edit: Edit, outside: Callable[[str], str] = str) -> tuple[str, ...]:
    """``outside`` is applied to all text that is no part of a container's command."""
    for start in range(len(argv)):
        if argv[start].endswith(RUNTIMES) and (line := split_line(argv[start:])):
            return (*map(outside, argv[:start]), *edit(line).words())
    return tuple(
        _edit_script(word, edit, outside) if re.fullmatch(r"-[a-z]*c[a-z]*", before) else outside(word)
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
    spec = f"{mount.source}:{mount.target}" + ":ro" * mount.read_only
    return option("--volume" if line.is_docker else "--bind", spec)


def running(line: ContainerLine, *command: str) -> ContainerLine:
    """The same container with this command in place of its entry point and arguments."""
    if line.is_docker:
        line = with_options(line, option("--entrypoint", command[0]), without=["--entrypoint"])
        return line._replace(command=command[1:])
    return line._replace(head=(*line.head[:-1], "exec"), command=command)


def _edit_script(script: str, edit: Edit, outside: Callable[[str], str]) -> str:
    if not any(runtime in script for runtime in RUNTIMES):
        return outside(script)
    return "".join(
        _edit_command(part, edit, outside)
        if number % 2 and any(runtime in part for runtime in RUNTIMES)
        else outside(part)
        for number, part in enumerate(re.split(_SIMPLE_COMMAND, script))
    )


def _edit_command(text: str, edit: Edit, outside: Callable[[str], str]) -> str:
    """Words keep their spelling where they can, so that variables and patterns still expand."""
    written = re.findall(_WORD, text)
    try:
        words = [" ".join(shlex.split(word)) for word in written]
    except ValueError:
        return outside(text)
    spelling = dict(zip(map(outside, words), map(outside, written), strict=True))
    spelling.update(zip(words, written, strict=True))
    edited = edit_containers(words, edit, outside)
    if edited == tuple(map(outside, words)):
        return outside(text)
    return " ".join(spelling.get(word) or shlex.quote(word) for word in edited)
