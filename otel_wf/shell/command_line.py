"""Which programs a command line runs, looking through shells and wrappers. Nothing is executed."""

import os
import re
from collections.abc import Sequence

from otel_wf.shell.outline import outline

_LAUNCHERS = ("srun", "mpirun", "mpiexec", "conda", "mamba", "micromamba", "ssh", "parallel")
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
SCRIPT_OPTION = r"-[a-z]*c[a-z]*"  # A shell's next word is then its script.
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
_BUILT_IN = frozenset(
    ": . [ break cd continue declare echo exit export false for kill let local popd printf pushd pwd read "  # noqa: SIM905
    "readonly return set shift shopt source test trap true type typeset ulimit umask unset wait".split()
)
_MOST_NESTING = 8


def script_of(argv: Sequence[str]) -> str | None:
    """Return the script that ``sh -c`` is given, if there is one."""
    if argv and os.path.basename(argv[0]) in SHELLS:
        for index, word in enumerate(argv[1:-1], 1):
            if re.fullmatch(SCRIPT_OPTION, word):
                return argv[index + 1]
    return None


def stages(argv: Sequence[str], *, quickly: bool = False, depth: int = 0) -> list[tuple[str, ...]]:
    """List the programs' commands inside a command line, in order, without their wrappers.

    ``quickly`` is for a command that has not failed. A script that needs the grammar then stays one stage.
    """
    words = unwrapped(argv)
    script = script_of(words)
    commands = (
        None if script is None or depth > _MOST_NESTING else outline(script) if quickly else _commands(script)
    )
    if commands is None:
        return [words] if words else []
    inner = (stages(each, quickly=quickly, depth=depth + 1) for each in commands if not is_built_in(each))
    return [stage for found in inner for stage in found]


def programs(argv: Sequence[str], *, quickly: bool = False) -> list[str]:
    """Name each program once. A script of nothing but built-in commands runs its shell."""
    names = [stage[0] for stage in stages(argv, quickly=quickly)] or unwrapped(argv)[:1]
    return list(dict.fromkeys(names))


def is_built_in(words: Sequence[str]) -> bool:
    """True if the command is the shell's own, or has a name that only the shell knows."""
    if list(words) == ["exec"]:  # It only redirects.
        return True
    return words[0] in _BUILT_IN or words[0].startswith("-") or bool(re.match(r"[$`][^/]*$", words[0]))


def _commands(script: str) -> list[list[str]]:
    from otel_wf.shell.grammar import simple_commands

    return [[word.value for word in each.words] for each in simple_commands(script) if not each.fills_a_word]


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


def program_name(word: str) -> str:
    """Name a program. A whole command line passed by mistake must not become a name, arguments and all."""
    is_line = re.match(r"[\w.+-]+ +\S", word) and not word.startswith(".")
    return os.path.basename(word.split()[0] if is_line else re.split(r" +[-/]", word)[0])


def is_shell_or_wrapper(argv: Sequence[str]) -> bool:
    return bool(argv) and os.path.basename(argv[0]) in (*SHELLS, *_WRAPPERS)


def runs_others(argv: Sequence[str]) -> bool:
    """True if the program is a shell, a wrapper or a launcher."""
    return os.path.basename(argv[0]) in (*SHELLS, *_LAUNCHERS) or unwrapped(argv) != tuple(argv)
