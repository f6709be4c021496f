"""Which programs of a failed command line can have caused its status."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.shell.command_line import is_built_in, script_of, unwrapped
from otel_wf.shell.grammar import SimpleCommand, simple_commands

_MOST_NESTING = 8
_STOPS_AT_A_FAILURE = r"\bset +(?:[-+]\w+ +(?:\w+ +)?)*(?:-[a-z]*e|-o errexit)"


class Suspect(NamedTuple):
    words: tuple[str, ...]
    pipe: tuple[int, ...] = ()  # The same for all stages of one pipe.

    @property
    def program(self) -> str:
        return self.words[0]


def suspects(argv: Sequence[str], pipe: tuple[int, ...] = ()) -> list[Suspect]:
    """List in order the stages that may have failed. All of a pipe's count: each can starve the next."""
    words = unwrapped(argv)
    script = script_of(words)
    if script is None or len(pipe) > _MOST_NESTING:
        return [Suspect(words, pipe[:1])] if words else []
    commands = [each for each in simple_commands(script) if not each.fills_a_word]
    programs = [each for each in commands if not is_built_in(values(each))]
    deciding = [each for each in programs if not each.is_forgiven]
    if commands and not stops_at_a_failure(words):
        deciding = [each for each in deciding if each.statement == commands[-1].statement] or deciding
    if len(deciding) == 1 and not pipe:  # A lone inner shell's pipes are the command's.
        return suspects(values(deciding[0]))
    found = [s for each in deciding or programs for s in suspects(values(each), (*pipe, each.pipe))]
    return found or [Suspect(words, pipe[:1])]


def stops_at_a_failure(shell: Sequence[str]) -> bool:
    script = script_of(shell) or ""
    options = shell[1 : shell.index(script)] if script else ()
    return bool(re.search(_STOPS_AT_A_FAILURE, script)) or any(re.match(r"-[a-z]*e", o) for o in options)


def values(command: SimpleCommand) -> list[str]:
    return [word.value for word in command.words]
