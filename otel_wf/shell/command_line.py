"""Which programs a command line runs, looking through shells and wrappers. Nothing is executed."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence

NOT_FOUND_STATUS = 127
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
# Programs that run another, with their options that take a value and their count of own operands.
_WRAPPERS = {
    "time": ("-f -o --format --output", 0),
    "env": ("-u -C --unset --chdir", 0),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "nohup": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "taskset": ("", 1),
    "exec": ("-a", 0),
    "command": ("", 0),
    "busybox": ("", 0),
}
_KEYWORDS = frozenset(
    {"if", "then", "else", "elif", "do", "while", "until", "!", "{", "}", "fi", "done", "esac"}
)
_BUILT_IN = frozenset(
    ": . [ [[ break case cd continue declare echo exit export false for function local printf read readonly "  # noqa: SIM905
    "return set shift shopt source test trap true ulimit umask unset wait".split()
)
_MOST_SCRIPT_CHARACTERS = 100_000
_MOST_NESTING = 8


def script_of(argv: Sequence[str]) -> str | None:
    """The text that ``sh -c`` is given."""
    if argv and os.path.basename(argv[0]) in SHELLS:
        for index, word in enumerate(argv[1:-1], 1):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):
                return argv[index + 1]
    return None


def stages(argv: Sequence[str], depth: int = 0) -> list[tuple[str, ...]]:
    """The simple commands inside a command line, in order, without their wrappers."""
    words = unwrapped(argv)
    script = script_of(words)
    if script is None or depth > _MOST_NESTING:
        return [words] if words else []
    return [stage for simple in _simple_commands(script) for stage in stages(simple, depth + 1)]


def programs(argv: Sequence[str]) -> list[str]:
    """Each program once. A script of nothing but built-in commands runs its shell."""
    return list(dict.fromkeys(stage[0] for stage in stages(argv))) or list(argv[:1])


def shell_words(script: str) -> list[str]:
    """Words and operators, with quotes resolved. A newline is an operator."""
    text = re.sub(r"(?m)^\s*#.*$", "", script[:_MOST_SCRIPT_CHARACTERS].replace("\\\n", " "))
    text = re.sub(r"(?s)<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?\n\s*\1\b", r"\2", text)  # Here-documents.
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with contextlib.suppress(ValueError):  # An open quote. What came before it is still good.
        words.extend(lexer)
    return words


def _simple_commands(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    redirected = False
    for word in (*shell_words(script), ";"):
        if re.fullmatch(r"[<>&|]*[<>][&|]?", word):
            redirected = True
            if words and words[-1].isdigit():
                words.pop()
        elif re.fullmatch(r"[();<>|&\n]+", word):
            if words and words[0] not in _BUILT_IN and not words[0].startswith(("$", "#", "-")):
                yield words
            words, redirected = [], False
        elif redirected:
            redirected = False
        elif words or not (word in _KEYWORDS or re.match(r"\w+=", word)):
            words.append(word)


def unwrapped(argv: Sequence[str]) -> tuple[str, ...]:
    words = list(argv)
    while words and os.path.basename(words[0]) in _WRAPPERS:
        with_value, operands = _WRAPPERS[os.path.basename(words[0])]
        index = 1
        while index < len(words) and re.match(r"-|\w+=", words[index]):
            index += 2 if words[index] in with_value.split() else 1
        if index + operands >= len(words):
            break
        words = words[index + operands :]
    return tuple(words)
