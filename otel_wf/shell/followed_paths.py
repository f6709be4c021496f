"""Follows a command's shell text through variables, ``cd`` and wrapper scripts. Nothing is executed.

This is for a failure's export and its replay. It is a guess: branches count as taken, and what another
program would compute is unknown.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from otel_wf.shell import command_line
from otel_wf.shell.grammar import Redirection, SetVariable, SimpleCommand, events_in
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import path_words

_VARIABLE = r"^~(?=/|$)|\$(?:(?P<bare>[A-Za-z_]\w*|\d)|\{(?P<braced>\w+)(?::?[-=](?P<default>[^{}$]*))?\})"
_BRACES = r"\{(?:(?P<listed>[^{}\s$,]*,[^{}\s$]*)|(?P<first>\d{1,9})\.\.(?P<last>\d{1,9}))\}"
_OWN_FOLDER = r"""\$\(dirname (?:-- )?"?\$(?:0|\{0\}|\{BASH_SOURCE(?:\[0\])?\})"?\)"""
_MOST_VALUES = 100
_MOST_EVENTS = 5000
_MOST_NESTING = 8
Variables = dict[str, list[str]]  # A loop's variable has several values.


@dataclass
class FollowedPaths:
    """Paths are absolute."""

    named: dict[str, str] = field(default_factory=dict)  # Arguments and what is read, each with its word.
    written: set[str] = field(default_factory=set)  # After ``>``.
    logs: dict[str, Redirection] = field(default_factory=dict)  # Where stderr goes.
    made: set[str] = field(default_factory=set)  # By mkdir.
    entered: set[str] = field(default_factory=set)  # By cd, or written to under a name that is unknown.
    programs: set[str] = field(default_factory=set)  # Given by a path, or maybe on a PATH that a script set.
    scripts: dict[str, str] = field(default_factory=dict)  # The shell scripts that it runs, with their text.
    assigned: Variables = field(default_factory=dict)


def follow_paths(launch: Launch, text_of: Callable[[str, str], str | None]) -> FollowedPaths:
    """Follow the paths that a command names. ``text_of`` reads a script, by its path and its word."""
    reader = _Reader(text_of)
    variables = {name: [value] for name, value in launch.environment.items()}
    reader.command([[word] for word in launch.argv], {**variables, "PWD": [launch.cwd]}, 0)
    return reader.followed


class _Reader:
    def __init__(self, text_of: Callable[[str, str], str | None]) -> None:
        self.followed = FollowedPaths()
        self._text_of = text_of
        self._events = 0

    def command(self, words: Sequence[list[str]], variables: Variables, depth: int) -> None:
        cwd, first = variables["PWD"][0], [values[0] for values in words]
        program, *arguments = command_line.unwrapped(first)
        if program in ("cd", "pushd"):
            targets = [word for word in arguments if not word.startswith("-")] or variables.get("HOME", [])
            if targets and _is_known(targets[0]):
                variables["PWD"] = [_absolute(cwd, targets[0])]
                self.followed.entered.update(variables["PWD"])
            return
        script = command_line.script_of([program, *arguments])
        if script is not None and depth < _MOST_NESTING:
            self._name([value for values in words[1:] for value in values if value != script], cwd)
            given = arguments[arguments.index(script) + 1 :]
            self._script(script, {**variables, **_positional(given)}, depth + 1)
            return
        named = self._name([value for values in words[1:] for value in values], cwd)
        if os.path.basename(program) == "mkdir":
            self.followed.made.update(named)
        if "/" not in program:
            folders = (each for value in self.followed.assigned.get("PATH", ()) for each in value.split(":"))
            self.followed.programs.update(_absolute(f, program) for f in folders if f.startswith("/"))
        elif _is_known(program):
            self.followed.programs.add(_absolute(cwd, program))
        if depth < _MOST_NESTING:
            self._script_file([program, *arguments], variables, depth)

    def _script_file(self, words: list[str], variables: Variables, depth: int) -> None:
        sourced = words[0] in (".", "source")
        by_a_shell = sourced or os.path.basename(words[0]) in command_line.SHELLS
        if by_a_shell:
            words = [word for word in words[1:] if not word.startswith("-") and word != "pipefail"]
        if not words or not (by_a_shell or "/" in words[0]):
            return
        path = _absolute(variables["PWD"][0], words[0])
        text = self._text_of(path, words[0])
        if text is not None and (by_a_shell or re.match(r"#!.*\b(?:ba|da|z|k|a)?sh\b", text)):
            self.followed.scripts[path] = text
            inner = variables if sourced else {**variables, **_positional([path, *words[1:]])}
            self._script(text, inner, depth + 1)

    def _script(self, text: str, variables: Variables, depth: int) -> None:
        outer_folders: list[list[str]] = []
        for event in events_in(text):
            self._events += 1
            if self._events > _MOST_EVENTS:
                return
            if isinstance(event, SimpleCommand):
                self.command([_expanded(word.value, variables) for word in event.words], variables, depth)
            elif isinstance(event, SetVariable):
                self._assign(event, variables)
            elif isinstance(event, Redirection):
                self._redirect(event, _expanded(event.target, variables), variables["PWD"][0])
            elif event.begins:
                outer_folders.append(variables["PWD"])
            else:
                variables["PWD"] = outer_folders.pop()

    def _assign(self, event: SetVariable, variables: Variables) -> None:
        if event.name != "PWD":
            values = [each for value in event.values for each in _expanded(value, variables)][:_MOST_VALUES]
            variables[event.name] = values
            self.followed.assigned.setdefault(event.name, []).extend(values)

    def _redirect(self, event: Redirection, targets: list[str], cwd: str) -> None:
        operator, followed = event.operator, self.followed
        if operator.endswith("&") and re.fullmatch(r"\d|-", targets[0]):  # It names a descriptor.
            return
        for target in filter(_is_known, targets):
            path = _absolute(cwd, target)
            if ">" in operator and ">>" not in operator:
                followed.written.add(path)
            else:
                followed.named[path] = target
            if event.of_stderr and followed.logs.setdefault(path, event).program != event.program:
                followed.logs[path] = followed.logs[path]._replace(program=None)
        unknown = (re.split(r"[$`]", each)[0] for each in targets if ">" in operator and not _is_known(each))
        followed.entered.update(_absolute(cwd, folder) for folder in map(os.path.dirname, unknown) if folder)

    def _name(self, words: list[str], cwd: str) -> list[str]:
        named = {_absolute(cwd, word): word for word in path_words(filter(_is_known, words))}
        self.followed.named.update(named)
        return list(named)


def _expanded(word: str, variables: Variables) -> list[str]:
    """Expand a word's variables. One that is not known stays as it is written."""
    results, word = [""], re.sub(_OWN_FOLDER, "${0}/..", re.sub(r"\$\(pwd\)|`pwd`", "${PWD}", word))
    for options in _pieces(word, variables):
        results = [(start + option)[:4096] for start in results for option in options][:_MOST_VALUES]
    return results


def _pieces(word: str, variables: Variables) -> Iterator[list[str]]:
    done = 0
    for found in re.finditer(f"{_VARIABLE}|{_BRACES}", word):
        yield [word[done : found.start()]]
        if found["listed"]:
            yield found["listed"].split(",")
        elif first := found["first"]:
            numbers = range(int(first), int(found["last"]) + 1)[:_MOST_VALUES]
            yield [str(number).zfill(len(first)) for number in numbers] or [found[0]]
        else:
            values = variables.get(found["bare"] or found["braced"] or "HOME")
            yield values or [found[0] if found["default"] is None else found["default"]]
        done = found.end()
    yield [word[done:]]


def _positional(words: Sequence[str]) -> Variables:
    return {str(number): list(words[number : number + 1]) for number in range(10)}


def _is_known(word: str) -> bool:
    return not re.search(r"[$`\0]|^~", word)


def _absolute(cwd: str, word: str) -> str:
    return os.path.normpath(os.path.join(cwd, word))
